#include "cli/bench/file_peer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "cli/bench/options.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

constexpr uint32_t kThreads = 16;

}  // namespace

Result<std::unique_ptr<FilePeer>> FilePeer::Make(const Paths& paths, const CallerMemory& memory,
                                                 Shape shape, Durability durability) {
  Result<TempFolders> folders = TempFolders::Make(paths, "peer");
  KVTIER_TRY(folders);
  shape.blocks = std::min(shape.blocks, kMaxFiles);
  auto peer = std::make_unique<FilePeer>(std::move(*folders), memory, shape, durability);
  KVTIER_TRY(peer->Run(Op::kPut, /*page_cache=*/false));
  return peer;
}

FilePeer::FilePeer(TempFolders folders, const CallerMemory& memory, const Shape& shape,
                   Durability durability)
    : folders_(std::move(folders)),
      workload_(memory, shape, /*generation=*/0),
      durability_(durability) {
  if (shape.misalign == 0 && shape.block_bytes % (shape.pieces * kPageBytes) == 0) {
    direct_flag_ = folders_.DirectFlag();
  }
  const Paths& paths = folders_.paths();
  for (uint64_t block = 0; block < shape.blocks; ++block) {
    files_.push_back(paths[block % paths.size()] / std::to_string(block));
  }
}

// Where the filesystem discards as it frees, removing the files one at a time takes milliseconds
// each. Whatever this misses goes with the folders.
FilePeer::~FilePeer() {
  std::ignore = TimeThreads(kThreads, [&](uint32_t thread) -> Result<> {
    for (size_t i = thread; i < files_.size(); i += kThreads) unlink(files_[i].c_str());
    return {};
  });
}

Result<double> FilePeer::Run(Op op, bool page_cache) const {
  if (!page_cache) KVTIER_TRY(folders_.DropCache());
  if (op == Op::kGet) KVTIER_TRY(workload_.Poison());
  const int sync_flag = durability_ == Durability::kStrict ? O_DSYNC : 0;
  const int flags = (op == Op::kPut ? O_WRONLY | O_CREAT | sync_flag : O_RDONLY | O_NOATIME) |
                    (page_cache ? 0 : direct_flag_);
  const BufferList buffers = workload_.Buffers(op, 0, files_.size());

  Result<double> seconds = TimeItems(kThreads, files_.size(), [&](uint64_t block) {
    return File::Open(files_[block], flags).and_then([&](const File& file) {
      return file.Transfer(op, buffers[block]);
    });
  });
  KVTIER_TRY(seconds);
  if (op == Op::kPut) {
    const auto start = Clock::now();
    KVTIER_TRY(folders_.Sync());
    *seconds += SecondsSince(start);
  } else {
    KVTIER_TRY(workload_.Verify());
  }
  return static_cast<double>(workload_.shape().bytes()) / *seconds;
}

}  // namespace kvtier::bench

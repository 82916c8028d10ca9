#include "cli/bench/disk_ceiling.h"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cli/bench/fio.h"
#include "cli/bench/plan.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

/// The sizes to sweep, none larger than a file.
std::set<uint64_t> TransferSizes(uint64_t file_bytes) {
  return {std::min(256 * kKiB, file_bytes), std::min(kMiB, file_bytes),
          std::min(4 * kMiB, file_bytes)};
}

}  // namespace

Result<std::unique_ptr<DiskCeilings>> DiskCeilings::Make(const Paths& paths,
                                                         const CallerMemory& memory, bool use_fio) {
  Result<TempFolders> folders = TempFolders::Make(paths, "ceiling");
  KVTIER_TRY(folders);
  auto ceilings = std::make_unique<DiskCeilings>(std::move(*folders), memory, use_fio);
  // One thread, so that the files grow in order and come out contiguous.
  KVTIER_TRY(ceilings->Run({Op::kPut, 16 * kMiB, 1}));
  return ceilings;
}

DiskCeilings::DiskCeilings(TempFolders folders, const CallerMemory& memory, bool use_fio)
    : folders_(std::move(folders)),
      memory_(memory),
      use_fio_(use_fio),
      direct_flag_(folders_.DirectFlag()),
      file_bytes_(RoundUp(memory.working_set_bytes / folders_.paths().size(), kPageBytes)) {
  for (const auto& folder : folders_.paths()) files_.push_back(folder / "data");
}

Result<double> DiskCeilings::Run(const Pattern& pattern) const {
  if (!pattern.cached) KVTIER_TRY(folders_.DropCache());
  std::vector<File> files;
  for (const auto& path : files_) {
    Result<File> file = File::Open(path, O_RDWR | O_CREAT | (pattern.cached ? 0 : direct_flag_));
    KVTIER_TRY(file);
    files.push_back(std::move(*file));
  }

  const Region& region = pattern.op == Op::kPut ? memory_.source : memory_.target;
  const uint64_t transfers = files.size() * DivideUp(file_bytes_, pattern.transfer_bytes);
  Result<double> seconds = TimeItems(pattern.threads, transfers, [&](uint64_t transfer) {
    const uint64_t drive = transfer % files.size();
    const uint64_t offset = transfer / files.size() * pattern.transfer_bytes;
    const Piece piece{&region[drive * file_bytes_ + offset],
                      std::min(pattern.transfer_bytes, file_bytes_ - offset), offset};
    return files[drive].Transfer(pattern.op, {&piece, 1});
  });
  KVTIER_TRY(seconds);
  if (pattern.op == Op::kPut) {
    const Result<double> sync_seconds =
        TimeThreads(files.size(), [&](uint32_t drive) { return files[drive].Sync(); });
    KVTIER_TRY(sync_seconds);
    *seconds += *sync_seconds;
  }
  return static_cast<double>(files.size() * file_bytes_) / *seconds;
}

Probe DiskCeilings::MakeProbe(const Pattern& pattern) const {
  const char* how = pattern.cached ? "cached" : direct_flag_ != 0 ? "direct" : "buffered";
  return {fmt::format("{} {} x{}", how, SizeText(pattern.transfer_bytes), pattern.threads),
          [this, pattern] { return Run(pattern); }};
}

Result<Ceiling> DiskCeilings::Direct(Op op) {
  if (direct_.contains(op)) return direct_.at(op);
  const auto drives = static_cast<uint32_t>(files_.size());
  std::vector<Probe> probes;
  for (const uint64_t size : TransferSizes(file_bytes_)) {
    for (const uint32_t depth : {4, 16, 32})
      probes.push_back(MakeProbe({op, size, depth * drives}));
    if (!use_fio_) continue;
    for (const uint32_t depth : {8, 32}) {
      probes.push_back(MakeFioProbe({files_, file_bytes_, op, size, depth}));
    }
  }
  return Sweep(probes).map([&](const Ceiling& ceiling) { return direct_[op] = ceiling; });
}

Result<Ceiling> DiskCeilings::Cached(uint32_t threads) {
  std::vector<Probe> probes;
  for (const uint64_t size : TransferSizes(file_bytes_)) {
    probes.push_back(MakeProbe({Op::kGet, size, threads, /*cached=*/true}));
  }
  KVTIER_TRY(probes.back().run());  // Loads the page cache.
  if (cached_.contains(threads)) return cached_.at(threads);
  return Sweep(probes).map([&](const Ceiling& ceiling) { return cached_[threads] = ceiling; });
}

}  // namespace kvtier::bench

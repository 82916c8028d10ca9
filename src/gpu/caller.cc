// What a caller hands over: its buffers and its stream.

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "gpu/copy_engine.h"
#include "gpu/gpu.h"

namespace kvtier {
namespace {

using driver::AddressOf;

/// False if reading there would crash. True where the kernel will not say.
bool IsReadable(uint64_t address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{driver::PointerTo(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

tl::unexpected<Error> FailBuffer(size_t block, const Piece& piece, std::string_view problem) {
  return Fail(ErrorCode::kInvalidArgument, "buffer {} has {} bytes at {:#x} that {}", block,
              piece.size, AddressOf(piece.data), problem);
}

/// The memory of one GPU that the driver has vouched for during one call. It cannot be kept longer,
/// since nothing says when memory is freed.
class LiveMemory {
 public:
  explicit LiveMemory(driver::Context context) : context_(context) {}

  /// Nothing if the bytes are all usable, and otherwise what is wrong with them.
  std::optional<std::string> Check(uint64_t begin, uint64_t size) {
    for (uint64_t at = begin; at - begin < size;) {
      const size_t index = Find(at);
      if (at < runs_[index].end) {
        at = runs_[index].end;
        continue;
      }
      const driver::AddressInfo info = driver::Describe(context_, at);
      if (info.ordinal >= 0 && info.ordinal != context_.ordinal) {
        return fmt::format("are on GPU {}, while the first buffer is on GPU {}", info.ordinal,
                           context_.ordinal);
      }
      if (info.ordinal < 0 || at < info.begin || at >= info.end) {
        return at == begin ? "are not in live GPU memory" : "pass the end of their GPU allocation";
      }
      if (!info.usable) return "the GPU's primary context may not read and write";
      runs_.insert(runs_.begin() + static_cast<ptrdiff_t>(index) + 1, {info.begin, info.end});
      at = info.end;
    }
    return std::nullopt;
  }

 private:
  /// The last run that begins at or before `address`. Pieces come in no order, so it does not
  /// branch.
  [[nodiscard]] size_t Find(uint64_t address) const {
    size_t first = 0;
    for (size_t count = runs_.size(); count > 1; count -= count / 2) {
      first += runs_[first + count / 2].begin <= address ? count / 2 : 0;
    }
    return first;
  }

  const driver::Context context_;
  std::vector<Range> runs_{{0, 0}};
};

Result<Gpu*> CheckOnGpu(const BufferList& buffers, int ordinal) {
  const auto engine = CopyEngine::Of(ordinal);
  KVTIER_TRY(engine);
  const driver::Scope scope((*engine)->context());
  LiveMemory live((*engine)->context());
  for (size_t block = 0; block < buffers.size(); ++block) {
    for (const Piece& piece : buffers[block]) {
      const auto problem = live.Check(AddressOf(piece.data), piece.size);
      if (problem) return FailBuffer(block, piece, *problem);
    }
  }
  return &(*engine)->gpu();
}

Result<Gpu*> CheckOnHost(const BufferList& buffers) {
  // The driver knows no bounds of host memory, so it is asked once for each granule.
  std::vector<uint64_t> asked(1024, UINT64_MAX);
  for (size_t block = 0; block < buffers.size(); ++block) {
    for (const Piece& piece : buffers[block]) {
      const uint64_t granule = AddressOf(piece.data) / driver::kGranuleBytes;
      if (std::exchange(asked[granule % 1024], granule) == granule) continue;
      if (const int ordinal = driver::OrdinalAt(AddressOf(piece.data)); ordinal >= 0) {
        return FailBuffer(
            block, piece,
            fmt::format("are on GPU {}, while the first buffer is in host memory", ordinal));
      }
    }
  }
  return nullptr;
}

class EventFence final : public StreamFence {
 public:
  EventFence(driver::Context context, driver::Resource event)
      : context_(context), event_(std::move(event)) {}

  Status Await(Deadline deadline) override {
    const driver::Scope scope(context_);
    // The driver has no wait with a deadline. Pauses grow with the wait, and add an eighth at most.
    for (const TimePoint started = Now();;) {
      const auto happened = driver::HasHappened(event_.get());
      if (!happened) {
        Warn("{}", happened.error().message);
        return Status::kIoError;
      }
      if (*happened) return Status::kOk;
      const TimePoint now = Now();
      if (now >= deadline) return Status::kTimeout;
      if (now - started < kSpin) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min((now - started) / 8, kMaxPause));
      }
    }
  }

 private:
  static constexpr std::chrono::nanoseconds kSpin = std::chrono::microseconds(500);
  static constexpr std::chrono::nanoseconds kMaxPause = std::chrono::microseconds(500);

  const driver::Context context_;
  const driver::Resource event_;
};

}  // namespace

Result<Gpu*> LocateBuffers(const BufferList& buffers) {
  if (buffers.kind() == MemoryKind::kHost) return nullptr;
  size_t block = 0;
  while (block < buffers.size() && buffers[block].empty()) ++block;
  if (block == buffers.size()) return nullptr;
  const Piece& first = buffers[block].front();

  if (!driver::IsRunning()) {
    if (buffers.kind() == MemoryKind::kDetect) return nullptr;
    if (const auto started = driver::Start(); !started) {
      return Fail(ErrorCode::kInvalidArgument, "{}", started.error().message);
    }
  }
  const int ordinal = driver::OrdinalAt(AddressOf(first.data));
  if (ordinal >= 0) return CheckOnGpu(buffers, ordinal);
  if (buffers.kind() == MemoryKind::kGpu)
    return FailBuffer(block, first, "are not in live GPU memory");
  // To the driver, GPU memory that has been freed looks like host memory.
  if (!IsReadable(AddressOf(first.data))) {
    return FailBuffer(block, first, "are neither in host memory nor in live GPU memory");
  }
  return CheckOnHost(buffers);
}

Result<std::unique_ptr<StreamFence>> StreamFence::Record(Gpu& gpu, uintptr_t stream) {
  // Small numbers name default streams. The driver follows any other as a pointer.
  if (stream > driver::kLastDefaultStream && !IsReadable(stream)) {
    return Fail(ErrorCode::kInvalidArgument, "{:#x} is not a stream", stream);
  }
  const driver::Context context = gpu.places.front().gpu->context();
  const driver::Scope scope(context);
  auto event = driver::RecordEvent(context, stream);
  KVTIER_TRY(event);
  return std::make_unique<EventFence>(context, std::move(*event));
}

}  // namespace kvtier

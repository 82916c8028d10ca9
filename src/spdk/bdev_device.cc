// An SPDK bdev as a Device, and what the module exports.

#include <spdk/bdev.h>
#include <spdk/env.h>
#include <spdk/thread.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "device/bdev.h"
#include "spdk/runtime.h"

namespace kvtier::spdk {
namespace {

/// As much as a tier's longest transfer.
constexpr uint64_t kBufferBytes = kMiB;

/// Memory that drives can reach. It grows with the transfers in flight, while SPDK has any left.
class DmaBuffers {
 public:
  DmaBuffers() = default;
  DmaBuffers(const DmaBuffers&) = delete;
  DmaBuffers& operator=(const DmaBuffers&) = delete;
  ~DmaBuffers() { std::ranges::for_each(idle_, spdk_dma_free); }

  /// Null only if there has never been one.
  void* Take() {
    std::unique_lock lock(mutex_);
    if (idle_.empty() && !exhausted_) {
      void* more = spdk_dma_malloc(kBufferBytes, kPageBytes, nullptr);
      exhausted_ = more == nullptr && any_;
      any_ |= more != nullptr;
      if (!exhausted_) return more;
    }
    returned_.wait(lock, [&] { return !idle_.empty(); });
    void* buffer = idle_.back();
    idle_.pop_back();
    return buffer;
  }

  void Return(void* buffer) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(buffer);
    returned_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<void*> idle_;
  bool any_ = false;
  bool exhausted_ = false;
};

void OnTransferred(spdk_bdev_io* io, bool success, void* completion) {
  spdk_bdev_free_io(io);
  Completion::Callback(success ? 0 : -EIO, completion);
}

/// Calls `visit` with each piece of the request that fits in a buffer, and its offset there.
template <typename Visit>
uint64_t ForEachVector(const IoRequest& request, Visit visit) {
  uint64_t done = 0;
  for (const iovec& vector : request.vectors) {
    const uint64_t size = std::min<uint64_t>(vector.iov_len, kBufferBytes - done);
    if (size == 0) break;
    visit(vector.iov_base, done, size);
    done += size;
  }
  return done;
}

/// The tier's threads copy to and from SPDK's memory, and the reactors take turns at the drive.
class BdevDevice final : public Device {
 public:
  BdevDevice(Runtime& runtime, std::string name) : runtime_(runtime), name_(std::move(name)) {
    ++runtime_.users;
  }

  ~BdevDevice() override {
    for (size_t i = 0; i < channels_.size(); ++i) {
      runtime_.reactors()[i].Run([&] {
        spdk_put_io_channel(channels_[i]);
        return 0;
      });
    }
    runtime_.reactors().front().Run([&] {
      if (descriptor_ != nullptr) spdk_bdev_close(descriptor_);
      return 0;
    });
    --runtime_.users;
  }

  Result<> Open() {
    // After its removal a bdev fails each transfer, which opens the drive's breaker.
    const auto ignore = [](spdk_bdev_event_type, spdk_bdev*, void*) {};
    const int error = runtime_.reactors().front().Run(
        [&] { return spdk_bdev_open_ext(name_.c_str(), true, ignore, nullptr, &descriptor_); });
    if (error != 0) return FailErrno("open the bdev", name_, -error);
    spdk_bdev* bdev = spdk_bdev_desc_get_bdev(descriptor_);
    const uint32_t block_bytes = spdk_bdev_get_block_size(bdev);
    if (kPageBytes % block_bytes != 0) {
      return Fail(ErrorCode::kIo, "the bdev {} has blocks of {} bytes, which do not divide {}",
                  name_, block_bytes, kPageBytes);
    }
    size_bytes_ = RoundDown(spdk_bdev_get_num_blocks(bdev) * block_bytes, kPageBytes);
    flushes_ = spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH);
    kind_ = spdk_bdev_get_module_name(bdev);

    for (size_t asked = 0; Reactor& reactor : runtime_.reactors()) {
      reactor.Run([&] {
        if (auto* channel = spdk_bdev_get_io_channel(descriptor_)) channels_.push_back(channel);
        return 0;
      });
      if (channels_.size() == ++asked) continue;
      return Fail(ErrorCode::kIo,
                  "the bdev {} has no queue for each core of reactor_mask; choose fewer, or raise "
                  "memory_mb",
                  name_);
    }
    void* buffer = buffers_.Take();
    if (buffer == nullptr)
      return Fail(ErrorCode::kIo, "SPDK has no memory for {}; raise memory_mb", name_);
    buffers_.Return(buffer);
    return {};
  }

  [[nodiscard]] bool direct() const override { return true; }
  [[nodiscard]] uint64_t size_bytes() const override { return size_bytes_; }
  Result<> Back(Extent /*extent*/) override { return {}; }
  [[nodiscard]] std::string Describe() const override { return fmt::format("SPDK {}", kind_); }

  int64_t Transfer(const IoRequest& request) override {
    const bool write = request.kind == IoKind::kWrite;
    auto* buffer = static_cast<std::byte*>(buffers_.Take());
    const uint64_t bytes = ForEachVector(request, [&](void* data, uint64_t at, uint64_t size) {
      if (write) std::memcpy(buffer + at, data, size);
    });
    const int error = Submit([&](spdk_io_channel* channel, Completion* done) {
      return (write ? spdk_bdev_write : spdk_bdev_read)(descriptor_, channel, buffer,
                                                        request.offset, bytes, OnTransferred, done);
    });
    if (error == 0 && !write) {
      ForEachVector(request, [&](void* data, uint64_t at, uint64_t size) {
        std::memcpy(data, buffer + at, size);
      });
    }
    buffers_.Return(buffer);
    return error != 0 ? error : static_cast<int64_t>(bytes);
  }

  Result<> Sync() override {
    if (!flushes_) return {};
    const int error = Submit([&](spdk_io_channel* channel, Completion* done) {
      return spdk_bdev_flush(descriptor_, channel, 0, size_bytes_, OnTransferred, done);
    });
    return error == 0 ? Result<>() : FailErrno("sync the bdev", name_, -error);
  }

 private:
  template <typename Start>
  int Submit(Start start) {
    const size_t turn = turns_++ % channels_.size();
    return runtime_.reactors()[turn].Call([&](Completion& done) {
      if (const int error = start(channels_[turn], &done); error != 0) done.Finish(error);
    });
  }

  Runtime& runtime_;
  const std::string name_;
  std::string kind_;
  spdk_bdev_desc* descriptor_ = nullptr;
  std::vector<spdk_io_channel*> channels_;  // One for each reactor.
  uint64_t size_bytes_ = 0;
  bool flushes_ = false;
  DmaBuffers buffers_;
  std::atomic<size_t> turns_ = 0;
};

Result<std::unique_ptr<Device>> OpenBdev(const SpdkConfig& config, const std::string& name) {
  const Result<Runtime*> runtime = Runtime::For(config);
  KVTIER_TRY(runtime);
  KVTIER_TRY((*runtime)->Find(name));
  auto device = std::make_unique<BdevDevice>(**runtime, name);
  KVTIER_TRY(device->Open());
  return device;
}

}  // namespace
}  // namespace kvtier::spdk

extern "C" KVTIER_API const kvtier::SpdkModule kvtier_spdk{kvtier::spdk::OpenBdev};

#include "support/faulty_device.h"

#include <utility>

#include "base/error.h"

namespace kvtier {
namespace {

class FaultyDevice final : public Device {
 public:
  FaultyDevice(std::unique_ptr<Device> real, Faults& faults)
      : real_(std::move(real)), faults_(faults) {}

  int64_t Transfer(const IoRequest& request) override {
    const bool read = request.kind == IoKind::kRead;
    (read ? faults_.reads : faults_.writes).Pass();
    if (const int error = read ? faults_.read_errno : faults_.write_errno) return -error;
    if (read) ++(request.cached ? faults_.cached_reads : faults_.direct_reads);
    if (!faults_.transfer) return real_->Transfer(request);
    const std::scoped_lock lock(mutex_);
    return faults_.transfer(request, *real_);
  }

  Result<> Sync() override {
    faults_.syncs.Pass();
    if (faults_.fail_sync) return FailErrno("sync", "a faulty device", EIO);
    const std::scoped_lock lock(mutex_);
    ++faults_.sync_count;
    if (faults_.synced) faults_.synced();
    return real_->Sync();
  }

  [[nodiscard]] uint64_t FreeBytes() const override {
    return faults_.free_bytes ? faults_.free_bytes() : real_->FreeBytes();
  }
  [[nodiscard]] bool has_holes() const override { return faults_.has_holes; }
  [[nodiscard]] bool direct() const override { return real_->direct(); }
  Result<> Back(Extent extent) override { return real_->Back(extent); }
  Result<> Unback(Extent extent) override { return real_->Unback(extent); }
  [[nodiscard]] std::string Describe() const override { return real_->Describe(); }

 private:
  const std::unique_ptr<Device> real_;
  Faults& faults_;
  std::mutex mutex_;
};

}  // namespace

void Gate::Pass() {
  std::unique_lock lock(mutex_);
  if (!closed_) return;
  ++waiting_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return !closed_; });
  --waiting_;
}

void Gate::AwaitArrival() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return waiting_ > 0; });
}

void Gate::Set(bool closed) {
  const std::scoped_lock lock(mutex_);
  closed_ = closed;
  changed_.notify_all();
}

std::unique_ptr<Device> WithFaults(std::unique_ptr<Device> device, Faults& faults) {
  return std::make_unique<FaultyDevice>(std::move(device), faults);
}

uint64_t SizeOf(const IoRequest& request) {
  uint64_t size = 0;
  for (const iovec& vector : request.vectors) size += vector.iov_len;
  return size;
}

}  // namespace kvtier

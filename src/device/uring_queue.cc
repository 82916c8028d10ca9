#include <liburing.h>

#include <vector>

#include "base/fork.h"
#include "device/io_queue.h"

namespace kvtier {
namespace {

class UringQueue final : public IoQueue {
 public:
  UringQueue(uint32_t depth, unsigned flags)
      : open_(io_uring_queue_init(depth, &ring_, flags) == 0) {
    if (!open_) return;
    CloseInForkedChildren(ring_.ring_fd);
    io_uring_ring_dontfork(&ring_);
    unsubmitted_.reserve(depth);
  }

  ~UringQueue() override {
    if (!open_) return;
    KeepInForkedChildren(ring_.ring_fd);
    io_uring_queue_exit(&ring_);
  }

  /// A sandbox may allow the set-up and deny the rest. Waits with a timeout need Linux 5.11.
  bool Works() {
    if (!open_ || (ring_.features & IORING_FEAT_EXT_ARG) == 0) return false;
    io_uring_prep_nop(io_uring_get_sqe(&ring_));
    if (io_uring_submit_and_wait(&ring_, 1) != 1) return false;
    io_uring_cq_advance(&ring_, 1);
    return true;
  }

  void Start(Io* io) override {
    if (io_uring_sqe* entry = broken_ ? nullptr : io_uring_get_sqe(&ring_); entry != nullptr) {
      const IoRequest& request = io->request;
      io->command_bytes = io->device->PrepareCommand(request, *entry);
      if (io->command_bytes == 0) {
        (request.kind == IoKind::kRead ? io_uring_prep_readv : io_uring_prep_writev)(
            entry, io->device->descriptor(request.cached), request.vectors.data(),
            static_cast<unsigned>(request.vectors.size()), request.offset);
      }
      io_uring_sqe_set_data(entry, io);
      if (io_uring_submit(&ring_) == 1) return;
      // The entry is still in the ring, so any later submission would start it.
      broken_ = true;
    }
    unsubmitted_.push_back(io);
  }

  Io* Wait(TimePoint until) override {
    if (!unsubmitted_.empty()) {
      Io* io = unsubmitted_.back();
      unsubmitted_.pop_back();
      io->result = io->device->Transfer(io->request);
      return io;
    }
    io_uring_cqe* done = nullptr;
    for (Backoff backoff; io_uring_peek_cqe(&ring_, &done) != 0;) {
      const int64_t left_ns = (until - Now()) / std::chrono::nanoseconds(1);
      if (left_ns <= 0) return nullptr;
      __kernel_timespec left{.tv_sec = left_ns / std::nano::den,
                             .tv_nsec = left_ns % std::nano::den};
      const int error = io_uring_wait_cqe_timeout(&ring_, &done, &left);
      if (error != 0 && error != -ETIME && error != -EINTR) backoff.Wait(until);
    }
    auto* io = static_cast<Io*>(io_uring_cqe_get_data(done));
    io->result = done->res;
    if (io->command_bytes > 0 && done->res >= 0)
      io->result = done->res == 0 ? static_cast<int64_t>(io->command_bytes) : -EIO;
    io_uring_cqe_seen(&ring_, done);
    return io;
  }

 private:
  io_uring ring_{};
  const bool open_;
  bool broken_ = false;
  std::vector<Io*> unsubmitted_;
};

}  // namespace

std::unique_ptr<IoQueue> MakeUringQueue(uint32_t depth, bool commands) {
  auto queue =
      std::make_unique<UringQueue>(depth, commands ? IORING_SETUP_SQE128 | IORING_SETUP_CQE32 : 0);
  if (!queue->Works()) return nullptr;
  return queue;
}

}  // namespace kvtier

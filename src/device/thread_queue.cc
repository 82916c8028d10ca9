#include <condition_variable>
#include <deque>
#include <mutex>

#include "device/io_queue.h"

namespace kvtier {
namespace {

class ThreadQueue final : public IoQueue {
 public:
  void Start(Io* io) override {
    const auto run = [this, io] {
      io->result = io->device->Transfer(io->request);
      const std::scoped_lock lock(mutex_);
      done_.push_back(io);
      finished_.notify_one();  // Under the lock, since the waiter may then destroy the queue.
    };
    if (!io->threads->Post(run)) run();
  }

  Io* Wait(TimePoint until) override {
    std::unique_lock lock(mutex_);
    if (!finished_.wait_until(lock, until, [&] { return !done_.empty(); })) return nullptr;
    Io* io = done_.front();
    done_.pop_front();
    return io;
  }

 private:
  std::mutex mutex_;
  std::condition_variable finished_;
  std::deque<Io*> done_;
};

}  // namespace

std::unique_ptr<IoQueue> MakeThreadQueue() { return std::make_unique<ThreadQueue>(); }

}  // namespace kvtier

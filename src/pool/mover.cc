#include "pool/mover.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/thread.h"
#include "pool/cargo.h"

namespace kvtier {
namespace {

constexpr uint64_t kCargoBytes = 64 * kMiB;
constexpr size_t kMaxWaitingBlocks = size_t{1} << 20;
constexpr int kCarryTries = 3;
constexpr auto kIdle = std::chrono::seconds(10);
constexpr auto kLookAgain = std::chrono::milliseconds(100);

Departure DepartureOf(const WriteOp* op) { return {op->digest, op->stamp, op->block.size}; }

}  // namespace

/// The blocks that wait for one route.
class Mover::Queue final : public Outlet {
 public:
  Queue(Mover& mover, const Level& level, const Route& route)
      : mover_(mover), stack_(mover.stack_), level_(level), route_(route) {}

  void Stop() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
  }

  void Add(std::span<const Departure> blocks) {
    const std::scoped_lock lock(mutex_);
    // The newest are refused, since a chain is of no use without its head.
    const size_t taken = std::min(blocks.size(), kMaxWaitingBlocks - waiting_.size());
    if (taken < blocks.size())
      Warn("a tier is too far behind, and misses {} blocks", blocks.size() - taken);
    std::ranges::copy(blocks.first(taken), std::back_inserter(waiting_));
    added_ += taken;
    Rouse();
  }

  bool Drain(Deadline deadline) {
    std::unique_lock lock(mutex_);
    for (const uint64_t last = added_; added_ - waiting_.size() < last && open();) {
      if (Now() >= deadline) return false;
      changed_.wait_until(lock, std::min(deadline, Now() + kLookAgain));
    }
    return true;
  }

  bool busy() {
    const std::scoped_lock lock(mutex_);
    return !waiting_.empty();
  }

  [[nodiscard]] bool open() const override { return AnyUsable(route_); }

  void Wake() override {
    const std::scoped_lock lock(mutex_);
    departures_ = true;
    Rouse();
  }

  void Carry(std::span<const Departure> blocks, Deadline deadline) override {
    const std::vector<Departure> in_order(blocks.rbegin(), blocks.rend());
    const auto size_of = [&](size_t i) { return in_order[i].size; };
    ForEachWindow(in_order.size(), kCargoBytes, size_of, [&](size_t first, size_t count) {
      Copy(std::span(in_order).subspan(first, count), deadline);
    });
  }

 private:
  /// Needs the mutex.
  void Rouse() {
    // This runs in destructors too. If no thread can be started, the next block tries again.
    if (!thread_.joinable() && !stopping_) {
      Survive("starting a thread",
              [this] { thread_ = StartThread("kvtier-mover", [this] { Run(); }); });
    }
    changed_.notify_all();
  }

  void Run() {
    for (std::unique_lock lock(mutex_); !stopping_;) {
      if (std::exchange(departures_, false)) {
        lock.unlock();
        SeeOff();
        lock.lock();
      } else if (waiting_.empty()) {
        if (changed_.wait_for(lock, kIdle) == std::cv_status::timeout) staging_.Rest();
      } else if (!open()) {
        changed_.wait_for(lock, kLookAgain);
      } else {
        std::vector<Departure> batch;
        for (uint64_t bytes = 0;
             batch.size() < std::min(waiting_.size(), kWindowBlocks) && bytes < kCargoBytes;) {
          bytes += batch.emplace_back(waiting_[batch.size()]).size;
        }
        lock.unlock();
        const bool done = Deliver(batch);
        lock.lock();
        if (done) waiting_.erase(waiting_.begin(), waiting_.begin() + std::ssize(batch));
        changed_.notify_all();
      }
    }
  }

  /// False if the blocks should wait for a tier to come back.
  bool Deliver(std::vector<Departure> blocks) {
    for (int tries = 0; tries < kCarryTries && !blocks.empty() && open() && !stopping_; ++tries) {
      Survive("copying blocks to another tier",
              [&] { blocks = Copy(blocks, DeadlineFor(blocks)); });
    }
    if (blocks.empty() || !open()) return blocks.empty();
    if (!stopping_) Warn("{} blocks could not be copied to another tier", blocks.size());
    return true;
  }

  void SeeOff() {
    for (std::vector<Departure> blocks;
         !stopping_ && !(blocks = level_.local->TakeDepartures(kCargoBytes)).empty();) {
      Survive("moving blocks down", [&] {
        if (open()) Carry(blocks, DeadlineFor(blocks));
      });
      level_.local->EndDepartures(blocks);
    }
  }

  [[nodiscard]] Deadline DeadlineFor(std::span<const Departure> blocks) const {
    uint64_t bytes = 0;
    for (const Departure& block : blocks) bytes += CostOf(block.size);
    return mover_.deadlines_.Flush(bytes);
  }

  /// Returns the blocks that are worth another try.
  std::vector<Departure> Copy(std::span<const Departure> blocks, Deadline deadline) {
    const Removals::Watch watch(stack_.removals());
    Cargo cargo(blocks, staging_);
    if (&route_ == &level_.down) {
      level_.persistent() ? cargo.LoadFrom(level_, deadline) : cargo.PinIn(*level_.local);
    } else {
      for (const Level& from : stack_.levels().first(level_.index + 1)) {
        if (std::ranges::count(route_, &from) == 0) cargo.LoadFrom(from, deadline);
      }
    }
    const std::vector<WriteOp*> left =
        stack_.Place(route_, cargo.Ops(), [&](const Level& to, const std::vector<WriteOp*>& ops) {
          if (!to.usable()) return ops;
          std::vector<WriteOp*> refused =
              stack_.CopyTo(watch, to, ops, deadline, &route_ == &level_.up ? &level_ : nullptr);
          Arrive(to, ops);
          return refused;
        });
    std::vector<Departure> again;
    for (const WriteOp* op : left) {
      if (op->state != WriteState::kNoRoom && op->state != WriteState::kTail)
        again.push_back(DepartureOf(op));
    }
    return again;
  }

  void Arrive(const Level& to, std::vector<WriteOp*> ops) {
    // A repeat in memory goes no further, since memory may write through to a tier above it.
    std::erase_if(ops, [&](const WriteOp* op) {
      return op->state != WriteState::kStored &&
             (op->state != WriteState::kExists || !to.persistent());
    });
    if (&route_ != &level_.up && &route_ != &level_.refill) return mover_.Follow(to, ops);
    if (&route_ == &level_.refill) return;
    mover_.promotions_.Add(std::ranges::count(ops, WriteState::kStored, &WriteOp::state));
  }

  Mover& mover_;
  Stack& stack_;
  const Level& level_;
  const Route& route_;
  Staging staging_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Departure> waiting_;  // The first are being copied.
  uint64_t added_ = 0;
  bool departures_ = false;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

Mover::Mover(Stack& stack, Timeouts timeouts) : stack_(stack), deadlines_(timeouts) {
  for (const Level& level : stack.levels()) {
    for (const Route* route : {&level.through, &level.down, &level.up, &level.refill}) {
      if (!route->empty()) queues_[route] = std::make_unique<Queue>(*this, level, *route);
    }
    if (level.local != nullptr) level.local->SpillTo(OutletOf(level));
  }
}

Mover::~Mover() {
  // A copy under way may be waiting for the room that its target makes by moving blocks down, so
  // those queues stop last, and the nearest first.
  for (const Level& level : stack_.levels()) {
    for (const Route* route : {&level.through, &level.up, &level.refill}) {
      if (!route->empty()) queues_.at(route)->Stop();
    }
  }
  for (const Level& level : stack_.levels()) {
    if (!level.down.empty()) queues_.at(&level.down)->Stop();
  }
  for (const auto& tier : stack_.tiers()) tier->SpillTo(nullptr);
}

Outlet* Mover::OutletOf(const Level& level) {
  return level.down.empty() ? nullptr : queues_.at(&level.down).get();
}

void Mover::Send(const Route& route, std::span<const Departure> blocks) {
  if (!route.empty() && !blocks.empty()) queues_.at(&route)->Add(blocks);
}

void Mover::Follow(const Level& level, std::span<WriteOp* const> ops) {
  if (level.through.empty()) return;
  std::vector<Departure> blocks;
  for (const WriteOp* op : ops) {
    if (op->state == WriteState::kStored || op->state == WriteState::kExists)
      blocks.push_back(DepartureOf(op));
  }
  Send(level.through, blocks);
}

void Mover::Mend(const Level& level, std::span<const Departure> blocks) {
  const auto target = std::ranges::find_if(level.through, &Level::usable);
  if (target == level.through.end() || queues_.at(&level.through)->busy() ||
      ((*target)->shared != nullptr && !(*target)->shared->index().scanned())) {
    return;
  }
  std::vector<Digest> digests(blocks.size());
  std::ranges::transform(blocks, digests.begin(), &Departure::digest);
  std::vector<uint8_t> found(blocks.size());
  for (const Level* below : level.through) below->Find(digests, found, Probe::kPeek);
  std::vector<Departure> missing;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (found[i] == 0) missing.push_back(blocks[i]);
  }
  Send(level.through, missing);
}

bool Mover::Drain(Deadline deadline) {
  return std::ranges::all_of(stack_.levels(), [&](const Level& level) {
    return level.through.empty() || queues_.at(&level.through)->Drain(deadline);
  });
}

}  // namespace kvtier

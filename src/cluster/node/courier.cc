#include "cluster/node/courier.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "pool/cargo.h"
#include "pool/reader_pass.h"

namespace kvtier::cluster {
namespace {

constexpr uint64_t kBatchBytes = 32 * kMiB;
constexpr uint64_t kMaxWaitingBlocks = uint64_t{1} << 20;
constexpr auto kIdleTime = std::chrono::seconds(10);
constexpr int kSendTries = 2;

}  // namespace

Courier::Courier(const Context& context, Announcer& announcer, Traffic& traffic)
    : context_(context),
      announcer_(announcer),
      traffic_(traffic),
      thread_(StartThread("kvtier-courier", [this] { Run(); })) {}

Courier::~Courier() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void Courier::Replicate(std::span<const Departure> blocks, uint32_t copies) {
  if (blocks.empty() || copies == 0) return;
  const std::scoped_lock lock(mutex_);
  if (waiting_blocks_ + blocks.size() > kMaxWaitingBlocks)
    return Warn("replication is too far behind, and leaves out {} blocks", blocks.size());
  orders_.push_back({{blocks.begin(), blocks.end()}, copies});
  waiting_blocks_ += blocks.size();
  changed_.notify_all();
}

bool Courier::AwaitReplicas(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const uint64_t last = orders_done_ + orders_.size();
  return changed_.wait_until(lock, deadline, [&] { return orders_done_ >= last; });
}

bool Courier::AwaitBatch(Deadline deadline) {
  const uint64_t batch = batches_;
  for (Backoff backoff; batch % 2 == 1 && batches_ == batch && backoff.Wait(deadline);) {
  }
  return batch % 2 == 1;
}

void Courier::Run() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    if (orders_.empty()) {
      if (changed_.wait_for(lock, kIdleTime) == std::cv_status::timeout) staging_.Rest();
      continue;
    }
    const Order& order = orders_.front();
    lock.unlock();
    Survive("replicating blocks",
            [&] { Copy(order.blocks, order.copies, false, Deadline::max()); });
    lock.lock();
    waiting_blocks_ -= order.blocks.size();
    orders_.pop_front();
    ++orders_done_;
    changed_.notify_all();
  }
}

size_t Courier::Copy(std::span<const Departure> blocks, uint32_t copies, bool only_copies,
                     Deadline deadline) {
  size_t safe = 0;
  const auto size_of = [&](size_t i) { return blocks[i].size; };
  ForEachWindow(blocks.size(), kBatchBytes, size_of, [&](size_t first, size_t count) {
    const auto lock = LockBy(batch_mutex_, deadline);
    if (!lock || Now() >= deadline || !announcer_.reachable()) return;
    ++batches_;
    const AtExit end([&] { ++batches_; });
    safe += CopyBatch(blocks.subspan(first, count), copies, only_copies, deadline);
  });
  return safe;
}

size_t Courier::CopyBatch(std::span<const Departure> blocks, uint32_t copies, bool only_copies,
                          Deadline deadline) {
  Stack& stack = context_.pool.stack();
  uint64_t bytes = 0;
  for (const Departure& block : blocks) bytes += CostOf(block.size);
  const auto patience = [&] {
    return std::min(deadline, Deadlines(context_.pool.timeouts()).Call(4 * bytes));
  };
  const Removals::Watch watch(stack.removals());
  Cargo cargo(blocks, staging_);
  for (const Level& level : stack.levels()) {
    if (level.local != nullptr) cargo.LoadFrom(level, patience());
  }
  std::vector<WriteOp*> ops = cargo.Ops();
  watch.CancelStaleCopies(ops);
  std::erase_if(ops, IsSettled);
  std::set<const WriteOp*> unsafe(ops.begin(), ops.end());
  std::vector<std::string> tried;
  for (int tries = 0; tries < kSendTries && copies > 0 && !ops.empty(); ++tries) {
    PutRequest request = traffic_.RequestFor(ops);
    std::ranges::copy(tried, std::back_inserter(request.avoid));
    const auto peers =
        context_.master->RouteCopies(context_.self, request, copies, MasterPatience(patience()));
    if (!peers || peers->empty()) break;
    for (const Peer& peer : *peers) {
      const net::Directions directions{{traffic_.Reach(peer)}, std::vector<uint16_t>(ops.size())};
      for (WriteOp* op : ops) op->state = WriteState::kWaiting;
      traffic_.Send(directions, ops, 0, patience());
      traffic_.NoteSent(directions, ops, only_copies);
      std::erase_if(unsafe, IsSettled);
      tried.push_back(peer.id);
      if (copies > 0 && std::ranges::all_of(ops, IsSettled)) --copies;
    }
  }
  return blocks.size() - unsafe.size();
}

Result<net::DrainReport> Courier::Drain(Deadline deadline, const std::atomic<bool>& stop) {
  KVTIER_TRY(context_.pool.stack().AwaitRecovery(deadline));
  const auto nodes = context_.master->ListNodes(false, MasterPatience(deadline));
  KVTIER_TRY(nodes);
  std::set<std::string> leaving;
  for (const NodeRecord& node : *nodes) {
    if (node.load.draining) leaving.insert(node.profile.peer.id);
  }
  net::DrainReport report;
  Walk walk(context_.pool.stack());
  for (std::vector<Departure> all; walk.Next(all);) {
    const auto size_of = [&](size_t i) { return all[i].size; };
    ForEachWindow(all.size(), kWindowBytes, size_of, [&](size_t first, size_t count) {
      report.left += count;
      if (stop || Now() >= deadline) return;
      const auto some = std::span(all).subspan(first, count);
      const auto where =
          context_.master->Locate(context_.self, DigestsOf(some), MasterPatience(deadline));
      if (!where) return;
      const auto stays = [&](uint16_t peer) {
        return peer != Locations::kNone && !leaving.contains(where->peers[peer].id);
      };
      std::vector<Departure> alone;
      for (size_t i = 0; i < count; ++i) {
        if (std::ranges::none_of(where->blocks[i], stays)) alone.push_back(some[i]);
      }
      const size_t copied = Copy(alone, 1, true, deadline);
      report.elsewhere += count - alone.size();
      report.copied += copied;
      report.left -= count - alone.size() + copied;
    });
  }
  KVTIER_TRY(traffic_.FlushPeers(std::nullopt,
                                 std::max(deadline, Deadlines(context_.pool.timeouts()).Call())));
  return report;
}

}  // namespace kvtier::cluster

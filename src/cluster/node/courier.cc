#include "cluster/node/courier.h"

#include <algorithm>
#include <set>
#include <unordered_set>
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
constexpr auto kMasterPause = std::chrono::milliseconds(50);
constexpr int kSendTries = 2;

using DigestSet = std::unordered_set<Digest, Digest::Hash>;

/// How many of the blocks that were not `sent` this host has, or may have on a drive that is out.
uint64_t StillHere(const Stack& stack, std::span<const Departure> blocks, const DigestSet& sent) {
  std::vector<Digest> unsent = DigestsOf(blocks);
  std::erase_if(unsent, [&](const Digest& digest) { return sent.contains(digest); });
  std::vector<uint8_t> here(unsent.size());
  for (const auto& tier : stack.tiers()) {
    if (!tier->usable() && !tier->skipped()) return unsent.size();
    tier->Find(unsent, here, Probe::kPeek);
  }
  return here.size() - std::ranges::count(here, 0);
}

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
  changed_.wait_until(lock, deadline,
                      [&] { return orders_done_ >= last || !announcer_.reachable(); });
  return orders_done_ >= last;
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
            [&] { Copy(order.blocks, order.copies, false, Deadline::max(), stopping_); });
    lock.lock();
    waiting_blocks_ -= order.blocks.size();
    orders_.pop_front();
    ++orders_done_;
    changed_.notify_all();
  }
}

net::DrainReport Courier::Copy(std::span<const Departure> blocks, uint32_t copies, bool only_copies,
                               Deadline deadline, const std::atomic<bool>& stop) {
  net::DrainReport report;
  const auto size_of = [&](size_t i) { return blocks[i].size; };
  ForEachWindow(blocks.size(), kBatchBytes, size_of, [&](size_t first, size_t count) {
    while (!stop && Now() < deadline) {
      if (const auto done =
              CopyBatch(blocks.subspan(first, count), copies, only_copies, deadline)) {
        report.copied += done->copied;
        report.left += done->left;
        return;
      }
      std::unique_lock lock(mutex_);
      changed_.notify_all();
      changed_.wait_for(lock, kMasterPause, [&] { return stop.load(); });
    }
    report.left += count;
  });
  return report;
}

std::optional<net::DrainReport> Courier::CopyBatch(std::span<const Departure> blocks,
                                                   uint32_t copies, bool only_copies,
                                                   Deadline deadline) {
  const auto lock = LockBy(batch_mutex_, deadline);
  if (!lock || !announcer_.steady()) return std::nullopt;
  ++batches_;
  const AtExit end([&] { ++batches_; });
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
  DigestSet sent;
  std::vector<std::string> tried;
  for (int tries = 0; tries < kSendTries && copies > 0 && !ops.empty(); ++tries) {
    PutRequest request = traffic_.RequestFor(ops);
    request.avoid = tried;
    const auto route = [&] {
      return context_.master->RouteCopies(context_.self, request, copies,
                                          MasterPatience(patience()));
    };
    auto peers = route();
    if (peers && traffic_.AvoidSilent(*peers, request)) peers = route();
    if (!peers && peers.error().code != ErrorCode::kInvalidArgument && tried.empty()) {
      announcer_.Suspect();
      return std::nullopt;
    }
    if (!peers || peers->empty()) break;
    for (const Peer& peer : *peers) {
      const Deadline limit = patience();
      // A node that was frozen since it read them may have missed their removal.
      if (!announcer_.steady()) return std::nullopt;
      const net::Directions directions{{traffic_.Reach(peer)}, std::vector<uint16_t>(ops.size())};
      for (WriteOp* op : ops) op->state = WriteState::kWaiting;
      traffic_.Send(directions, ops, 0, limit);
      traffic_.NoteSent(directions, ops, only_copies);
      for (const WriteOp* op : ops) {
        if (IsSettled(op)) sent.insert(op->digest);
      }
      tried.push_back(peer.id);
      if (copies > 0 && std::ranges::all_of(ops, IsSettled)) --copies;
    }
  }
  return net::DrainReport{.copied = sent.size(), .left = StillHere(stack, blocks, sent)};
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
      const net::DrainReport done = Copy(alone, 1, true, deadline, stop);
      report.elsewhere += count - alone.size();
      report.copied += done.copied;
      report.left -= count - done.left;
    });
  }
  KVTIER_TRY(traffic_.FlushPeers(std::nullopt,
                                 std::max(deadline, Deadlines(context_.pool.timeouts()).Call())));
  return report;
}

}  // namespace kvtier::cluster

// The part of Traffic that stores blocks on peers.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cluster/node/traffic.h"

namespace kvtier::cluster {
namespace {

constexpr auto kSettledTime = std::chrono::seconds(1);
/// Past this, as when stores never flush, the oldest is dropped.
constexpr size_t kMaxDebts = 16384;

}  // namespace

PutRequest Traffic::RequestFor(std::span<WriteOp* const> ops) {
  PutRequest request{announcer_.placement(), announcer_.affinity(), ops.front()->parent};
  for (const WriteOp* op : ops) {
    request.digests.push_back(op->digest);
    request.sizes.push_back(op->block.size);
  }
  return request;
}

bool Traffic::AvoidSilent(std::span<const Peer> chosen, PutRequest& request) {
  if (!atlas_.AnySilent(chosen)) return false;
  std::ranges::move(atlas_.SilentIds(), std::back_inserter(request.avoid));
  return true;
}

bool Traffic::StaysHere(std::span<WriteOp* const> ops) {
  // A peer may have no drive, or not sync it.
  if (context_.pool.writer().strict() || !announcer_.reachable()) return true;
  if (context_.pool.stack().bypassed()) return true;
  if (announcer_.affinity() != PutAffinity::kLocal || gauge_.draining()) return false;
  if (Now() < settled_until_.load()) return true;
  Load load = gauge_.Read();
  for (const WriteOp* op : ops) load.used_bytes += op->block.size;
  return load.used_bytes <= load.capacity_bytes;
}

net::Directions Traffic::DirectPut(std::span<WriteOp* const> ops, Deadline deadline) {
  if (ops.empty() || StaysHere(ops)) return {};
  // The first write of a key wins, so a repeat stays with it.
  std::vector<Digest> digests(ops.size());
  std::ranges::transform(ops, digests.begin(), &WriteOp::digest);
  std::vector<uint8_t> here(ops.size());
  context_.pool.stack().Find(digests, here, Probe::kPeek);
  std::vector<WriteOp*> fresh;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (here[i] == 0) fresh.push_back(ops[i]);
  }
  if (fresh.empty()) return {};
  PutRequest request = RequestFor(fresh);
  const Deadline patience = MasterPatience(deadline);
  Result<PutRoutes> routes = context_.master->RoutePut(context_.self, request, patience);
  if (routes && AvoidSilent(routes->peers, request))
    routes = context_.master->RoutePut(context_.self, request, patience);
  if (!routes) announcer_.Suspect();
  if (routes && routes->settled) settled_until_ = Now() + kSettledTime;
  if (!routes || routes->peers.empty()) return {};
  net::Directions directions{.blocks = std::vector(ops.size(), net::Directions::kNone),
                             .has_spare = true};
  for (const Peer& peer : routes->peers) directions.peers.push_back(Reach(peer));
  for (size_t i = 0, next = 0; i < ops.size(); ++i) {
    if (here[i] == 0) directions.blocks[i] = routes->blocks[next++];
  }
  return directions;
}

void Traffic::Send(const net::Directions& directions, std::span<WriteOp* const> ops,
                   uint32_t copies, Deadline deadline) {
  const Deadline patience = net::PatienceFor(directions, deadline);
  NoteSilent(directions, net::ForEachPeer<WriteOp>(*context_.workers, directions, ops,
                                                   [&](const Peer& peer, const auto& own) {
                                                     return TransportTo(peer).Store(
                                                         peer, own, copies, patience);
                                                   }));
}

void Traffic::NoteSent(const net::Directions& directions, std::span<WriteOp* const> ops,
                       bool only_copies) {
  std::map<std::pair<uint16_t, uint64_t>, std::vector<Digest>> taken;  // By peer and scope.
  uint64_t blocks = 0;
  uint64_t bytes = 0;
  for (size_t i = 0; i < directions.blocks.size(); ++i) {
    if (directions.blocks[i] == net::Directions::kNone || !IsSettled(ops[i])) continue;
    taken[{directions.blocks[i], ops[i]->stamp.id}].push_back(ops[i]->digest);
    ++blocks;
    bytes += ops[i]->block.size;
  }
  writes_.Add(blocks);
  written_bytes_.Add(bytes);
  for (const auto& [where, digests] : taken) {
    const Peer& peer = directions.peers[where.first];
    if (only_copies) atlas_.NoteSent(peer, digests);
    const std::scoped_lock lock(debts_mutex_);
    if (debts_.size() >= kMaxDebts)
      debts_.erase(std::ranges::min_element(debts_, {},
                                            [](const auto& entry) { return entry.second.sent; }));
    Debt& debt = debts_.try_emplace({where.second, peer.incarnation}, Debt{peer}).first->second;
    debt.sent = ++batches_;
    if (only_copies) debt.only_copies_sent = debt.sent;
  }
}

Result<> Traffic::FlushPeers(std::optional<uint64_t> scope_id, Deadline deadline) {
  std::vector<std::pair<DebtKey, Debt>> owed;
  {
    const std::scoped_lock lock(debts_mutex_);
    std::ranges::copy_if(debts_, std::back_inserter(owed), [&](const auto& entry) {
      return entry.first.first == scope_id.value_or(entry.first.first) &&
             entry.second.sent > entry.second.flushed;
    });
  }
  std::vector<Result<>> outcomes(owed.size());
  context_.workers->ParallelFor(owed.size(), [&](size_t i) {
    outcomes[i] = Settle(owed[i].first, owed[i].second, deadline);
  });
  for (const Result<>& outcome : outcomes) KVTIER_TRY(outcome);
  return {};
}

Result<> Traffic::Settle(const DebtKey& key, const Debt& debt, Deadline deadline) {
  // A flush may take long, but a peer that does not even answer a ping is not waited for.
  Result<Answer> answer = Fail(ErrorCode::kIo, "it has stopped, or does not answer");
  if (context_.IsAlive(debt.peer))
    answer = context_.Ask(debt.peer, {.kind = Question::kFlush, .stamp = {key.first}}, deadline);
  std::string problem = answer ? answer->error : answer.error().message;
  if (answer && answer->incarnation != debt.peer.incarnation) problem = "it has restarted";
  if (problem.empty() && answer->losses > debt.losses_seen)
    problem = "a drive there is failing or full";
  Result<> outcome;
  if (!problem.empty() && debt.only_copies_sent > debt.flushed) {
    outcome = Fail(ErrorCode::kIo, "blocks that went to node \"{}\" may be lost: {}", debt.peer.id,
                   problem);
  }
  const std::scoped_lock lock(debts_mutex_);
  const auto now = debts_.find(key);
  // Of the flushes that meet one loss, only the first records it.
  if (now == debts_.end()) return outcome;
  if (!outcome && debt.only_copies_sent > now->second.flushed)
    last_losses_.insert_or_assign(key.first, std::pair(Now(), outcome.error()));
  now->second.flushed = std::max(now->second.flushed, debt.sent);
  if (answer) now->second.losses_seen = answer->losses;
  if (now->second.sent == debt.sent && now->second.losses_seen == 0) debts_.erase(now);
  return outcome;
}

Result<> Traffic::ReportLoss(uint64_t scope_id, TimePoint& reported) {
  const std::scoped_lock lock(debts_mutex_);
  const auto last = last_losses_.find(scope_id);
  if (last == last_losses_.end() || last->second.first <= reported) return {};
  reported = last->second.first;
  return tl::unexpected(last->second.second);
}

}  // namespace kvtier::cluster

#include "pool/session.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "pool/seek.h"

namespace kvtier {
namespace {

constexpr size_t kKeysPerProbe = 128;
/// Lookups that hit, with no read in between, after which a store is taken not to read.
constexpr uint32_t kMaxUnreadLookups = 16;

/// Calls `visit` with the index of the first of some keys, whether each is present, and their
/// digests, until it returns false.
template <typename Visit>
void ProbeAll(const Stack& stack, const Scope& scope, Keys keys, Probe probe, Visit visit) {
  std::array<Digest, kKeysPerProbe> digests;
  for (size_t first = 0; first < keys.size(); first += kKeysPerProbe) {
    const size_t count = std::min(kKeysPerProbe, keys.size() - first);
    std::array<uint8_t, kKeysPerProbe> found{};
    stack.DigestAll(scope, keys.subspan(first, count), digests);
    stack.Find({digests.data(), count}, {found.data(), count}, probe);
    if (!visit(first, std::span(found).first(count), std::span(digests).first(count))) return;
  }
}

tl::unexpected<Error> FailLostSync() {
  return Fail(ErrorCode::kIo, "a drive failed to sync, so acknowledged blocks may be lost");
}

uint64_t BytesOf(Pieces pieces) { return BytesIn(pieces, {0, UINT64_MAX}); }

}  // namespace

Session::Session(std::shared_ptr<Pool> pool, std::string tenant, std::string name_space,
                 const std::shared_ptr<HoldBudget>& hold_budget)
    : Backend(pool->timeouts()),
      pool_(std::move(pool)),
      hold_budget_(hold_budget ? hold_budget : pool_->hold_budget()),
      scope_(std::make_shared<Scope>(std::move(tenant), std::move(name_space), 0)),
      tally_(pool_->TallyOf(scope_->tenant()), pool_->namespaces().Open(*scope_)),
      readers_(pool_->JoinReaders(scope_->stamp().id)),
      losses_reported_(Losses()) {}

std::shared_ptr<const Scope> Session::CurrentScope() {
  const std::scoped_lock lock(mutex_);
  if (const uint64_t clears = pool_->clears(); clears != clears_seen_) {
    scope_ = std::make_shared<Scope>(scope_->tenant(), scope_->name_space(),
                                     pool_->log().Generation(scope_->stamp().id));
    clears_seen_ = clears;
  }
  return scope_;
}

bool Session::SharesReads() {
  unread_lookups_.store(0, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  if (!readers_) readers_ = pool_->JoinReaders(scope_->stamp().id);
  return readers_.use_count() > 1;
}

size_t Session::Lookup(Keys keys, Deadline deadline) {
  const Histogram::Timer timer(pool_->times().SampleLookup());
  const auto scope = CurrentScope();
  const Stack& stack = pool_->stack();
  size_t run = 0;
  std::vector<Digest> known;
  const bool watched = pool_->observers().Watch(CallKind::kLookup);
  ProbeAll(stack, *scope, keys, Probe::kUse, [&](size_t first, auto found, auto digests) {
    if (watched) known.insert(known.end(), digests.begin(), digests.end());
    run = first + static_cast<size_t>(std::ranges::find(found, 0) - found.begin());
    return run == first + found.size();
  });
  if (run < keys.size() && stack.asks()) {
    std::vector<Digest> rest(keys.size() - run);
    stack.DigestAll(*scope, keys.subspan(run), rest);
    run += SeekRun(stack, scope->stamp(), rest, deadline);
  }
  tally_.CountLookup(keys.size(), run);
  pool_->observers().Lookup(*scope, keys, known, run);
  if (run > 0 && unread_lookups_.load(std::memory_order_relaxed) < kMaxUnreadLookups &&
      unread_lookups_.fetch_add(1) + 1 == kMaxUnreadLookups) {
    const std::scoped_lock lock(mutex_);
    readers_ = nullptr;
  }
  return run;
}

Statuses Session::Find(Keys keys, Probe probe, Deadline deadline) {
  const auto scope = CurrentScope();
  const Stack& stack = pool_->stack();
  Statuses statuses(keys.size());
  ProbeAll(stack, *scope, keys, probe, [&](size_t first, auto found, auto digests) {
    if (stack.asks() && Now() < deadline) stack.Inquire(scope->stamp(), digests, found, deadline);
    for (const uint8_t present : found) {
      statuses[first++] = present != 0 ? Status::kOk : Status::kMiss;
    }
    return true;
  });
  pool_->observers().Find(*scope, keys, probe, statuses);
  return statuses;
}

std::vector<Wanted> Session::WantAll(const Scope& scope, Keys keys) {
  std::vector<Wanted> blocks;
  blocks.reserve(keys.size());
  std::vector<Digest> digests(keys.size());
  pool_->stack().DigestAll(scope, keys, digests);
  for (size_t i = 0; i < keys.size(); ++i) blocks.push_back({keys[i], digests[i]});
  return blocks;
}

Statuses Session::Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
                      Deadline deadline) {
  const Histogram::Timer timer(&pool_->times().get);
  const auto scope = CurrentScope();
  Statuses statuses(keys.size(), Status::kTimeout);
  const auto size_of = [&](size_t i) {
    return mode == ReadMode::kWhole ? EndOf(buffers[i]) : BytesOf(buffers[i]);
  };
  ForEachWindow(keys.size(), kWindowBytes, size_of, [&](size_t first, size_t count) {
    if (Now() >= deadline) return;
    std::vector<Wanted> blocks = WantAll(*scope, keys.subspan(first, count));
    for (size_t i = 0; i < count; ++i) {
      blocks[i].into = buffers[first + i];
      if (!write_ids.empty()) blocks[i].write_id = write_ids[first + i];
    }
    pool_->reader().Read(*scope, blocks, {mode, deadline, buffers.gpu, SharesReads()});
    pool_->observers().Get(*scope, blocks, mode);
    for (size_t i = 0; i < count; ++i) {
      statuses[first + i] = blocks[i].status;
      if (!write_ids.empty()) write_ids[first + i] = blocks[i].write_id;
    }
  });
  tally_.CountReads(statuses, BytesOfOk(statuses, size_of));
  return statuses;
}

void Session::Warm(Keys keys, const std::atomic<bool>& stop) {
  if (!pool_->stack().front()) return;
  const auto scope = CurrentScope();
  std::vector<Wanted> blocks = WantAll(*scope, keys);
  pool_->observers().Prefetch(*scope, blocks);
  const std::vector<uint64_t> sizes = SizesOf(*scope, blocks, deadlines().Call(keys.size() * kKiB));
  // Room is held while the drive reads, and a hint must not take all of it from puts.
  const uint64_t step_bytes = std::min(kWindowBytes / 4, pool_->memory_bytes() / 8);
  const auto size_of = [&](size_t i) { return sizes[i]; };
  ForEachWindow(blocks.size(), step_bytes, size_of, [&](size_t first, size_t count) {
    if (stop) return;
    pool_->reader().Read(*scope, std::span(blocks).subspan(first, count),
                         {ReadMode::kWarm, deadlines().Flush()});
  });
}

std::vector<uint64_t> Session::SizesOf(const Scope& scope, std::span<const Wanted> blocks,
                                       Deadline deadline) {
  std::vector<Digest> digests(blocks.size());
  std::ranges::transform(blocks, digests.begin(), &Wanted::digest);
  std::vector<uint64_t> sizes(blocks.size());
  if (pool_->stack().bypassed()) return sizes;
  for (const auto& tier : pool_->stack().tiers()) tier->Measure(digests, sizes);
  // Only a block's header has its size. Declining each one ends its read there.
  const Opened decline = [](FetchOp&) { return false; };
  const auto measure = [&](auto fetch) {
    std::vector<size_t> open;
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] == 0) open.push_back(i);
    }
    std::vector<PeerFetch> ops(open.size());
    for (size_t j = 0; j < open.size(); ++j) {
      ops[j].id = {digests[open[j]], scope.stamp()};
      ops[j].block = {&scope, blocks[open[j]].key};
      ops[j].header_only = true;
    }
    fetch(ops);
    for (size_t j = 0; j < open.size(); ++j) sizes[open[j]] = ops[j].lease.size;
  };
  if (Remote* remote = pool_->stack().remote(); remote != nullptr)
    measure([&](auto& ops) { remote->Fetch(PointersTo(ops), deadline, decline); });
  for (ObjectTier* tier : pool_->stack().shared()) {
    measure([&](auto& ops) {
      tier->Fetch(PointersTo(ops, [](FetchOp& op) -> FetchOp& { return op; }), deadline, decline);
    });
  }
  return sizes;
}

std::vector<WriteOp> Session::NewWrites(const Scope& scope, Keys keys,
                                        std::span<const uint64_t> sizes, const Lineage& lineage) {
  std::vector<Digest> digests(sizes.size());
  pool_->stack().DigestAll(scope, keys, digests);
  Digest parent = lineage.parent ? scope.DigestOf(*lineage.parent) : Digest();
  const uint64_t write_id = pool_->writer().NewWriteIds(sizes.size());
  std::vector<WriteOp> ops(sizes.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    Writer::Describe(ops[i], {&scope, keys[i], sizes[i], write_id + i}, digests[i], parent);
    if (lineage.chain) parent = digests[i];
  }
  return ops;
}

Statuses Session::Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) {
  const Histogram::Timer timer(&pool_->times().put);
  const auto scope = CurrentScope();
  Writer& writer = pool_->writer();
  const uint64_t lost_syncs = pool_->stack().LostSyncs();
  Statuses statuses(keys.size());
  const auto size_of = [&](size_t i) { return EndOf(buffers[i]); };
  ForEachWindow(keys.size(), writer.window_bytes(), size_of, [&](size_t first, size_t count) {
    std::vector<uint64_t> sizes(count);
    for (size_t i = 0; i < count; ++i) sizes[i] = size_of(first + i);
    std::vector<WriteOp> ops =
        NewWrites(*scope, keys.subspan(first, count), sizes, LineageAt(keys, lineage, first));
    for (size_t i = 0; i < count; ++i) {
      ops[i].from = buffers[first + i];
      ops[i].gpu = buffers.gpu;
    }
    PutAnywhere(ops, std::span(statuses).subspan(first, count), deadline);
    pool_->observers().Put(*scope, ops, std::span(statuses).subspan(first, count));
  });
  FinishPut(statuses, lost_syncs, deadline);
  tally_.CountWrites(statuses, BytesOfOk(statuses, size_of));
  return statuses;
}

void Session::PutAnywhere(std::span<WriteOp> ops, std::span<Status> statuses, Deadline deadline) {
  Remote* remote = pool_->stack().remote();
  if (remote == nullptr) return pool_->writer().Put(ops, statuses, deadline);
  remote->Put(PointersTo(ops), deadline);
  std::ranges::fill(statuses, Status::kOk);
  std::vector<WriteOp> staying;
  std::vector<Status*> theirs;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (IsSettled(&ops[i])) continue;
    staying.push_back(ops[i]);
    theirs.push_back(&statuses[i]);
  }
  if (staying.empty()) return;
  Statuses outcomes(staying.size());
  pool_->writer().Put(staying, outcomes, deadline);
  for (size_t i = 0; i < theirs.size(); ++i) *theirs[i] = outcomes[i];
  remote->Replicate(PointersTo(staying));
}

void Session::FinishPut(std::span<Status> statuses, uint64_t lost_syncs, Deadline deadline) {
  if (std::ranges::find(statuses, Status::kOk) == statuses.end()) return;
  put_since_flush_.store(true, std::memory_order_relaxed);
  if (!pool_->writer().strict()) return;
  Result<> synced = SyncWrites(deadline);
  if (synced && pool_->stack().LostSyncs() > lost_syncs) synced = FailLostSync();
  if (synced) return;
  Warn("{}", synced.error().message);
  std::ranges::replace(statuses, Status::kOk, StatusFor(synced.error()));
}

Result<> Session::SyncWrites(Deadline deadline) {
  KVTIER_TRY(pool_->stack().Sync(SyncScope::kWrites, deadline));
  for (ObjectTier* tier : pool_->stack().shared()) KVTIER_TRY(tier->Sync(deadline));
  return pool_->log().CatchUp(deadline);
}

std::pair<uint64_t, uint64_t> Session::Losses() {
  WriteBehind* queue = pool_->writer().write_behind();
  return {queue != nullptr ? queue->Lost(scope_->stamp().id) : 0, pool_->stack().LostSyncs()};
}

Result<> Session::Flush() {
  const Deadline deadline = deadlines().Flush();
  Result<> here = FlushLocally();
  Remote* remote = pool_->stack().remote();
  if (remote == nullptr || (!here && here.error().code == ErrorCode::kTimeout)) return here;
  // The puts here are made visible whatever the drives said.
  std::unique_lock lock(mutex_);
  TimePoint reported = peers_losses_reported_;
  lock.unlock();
  const Result<> elsewhere =
      remote->Flush(CurrentScope()->stamp().id, reported, std::max(deadline, deadlines().Call()));
  lock.lock();
  peers_losses_reported_ = std::max(peers_losses_reported_, reported);
  return here ? elsewhere : here;
}

Result<> Session::FlushLocally() {
  WriteBehind* queue = pool_->writer().write_behind();
  const Deadline deadline = deadlines().Flush(queue != nullptr ? queue->queued_bytes() : 0);
  if (queue != nullptr && !queue->Drain(deadline)) {
    return Fail(ErrorCode::kTimeout, "flush timed out with {} bytes still waiting for the disk",
                queue->queued_bytes());
  }
  // These blocks are safe already, so a slow tier further down is waited for, but fails nothing.
  if (!pool_->mover().Drain(Now() + std::min<std::chrono::nanoseconds>(
                                        deadline - Now(), Seconds(pool_->timeouts().flush_s)) /
                                        2))
    Warn("flush is not waiting for the blocks that have yet to reach a lower tier");
  Result<> outcome = SyncWrites(deadline);
  if (!outcome && outcome.error().code == ErrorCode::kTimeout) return outcome;  // Losses can wait.
  const std::scoped_lock lock(mutex_);
  const auto [blocks_before, syncs_before] = std::exchange(losses_reported_, Losses());
  const uint64_t lost = losses_reported_.first - blocks_before;
  const bool any_put = put_since_flush_.exchange(false);
  if (const std::string problem = pool_->DiskProblem(); (any_put || lost > 0) && !problem.empty())
    return Fail(ErrorCode::kUnavailable, "the blocks are in memory only: {}", problem);
  if (lost > 0) {
    return Fail(ErrorCode::kIo,
                "{} acknowledged blocks reached no persistent tier: it is failing, or has "
                "no room within capacity_gb and min_free_gb",
                lost);
  }
  KVTIER_TRY(outcome);
  if (losses_reported_.second > syncs_before) return FailLostSync();
  return {};
}

}  // namespace kvtier

#include "pool/observer.h"

#include <utility>

#include "pool/backend.h"

namespace kvtier {
namespace {

uint32_t BitOf(CallKind kind) { return 1U << static_cast<uint32_t>(kind); }

}  // namespace

void CallObserver::ObserveLookup(const Scope& scope, std::span<const Digest> digests, size_t run) {
  std::vector<CalledBlock> blocks(digests.size());
  for (size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = {.digest = digests[i], .status = i < run ? Status::kOk : Status::kMiss};
  Observe({CallKind::kLookup, scope, blocks});
}

void Observers::Add(std::shared_ptr<CallObserver> observer, std::initializer_list<CallKind> kinds) {
  uint32_t bits = kinds.size() == 0 ? UINT32_MAX : 0;
  for (const CallKind kind : kinds) bits |= BitOf(kind);
  entries_.push_back({std::move(observer), bits});
  kinds_ |= bits;
}

template <typename Describe>
void Observers::Tell(CallKind kind, const Scope& scope, size_t count, Describe describe) const {
  if (!Watch(kind)) return;
  const auto blocks = std::make_unique<CalledBlock[]>(count);
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) kept += describe(i, blocks[kept]) ? 1 : 0;
  if (kept == 0 && kind != CallKind::kClear) return;
  for (const Entry& entry : entries_) {
    if ((entry.kinds & BitOf(kind)) != 0)
      entry.observer->Observe({kind, scope, {blocks.get(), kept}});
  }
}

bool Observers::Watch(CallKind kind) const { return (kinds_ & BitOf(kind)) != 0; }

void Observers::Lookup(const Scope& scope, Keys keys, std::vector<Digest>& known,
                       size_t run) const {
  if (!Watch(CallKind::kLookup) || keys.empty()) return;
  for (const std::string_view key : keys.subspan(known.size()))
    known.push_back(scope.DigestOf(key));
  for (const Entry& entry : entries_) {
    if ((entry.kinds & BitOf(CallKind::kLookup)) != 0)
      entry.observer->ObserveLookup(scope, known, run);
  }
}

void Observers::Find(const Scope& scope, Keys keys, Probe probe,
                     std::span<const Status> statuses) const {
  const CallKind kind = probe == Probe::kPeek ? CallKind::kContains : CallKind::kTouch;
  Tell(kind, scope, keys.size(), [&](size_t i, CalledBlock& block) {
    block.digest = scope.DigestOf(keys[i]);
    block.status = statuses[i];
    return true;
  });
}

void Observers::Prefetch(const Scope& scope, std::span<const Wanted> blocks) const {
  Tell(CallKind::kPrefetch, scope, blocks.size(), [&](size_t i, CalledBlock& block) {
    block.digest = blocks[i].digest;
    return true;
  });
}

void Observers::Get(const Scope& scope, std::span<const Wanted> blocks, ReadMode mode) const {
  const CallKind kind = mode == ReadMode::kRanges ? CallKind::kGetRanges : CallKind::kGet;
  Tell(kind, scope, blocks.size(), [&](size_t i, CalledBlock& block) {
    const Wanted& wanted = blocks[i];
    block = {wanted.digest, {}, BytesIn(wanted.into, {0, UINT64_MAX}), wanted.status};
    return wanted.lent == nullptr || wanted.status != Status::kOk || wanted.lent->lease;
  });
}

void Observers::View(const Scope& scope, Keys keys, std::span<const Loan> loans) const {
  Tell(CallKind::kGet, scope, keys.size(), [&](size_t i, CalledBlock& block) {
    block = {scope.DigestOf(keys[i]), {}, loans[i].size, loans[i].status};
    return !loans[i].hold || loans[i].hold->zero_copy();
  });
}

void Observers::Measure(const Scope& scope, Keys keys, std::span<const uint64_t> sizes) const {
  Tell(CallKind::kGet, scope, keys.size(), [&](size_t i, CalledBlock& block) {
    if (sizes[i] == 0) block = {scope.DigestOf(keys[i]), {}, 0, Status::kMiss};
    return sizes[i] == 0;
  });
}

void Observers::Put(const Scope& scope, std::span<const WriteOp> ops,
                    std::span<const Status> statuses) const {
  Tell(CallKind::kPut, scope, ops.size(), [&](size_t i, CalledBlock& block) {
    block = {ops[i].digest, ops[i].parent, ops[i].block.size, statuses[i]};
    return true;
  });
}

void Observers::Put(const Scope& scope, std::span<WriteOp* const> ops, Status status) const {
  Tell(CallKind::kPut, scope, ops.size(), [&](size_t i, CalledBlock& block) {
    block = {ops[i]->digest, ops[i]->parent, ops[i]->block.size, status};
    return true;
  });
}

void Observers::Remove(const Scope& scope, std::span<const Digest> digests) const {
  Tell(CallKind::kRemove, scope, digests.size(), [&](size_t i, CalledBlock& block) {
    block.digest = digests[i];
    return true;
  });
}

void Observers::Clear(const Scope& scope) const {
  Tell(CallKind::kClear, scope, 0, [](size_t, CalledBlock&) { return false; });
}

}  // namespace kvtier

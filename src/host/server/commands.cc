#include "host/server/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "pool/session.h"

namespace kvtier {
namespace {

using Verb = wire::Command::Verb;

RecordHeader ReadHeader(Tier& tier, Digest digest, Deadline deadline) {
  ReadOp op{.ranged = true};
  const Leases leases(tier, {&op.lease});
  tier.PinQuietly({&digest, 1}, leases.all());
  if (!op.lease) return {};
  if (!tier.persistent()) {
    const std::span<const std::byte> header = tier.HeaderOf(op.lease);
    return {header.begin(), header.end()};
  }
  op.block = {.size = op.lease.size, .write_id = op.lease.write_id};
  tier.Read(std::array{&op}, deadline);
  return std::move(op.header);
}

std::vector<ScopeUse> CensusOf(ObjectTier& tier) {
  std::map<ScopeStamp, ScopeUse> by_stamp;
  const auto count = [&](const Sighting& block) {
    by_stamp[block.id.stamp].Add(block.id.stamp, block.id.digest, block.stored_bytes);
    return false;
  };
  tier.index().TakeIf(count, 1);
  std::vector<ScopeUse> all;
  all.reserve(by_stamp.size());
  for (const auto& [stamp, use] : by_stamp) all.push_back(use);
  return all;
}

std::vector<wire::NamespaceUse> TakeCensus(Pool& pool, Deadline deadline) {
  std::map<uint64_t, wire::NamespaceUse> by_id;
  for (const auto& page : pool.namespaces().All()) {
    TenantStats figures;
    page->tally.AddTo(figures);
    by_id[page->scope_id] = {page->scope_id, page->tenant, page->name_space,
                             wire::CallCounts{figures.lookup_keys, figures.lookup_hits,
                                              figures.hits, figures.misses, figures.puts}};
  }
  for (const TierSlot& slot : pool.slots()) {
    if (!slot.tier && !slot.shared) continue;
    if (slot.tier) {
      slot.tier->AwaitRecovery(deadline);
    } else {
      slot.shared->janitor().AwaitScan(deadline);
    }
    for (const ScopeUse& part : slot.tier ? slot.tier->Census() : CensusOf(*slot.shared)) {
      if (part.stamp.generation != pool.log().Generation(part.stamp.id)) continue;
      wire::NamespaceUse& use = by_id[part.stamp.id];
      use.scope_id = part.stamp.id;
      use.tiers.push_back({slot.notice.name, part.blocks, part.bytes});
      if (!use.name_space.empty() || Now() >= deadline) continue;
      NameFrom(slot.tier ? ReadHeader(*slot.tier, part.sample, deadline)
                         : FetchHeader(*slot.shared, {part.sample, part.stamp}, deadline),
               use);
    }
  }
  std::vector<wire::NamespaceUse> all;
  all.reserve(by_id.size());
  for (auto& [id, use] : by_id) all.push_back(std::move(use));
  return all;
}

Result<> ClearScopes(const std::shared_ptr<Pool>& pool, std::span<const uint64_t> ids,
                     Deadline deadline) {
  for (const auto& page : pool->namespaces().All()) {
    if (std::ranges::count(ids, page->scope_id) == 0) continue;
    pool->observers().Clear(
        Scope(page->tenant, page->name_space, pool->log().Generation(page->scope_id)));
  }
  return Session(pool, "", "").Clear(ids, deadline);
}

Result<> SwitchTier(Pool& pool, const std::string& name, bool disabled, Deadline deadline) {
  std::string names;
  for (const TierSlot& slot : pool.slots()) {
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", slot.notice.name);
    if (slot.notice.name != name) continue;
    if (!slot.tier && !slot.shared) {
      return Fail(
          ErrorCode::kUnavailable, "the owner did not open tier \"{}\": {}", name,
          slot.notice.reason.empty() ? "its config does not enable it" : slot.notice.reason);
    }
    // What was acknowledged before gets its chance, but a tier that hangs must still go out.
    if (WriteBehind* queue = pool.writer().write_behind(); disabled && queue != nullptr)
      (void)queue->Drain(
          std::min(deadline, Deadlines(pool.timeouts()).Call(queue->queued_bytes())));
    slot.tier ? slot.tier->SetDisabled(disabled) : slot.shared->SetDisabled(disabled);
    Warn("tier \"{}\" was {} by command", name, disabled ? "disabled" : "enabled");
    return {};
  }
  return Fail(ErrorCode::kInvalidArgument, "the owner has no tier \"{}\"; it has {}", name, names);
}

}  // namespace

void NameFrom(std::span<const std::byte> header, wire::NamespaceUse& use) {
  const std::optional<RecordIdentity> identity = IdentityIn(header);
  if (!identity || identity->scope.stamp().id != use.scope_id) return;
  use.tenant = identity->scope.tenant();
  use.name_space = identity->scope.name_space();
}

RecordHeader FetchHeader(ObjectTier& tier, BlockId block, Deadline deadline) {
  FetchOp op;
  op.id = block;
  tier.Fetch(std::array{&op}, deadline, [](FetchOp&) { return false; });
  return std::move(op.header);
}

CommandOutcome CarryOut(const wire::Command& command, const std::shared_ptr<Pool>& pool,
                        const std::atomic<bool>& stop) {
  const Deadline deadline = wire::DeadlineIn(command.budget_ns);
  CommandOutcome outcome;
  Result<> done;
  switch (command.verb) {
    case Verb::kDescribe:
    case Verb::kStats:
      break;
    case Verb::kCensus:
      outcome.namespaces = TakeCensus(*pool, deadline);
      break;
    case Verb::kClear:
      done = ClearScopes(pool, command.scope_ids, deadline);
      break;
    case Verb::kDisable:
    case Verb::kEnable:
      done = SwitchTier(*pool, command.tier, command.verb == Verb::kDisable, deadline);
      break;
    case Verb::kDrain:
    case Verb::kCancelDrain:
      if (auto* network = dynamic_cast<net::Network*>(pool->stack().remote()); network == nullptr) {
        done = Fail(ErrorCode::kConfig, "the pool's owner is not a node of a cluster");
      } else if (command.verb == Verb::kCancelDrain) {
        network->CancelDrain();
      } else {
        done = network->Drain(deadline, stop).map([&](const auto& report) {
          outcome.report.drained = report;
        });
      }
      break;
    case Verb::kBypassOn:
    case Verb::kBypassOff:
      pool->stack().SetBypassed(command.verb == Verb::kBypassOn);
      Warn("the bypass was turned {} by command", pool->stack().bypassed() ? "on" : "off");
      break;
  }
  wire::Report& report = outcome.report;
  if (!done) report.error = done.error();
  report.pid = static_cast<uint64_t>(getpid());
  report.bypassed = pool->stack().bypassed();
  report.namespaces = outcome.namespaces.size();
  for (const TierStats& tier : pool->GetStats().tiers)
    report.tiers.push_back({tier.name, tier.state, tier.reason, tier.access});
  return outcome;
}

}  // namespace kvtier

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/random.h"
#include "cluster/master/checks.h"
#include "cluster/master/master.h"

// What routers ask. The blocks that engines hold share the directory with the stores', under a
// holder for each id and tier.

namespace kvtier::cluster {
namespace {

std::vector<Digest> DigestsIn(const Scope& scope, Master::Keys keys) {
  std::vector<Digest> digests;
  digests.reserve(keys.size());
  for (const std::string_view key : keys) digests.push_back(scope.DigestOf(key));
  return digests;
}

/// No namespace is encoded like this one.
std::vector<Digest> EngineDigests(Master::Keys hashes) {
  return DigestsIn(Scope("", "engines", 0), hashes);
}

Result<> CheckTierKind(size_t tier) {
  if (tier < kTierKinds) return {};
  return Fail(ErrorCode::kInvalidArgument, "the tier must be GPU, memory or disk");
}

bool SpeaksFor(const Peer& engine, const std::optional<Registrant>& who) {
  return who && (engine.incarnation == 0 || who->Is(engine));
}

}  // namespace

Result<Enrolment> Master::Enrol(const Profile& profile, bool displace) {
  return Admit(profile, nullptr, displace);
}

Result<std::vector<Profile>> Master::ListEngines() {
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);
  std::vector<Profile> engines;
  for (const Roster::Seat& seat : view->roster->seats()) {
    if (!seat.who.stores && !seat.who.Silent(view->now_ms, options_))
      engines.push_back(seat.who.profile);
  }
  std::ranges::sort(engines, {}, [](const Profile& one) { return std::string_view(one.peer.id); });
  return engines;
}

Result<bool> Master::SetEngineBlocks(const Peer& engine, Keys hashes, size_t tier, bool held) {
  KVTIER_TRY(CheckId(engine.id));
  KVTIER_TRY(CheckTierKind(tier));
  KVTIER_TRY(CheckRouterKeys(hashes));
  std::vector<Holding> changes;
  for (const Digest& digest : EngineDigests(hashes))
    changes.push_back({digest, static_cast<uint8_t>(held ? 1 << tier : 0)});
  bool known = false;
  bool applied = true;
  KVTIER_TRY(registry_.Update(engine.id, [&](auto& who, const Registry::Moment& moment) {
    known = SpeaksFor(engine, who);
    if (!known) return false;
    applied = Apply(who->engine_holders[tier], changes);
    // It renews an engine's id, but not so often that an engine's threads race to.
    if (who->stores || who->SilentFor(moment.now_ms) < options_.engine_expiry / 8) return false;
    who->heard_at_ms = moment.now_ms;
    return true;
  }));
  if (!applied) return Fail(ErrorCode::kUnavailable, "a shard of the directory is down");
  return known;
}

Result<bool> Master::RevokeEngineBlocks(const Peer& engine, std::optional<size_t> tier) {
  KVTIER_TRY(CheckId(engine.id));
  KVTIER_TRY(CheckTierKind(tier.value_or(0)));
  bool known = false;
  KVTIER_TRY(registry_.Update(engine.id, [&](auto& who, const Registry::Moment&) {
    known = SpeaksFor(engine, who);
    for (size_t i = 0; known && i < kTierKinds; ++i) {
      if (tier.value_or(i) == i) who->engine_holders[i] = RandomId(kMaxHolder);
    }
    return known;
  }));
  return known;
}

Result<std::vector<EngineMatch>> Master::MatchEngineBlocks(Keys hashes, bool count_hits) {
  KVTIER_TRY(CheckRouterKeys(hashes));
  Tally(&MasterStats::router_keys, hashes.size());
  const std::vector<Digest> digests = EngineDigests(hashes);
  const Spots spots = state_->Find(digests);
  std::vector<EngineMatch> matches;
  std::vector<Digest> matched;
  {
    const Result<Registry::View> view = registry_.Read();
    KVTIER_TRY(view);
    std::unordered_map<uint32_t, size_t> match_of_seat;
    std::unordered_set<Digest, Digest::Hash> asked;
    for (uint32_t block = 0; block < digests.size(); ++block) {
      if (spots.of(block).empty() || !asked.insert(digests[block]).second) continue;
      bool held = false;
      for (const Spot spot : spots.of(block)) {
        const Roster::Claim* claim = LiveClaim(*view, spot, /*of_engine=*/true);
        if (claim == nullptr) continue;
        const auto [entry, is_new] = match_of_seat.try_emplace(claim->seat, matches.size());
        if (is_new) matches.push_back({view->roster->seats()[claim->seat].who.profile.peer});
        matches[entry->second].by_tier[*claim->engine_tier].push_back(block);
        held = true;
      }
      if (held) matched.push_back(digests[block]);
    }
  }
  if (count_hits) state_->Hits(matched, /*add=*/true, options_.hit_ttl);
  return matches;
}

Result<std::vector<uint64_t>> Master::HitCounts(Keys hashes) {
  KVTIER_TRY(CheckRouterKeys(hashes, options_.hit_batch_limit));
  KVTIER_TRY(registry_.Read());  // A master that has lost its state should fail, not answer zeros.
  return state_->Hits(EngineDigests(hashes), /*add=*/false, options_.hit_ttl);
}

Result<std::vector<PrefixMatch>> Master::MatchPrefix(const std::string& tenant,
                                                     const std::string& name_space, Keys keys) {
  KVTIER_TRY(CheckRouterKeys(keys));
  Tally(&MasterStats::router_keys, keys.size());
  const uint64_t scope_id = Scope(tenant, name_space, 0).stamp().id;
  const Result<uint64_t> generation = registry_.Read().map([&](const Registry::View& view) {
    return view.roster->NumberAt(Mark::kGeneration, scope_id).value;
  });
  KVTIER_TRY(generation);
  const Spots spots = state_->Find(DigestsIn(Scope(tenant, name_space, *generation), keys));
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);

  struct Run {
    uint32_t seat = 0;
    uint32_t blocks = 0;
    uint32_t memory_blocks = 0;
  };
  std::vector<Run> runs(view->roster->seats().size());
  bool extended = true;
  for (uint32_t block = 0; extended && block < keys.size(); ++block) {
    extended = false;
    for (const Spot spot : spots.of(block)) {
      const Roster::Claim* claim = LiveClaim(*view, spot, /*of_engine=*/false);
      if (claim == nullptr || runs[claim->seat].blocks != block) continue;
      Run& run = runs[claim->seat];
      run.seat = claim->seat;
      ++run.blocks;
      if (run.memory_blocks == block && spot.tiers() != kOnDisk) ++run.memory_blocks;
      extended = true;
    }
  }
  std::erase_if(runs, [](const Run& run) { return run.blocks == 0; });
  std::ranges::sort(runs, std::greater(),
                    [](const Run& run) { return std::pair(run.blocks, run.memory_blocks); });
  std::vector<PrefixMatch> matches;
  matches.reserve(runs.size());
  for (const Run& run : runs) {
    matches.push_back(
        {view->roster->seats()[run.seat].who.profile.peer, run.blocks, run.memory_blocks});
  }
  return matches;
}

}  // namespace kvtier::cluster

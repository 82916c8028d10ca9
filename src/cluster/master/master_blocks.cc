#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cluster/master/checks.h"
#include "cluster/master/master.h"
#include "cluster/master/mix.h"
#include "cluster/master/placement.h"

// Where blocks are, and where new ones go.

namespace kvtier::cluster {
namespace {

/// The peers of a reply, each listed once.
class PeerList {
 public:
  PeerList(const Roster& roster, std::vector<Peer>& peers)
      : roster_(roster), peers_(peers), indices_(roster.seats().size(), Locations::kNone) {}

  uint16_t IndexOf(uint32_t seat) {
    if (indices_[seat] == Locations::kNone) {
      indices_[seat] = static_cast<uint16_t>(peers_.size());
      peers_.push_back(roster_.seats()[seat].who.profile.peer);
    }
    return indices_[seat];
  }

 private:
  const Roster& roster_;
  std::vector<Peer>& peers_;
  std::vector<uint16_t> indices_;
};

}  // namespace

const Roster::Claim* Master::LiveClaim(const Registry::View& view, Spot spot,
                                       bool of_engine) const {
  const Roster::Claim* claim = view.roster->ClaimOf(spot.holder());
  const bool live = claim != nullptr && claim->engine_tier.has_value() == of_engine &&
                    !view.roster->seats()[claim->seat].who.Silent(view.now_ms, options_);
  return live ? claim : nullptr;
}

Result<Locations> Master::Locate(const Peer& self, std::span<const Digest> digests, Deadline) {
  KVTIER_TRY(CheckCount(digests.size()));
  const Spots spots = state_->Find(digests);
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);
  const Roster::Seat* const reader = view->roster->Find(self.id);
  const uint64_t reader_hash = Hash64(self.id);

  Locations locations;
  locations.blocks.resize(digests.size());
  PeerList peers(*view->roster, locations.peers);
  uint64_t found = 0;
  for (size_t block = 0; block < digests.size(); ++block) {
    std::array<std::pair<uint64_t, uint32_t>, Locations::kMaxReplicas> best;  // Rank and seat.
    best.fill({UINT64_MAX, 0});
    for (const Spot spot : spots.of(block)) {
      const Roster::Claim* claim = LiveClaim(*view, spot, /*of_engine=*/false);
      if (claim == nullptr) continue;
      const Roster::Seat& seat = view->roster->seats()[claim->seat];
      if (&seat == reader) continue;
      const auto slowness = static_cast<uint64_t>(std::countr_zero(spot.tiers()));
      std::pair entry(slowness << 56 | Mix(seat.id_hash ^ reader_hash) >> 8, claim->seat);
      for (auto& kept : best) {
        if (entry < kept) std::swap(entry, kept);
      }
    }
    for (size_t i = 0; i < best.size(); ++i) {
      locations.blocks[block][i] =
          best[i].first == UINT64_MAX ? Locations::kNone : peers.IndexOf(best[i].second);
    }
    found += best[0].first != UINT64_MAX;
  }
  const std::scoped_lock lock(stats_mutex_);
  ++stats_.lookups;
  stats_.keys_asked += digests.size();
  stats_.keys_found += found;
  return locations;
}

/// One call's candidates. Calls take turns, so that each sees what the last one routed.
class Master::Routing {
 public:
  Routing(Master& master, const Registry::View& view, const Peer& self, const PutRequest& request)
      : master_(master),
        view_(view),
        request_(request),
        turn_(master.routing_mutex_),
        by_seat_(view.roster->seats().size(), kUnfit) {
    const std::vector<Roster::Seat>& seats = view.roster->seats();
    std::vector<bool> avoided(seats.size());
    for (const std::string& id : request.avoid) {
      if (const Roster::Seat* seat = view.roster->Find(id)) avoided[seat - seats.data()] = true;
    }
    const Roster::Seat* const requester = view.roster->Find(self.id);
    for (uint32_t i = 0; i < seats.size(); ++i) {
      const Registrant& who = seats[i].who;
      const bool is_requester = &seats[i] == requester;
      if (!who.stores || who.draining || avoided[i]) continue;
      if (!is_requester && who.Silent(view.now_ms, master.options_)) continue;
      by_seat_[i] = static_cast<uint32_t>(candidates.size());
      seat_of.push_back(i);
      candidates.push_back(
          {who.capacity_bytes,
           Candidate::RoomIn(who.capacity_bytes, who.used_bytes + seats[i].routed_bytes),
           who.profile.storage_only, is_requester});
    }
  }

  [[nodiscard]] Placer::Group HoldersIn(std::span<const Spot> spots) const {
    Placer::Group group;
    for (const Spot spot : spots) {
      const Roster::Claim* claim = master_.LiveClaim(view_, spot, /*of_engine=*/false);
      if (claim != nullptr && by_seat_[claim->seat] != kUnfit)
        group.push_back(by_seat_[claim->seat]);
    }
    return group;
  }

  /// With those that were sent the parent a moment ago.
  [[nodiscard]] Placer::Group ParentHolders(std::span<const Spot> spots) const {
    if (!request_.parent) return {};
    Placer::Group group = HoldersIn(spots);
    const RecentRoute& recent = RecentFor(request_.parent);
    if (!Covers(recent, request_.parent)) return group;
    for (const std::string& id : recent.ids) {
      const Roster::Seat* seat = view_.roster->Find(id);
      const uint32_t index = seat ? by_seat_[seat - view_.roster->seats().data()] : kUnfit;
      if (index != kUnfit && std::ranges::count(group, index) == 0) group.push_back(index);
    }
    return group;
  }

  /// Records what the placer gave, and who gets the call's last block.
  void Commit(std::span<const uint32_t> tail_holders) {
    for (size_t i = 0; i < candidates.size(); ++i)
      view_.roster->seats()[seat_of[i]].routed_bytes += candidates[i].given_bytes;
    const Digest& tail = request_.digests.back();
    RecentRoute& recent = RecentFor(tail);
    if (!Covers(recent, tail)) recent = {tail, view_.now_ms};
    for (const uint32_t index : tail_holders) {
      const std::string& id = PeerOf(index).id;
      if (std::ranges::count(recent.ids, id) == 0) recent.ids.push_back(id);
    }
  }

  [[nodiscard]] const Peer& PeerOf(uint32_t candidate) const {
    return view_.roster->seats()[seat_of[candidate]].who.profile.peer;
  }

  std::vector<Candidate> candidates;
  std::vector<uint32_t> seat_of;

 private:
  static constexpr uint32_t kUnfit = UINT32_MAX;

  [[nodiscard]] RecentRoute& RecentFor(const Digest& digest) const {
    return master_.recent_routes_[Scale(Mix(digest, 0), master_.recent_routes_.size())];
  }
  [[nodiscard]] bool Covers(const RecentRoute& recent, const Digest& digest) const {
    return recent.digest == digest &&
           view_.now_ms < recent.at_ms + master_.options_.silence.count();
  }

  Master& master_;
  const Registry::View& view_;
  const PutRequest& request_;
  const std::scoped_lock<std::mutex> turn_;
  std::vector<uint32_t> by_seat_;
};

Result<PutRoutes> Master::RoutePut(const Peer& self, const PutRequest& request, Deadline) {
  KVTIER_TRY(CheckPut(request));
  if (request.digests.empty()) return PutRoutes();
  std::vector<Digest> wanted{request.parent};
  if (request.affinity != PutAffinity::kLocal)
    wanted.insert(wanted.end(), request.digests.begin(), request.digests.end());
  const Spots spots = state_->Find(wanted);
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);

  Routing routing(*this, *view, self, request);
  std::vector<Placer::Group> holders;
  for (size_t i = 1; i < wanted.size(); ++i) holders.push_back(routing.HoldersIn(spots.of(i)));
  const Placer::Plan plan =
      Placer(request, routing.candidates).Route(routing.ParentHolders(spots.of(0)), holders);
  const Placer::Choice& tail = plan.blocks.back();
  routing.Commit(tail ? std::span(&*tail, 1) : std::span<const uint32_t>());

  PutRoutes routes{.settled = plan.settled};
  PeerList peers(*view->roster, routes.peers);
  for (const Placer::Choice choice : plan.blocks) {
    const bool stays = !choice || routing.candidates[*choice].is_requester;
    routes.blocks.push_back(stays ? Locations::kNone : peers.IndexOf(routing.seat_of[*choice]));
  }
  Tally(&MasterStats::blocks_routed, request.digests.size());
  return routes;
}

Result<std::vector<Peer>> Master::RouteCopies(const Peer& self, const PutRequest& request,
                                              uint32_t count, Deadline) {
  constexpr uint32_t kMaxCopies = 64;
  KVTIER_TRY(CheckPut(request));
  if (count > kMaxCopies)
    return Fail(ErrorCode::kInvalidArgument, "{} copies are more than {}", count, kMaxCopies);
  std::vector<Peer> peers;
  if (request.digests.empty()) return peers;
  const Spots spots = state_->Find(std::array{request.parent, request.digests.front()});
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);

  Routing routing(*this, *view, self, request);
  const Placer::Group chosen =
      Placer(request, routing.candidates)
          .Copies(routing.ParentHolders(spots.of(0)), routing.HoldersIn(spots.of(1)), count);
  routing.Commit(chosen);
  for (const uint32_t index : chosen) peers.push_back(routing.PeerOf(index));
  Tally(&MasterStats::blocks_routed, request.digests.size() * chosen.size());
  return peers;
}

}  // namespace kvtier::cluster

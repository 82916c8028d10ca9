#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "cluster/master/checks.h"
#include "cluster/master/master.h"
#include "cluster/master/mix.h"

// Joining, reporting and leaving.

namespace kvtier::cluster {
namespace {

using Standing = Receipt::Standing;

/// Replies number their peers in 16 bits.
constexpr uint64_t kMaxNodes = 60000;

void Hear(Registrant& who, const Load& load, uint64_t now_ms) {
  who.heard_at_ms = now_ms;
  who.capacity_bytes = load.capacity_bytes;
  who.used_bytes = load.used_bytes;
  who.draining = load.draining;
}

}  // namespace

Result<Enrolment> Master::Admit(const Profile& profile, const Load* load, bool displace) {
  const bool stores = load != nullptr;
  KVTIER_TRY(CheckProfile(profile, stores));
  Enrolment enrolment;
  bool is_new = false;
  bool full = false;
  const auto admit = [&](std::optional<Registrant>& who, const Registry::Moment& moment) {
    enrolment = {.expiry = options_.engine_expiry};
    is_new = !who || !who->Is(profile.peer) || who->stores != stores;
    full = stores && !(who && who->stores) && moment.receipt.nodes >= kMaxNodes;
    // An engine never takes a node's id, since it can report under that id as it is.
    const bool may_take = who && displace && (stores || !who->stores);
    if (who && is_new && !may_take && !who->Expired(moment.now_ms, options_))
      enrolment.holder = who->profile.peer;
    if (full || enrolment.holder) return false;
    // A shard with a new epoch may lack an engine's blocks, or have some that it revoked.
    if (is_new || (!stores && who->directory_epoch != moment.directory_epoch)) {
      who.emplace();
      for (Holder& holder : who->engine_holders) holder = RandomId(kMaxHolder);
      who->sequence = stores ? 0 : RandomId();
      who->directory_epoch = moment.directory_epoch;
    }
    enrolment.session = who->sequence;
    who->profile = profile;
    who->stores = stores;
    who->synced = false;
    Hear(*who, stores ? *load : Load(), moment.now_ms);
    return true;
  };
  KVTIER_TRY(registry_.Update(profile.peer.id, admit, stores ? load->metrics : std::string_view()));
  if (full) return Fail(ErrorCode::kConfig, "a cluster has at most {} nodes", kMaxNodes);
  if (stores && is_new && !enrolment.holder) Tally(&MasterStats::joins);
  return enrolment;
}

Result<Terms> Master::Join(const Profile& profile, const Load& load, bool displace, Deadline) {
  KVTIER_TRY(CheckLoad(load));
  const Result<Enrolment> admission = Admit(profile, &load, displace);
  KVTIER_TRY(admission);
  return Terms{admission->holder, options_.heartbeat, options_.placement, options_.affinity};
}

bool Master::Apply(Holder holder, std::span<const Holding> changes) {
  if (changes.empty()) return true;
  Tally(&MasterStats::changes, changes.size());
  if (state_->Apply(holder, changes)) return true;
  every_shard_up_ = false;
  return false;
}

Result<Receipt> Master::Resync(const Peer& self, uint64_t sequence, const Parts& parts, Deadline) {
  return ResyncInParts(sequence, parts,
                       [&](const ResyncPart& part) { return TakePart(self, part); });
}

Result<Receipt> Master::TakePart(const Peer& self, const ResyncPart& part) {
  KVTIER_TRY(CheckId(self.id));
  KVTIER_TRY(CheckHoldings(part.holdings));
  const Holder holder = Mix({part.ticket, self.incarnation}, Hash64(self.id)) % kMaxHolder + 1;
  if (part.first) {
    // The sweeper must find the holder registered before it has any location.
    KVTIER_TRY(registry_.Update(self.id, [&](auto& who, const Registry::Moment& moment) {
      if (!who || !who->stores || !who->Is(self) || who->holder == holder) return false;
      who->holder = holder;
      who->synced = who->missed = false;
      who->directory_epoch = moment.directory_epoch;
      return true;
    }));
  }
  Receipt receipt;
  KVTIER_TRY(registry_.Update(self.id, [&](auto& who, const Registry::Moment& moment) {
    receipt = moment.receipt;
    if (!who || !who->stores || !who->Is(self)) {
      receipt.standing = Standing::kUnknown;
    } else if (who->holder != holder || who->directory_epoch != moment.directory_epoch) {
      receipt.standing = Standing::kGap;
    }
    if (receipt.standing != Standing::kInStep || who->synced) return false;
    if (!Apply(holder, part.holdings)) who->missed = true;
    who->heard_at_ms = moment.now_ms;
    who->synced = part.last;
    who->sequence = part.sequence;
    return true;
  }));
  if (part.last && receipt.standing == Standing::kInStep) Tally(&MasterStats::resyncs);
  return receipt;
}

Result<Receipt> Master::Report(const Peer& self, uint64_t sequence,
                               std::span<const Holding> changes, const Load& load, Deadline) {
  KVTIER_TRY(CheckId(self.id));
  KVTIER_TRY(CheckHoldings(changes));
  KVTIER_TRY(CheckLoad(load));
  Receipt receipt;
  Holder written = 0;
  const auto report = [&](std::optional<Registrant>& who, const Registry::Moment& moment) {
    receipt = moment.receipt;
    if (!who || !who->stores || !who->Is(self)) {
      receipt.standing = Standing::kUnknown;
      return false;
    }
    Hear(*who, load, moment.now_ms);
    // This master stalled, the node went on through another, and these changes may have landed on
    // top of later ones.
    if (written == who->holder && who->sequence > sequence) who->synced = false;
    const bool whole = who->synced && who->directory_epoch == moment.directory_epoch &&
                       !(who->missed && every_shard_up_);
    if (whole && !changes.empty() && sequence == who->sequence + 1) {
      if (!Apply(who->holder, changes)) who->missed = true;
      written = who->holder;
      who->sequence = sequence;
    } else if (!whole || sequence != who->sequence) {
      receipt.standing = Standing::kGap;
    }
    return true;
  };
  KVTIER_TRY(registry_.Update(self.id, report, load.metrics));
  Tally(&MasterStats::reports);
  if (receipt.standing == Standing::kGap) Tally(&MasterStats::gaps);
  return receipt;
}

Result<> Master::Leave(const Peer& self, Deadline) {
  KVTIER_TRY(CheckId(self.id));
  bool left = false;
  KVTIER_TRY(registry_.Update(self.id, [&](auto& who, const Registry::Moment&) {
    left = who && who->Is(self);
    who.reset();
    return left;
  }));
  if (left) Tally(&MasterStats::leaves);
  return {};
}

Result<std::vector<NodeRecord>> Master::ListNodes(bool with_metrics, Deadline) {
  auto metrics = with_metrics ? registry_.Metrics() : std::map<std::string, std::string>();
  KVTIER_TRY(metrics);
  Census census = state_->Count();
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);
  std::map<std::string_view, const Registrant*> by_id;
  for (const Roster::Seat& seat : view->roster->seats()) {
    if (seat.who.stores) by_id[seat.who.profile.peer.id] = &seat.who;
  }
  std::vector<NodeRecord> nodes;
  nodes.reserve(by_id.size());
  for (const auto& [id, who] : by_id) {
    nodes.push_back({who->profile,
                     {who->capacity_bytes, who->used_bytes, who->draining,
                      std::move((*metrics)[who->profile.peer.id])},
                     static_cast<uint64_t>(std::max<int64_t>(census[who->holder], 0)),
                     who->SilentFor(view->now_ms)});
  }
  return nodes;
}

}  // namespace kvtier::cluster

#include "cluster/master/master.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

// Starting, and the work in the background.

namespace kvtier::cluster {

Master::Master(const MasterOptions& options, std::unique_ptr<State> state)
    : options_(options),
      state_(state ? std::move(state) : MakeMemoryState(options.index_shards)),
      registry_(*state_),
      recent_routes_(8192),
      reap_from_(Now() + options.silence) {}

Master::~Master() = default;

Result<std::unique_ptr<Master>> Master::Start(const MasterOptions& options,
                                              std::unique_ptr<State> state) {
  KVTIER_TRY(CheckOptions(options));
  std::unique_ptr<Master> owned(new Master(options, std::move(state)));
  Master& master = *owned;
  if (const Result<> watched = master.Watch();
      !watched && watched.error().code == ErrorCode::kConfig)
    return tl::unexpected(watched.error());
  master.reaper_.emplace("kvtier-reaper", [&master](const std::stop_token&) {
    (void)master.Watch();  // The state says when it goes down, and why.
    return master.options_.reaper_interval;
  });
  master.sweeper_.emplace("kvtier-sweeper",
                          [&master](const std::stop_token& stop) { return master.Tidy(stop); });
  return owned;
}

MasterStats Master::stats() const {
  const std::scoped_lock lock(stats_mutex_);
  return stats_;
}

void Master::Tally(uint64_t MasterStats::* counter, uint64_t amount) {
  const std::scoped_lock lock(stats_mutex_);
  stats_.*counter += amount;
}

Result<> Master::Watch() {
  // Nodes that could not be heard, because this master was frozen or its state was down, get time
  // to speak. Otherwise the whole cluster would have to resync.
  const auto excuse_nodes = [&] { reap_from_ = Now() + options_.silence; };
  if (Now() - last_watch_ > options_.reaper_interval + options_.silence) excuse_nodes();
  uint64_t shards_down = 0;
  Result<> watched = [&]() -> Result<> {
    const Result<std::vector<uint64_t>> epochs = state_->Probe();
    KVTIER_TRY(epochs);
    shards_down = std::ranges::count(*epochs, 0);
    for (size_t shard = 0; shard < epochs->size(); ++shard) {
      if (const uint64_t epoch = (*epochs)[shard])
        KVTIER_TRY(registry_.Set(Mark::kShardEpoch, shard, epoch));
    }
    every_shard_up_ = shards_down == 0;
    return Reap();
  }();
  if (!watched) excuse_nodes();
  last_watch_ = Now();
  const std::scoped_lock lock(stats_mutex_);
  stats_.healthy = watched.has_value();
  stats_.shards_down = watched ? shards_down : 1;
  return watched;
}

Result<> Master::Reap() {
  std::vector<std::string> expired;
  {
    const Result<Registry::View> view = registry_.Read();
    KVTIER_TRY(view);
    uint64_t silent = 0;
    for (const Roster::Seat& seat : view->roster->seats()) {
      silent += seat.who.stores && seat.who.Silent(view->now_ms, options_);
      if (seat.who.Expired(view->now_ms, options_)) expired.push_back(seat.who.profile.peer.id);
    }
    const std::scoped_lock lock(stats_mutex_);
    stats_.nodes = view->receipt.nodes;
    stats_.silent_nodes = silent;
    stats_.engines = view->roster->seats().size() - view->receipt.nodes;
  }
  if (Now() < reap_from_) return {};
  for (const std::string& id : expired) {
    bool gone = false;
    KVTIER_TRY(registry_.Update(id, [&](auto& who, const Registry::Moment& moment) {
      gone = who && who->Expired(moment.now_ms, options_);
      who.reset();
      return gone;
    }));
    if (!gone) continue;
    Tally(&MasterStats::expiries);
    Warn("{} has stopped reporting, and is forgotten", id);
  }
  return {};
}

Routine::Rest Master::Tidy(const std::stop_token& stop) {
  const TimePoint started = Now();
  // A holder is registered before it has any location, so one that is counted here and is not in
  // the registry afterwards is dead for good.
  const Census census = state_->Count();
  Holders dead;
  int64_t locations = 0;
  if (const Result<Registry::View> view = registry_.Read()) {
    for (const auto& [holder, count] : census) {
      locations += count;
      if (view->roster->ClaimOf(holder) == nullptr) dead.insert(holder);
    }
  }
  {
    const std::scoped_lock lock(stats_mutex_);
    stats_.locations = std::max<int64_t>(locations, 0);
  }
  if (!dead.empty()) {
    state_->Sweep(dead, stop);
    Tally(&MasterStats::sweeps);
  }
  if (started - last_hit_sweep_ >= options_.hit_sweep) {
    last_hit_sweep_ = started;
    state_->SweepHits();
  }
  // A sweep reads the whole directory, so under constant churn it is held to a fifth of the time.
  return std::max<Routine::Rest>(options_.reaper_interval, 4 * (Now() - started));
}

}  // namespace kvtier::cluster

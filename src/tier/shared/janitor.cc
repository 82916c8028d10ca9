#include "tier/shared/janitor.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "tier/shared/listing.h"

namespace kvtier {
namespace {

using std::chrono::hours;
using std::chrono::seconds;

constexpr auto kPeriod = seconds(1);
constexpr auto kChorePatience = seconds(60);
/// Scans take no more than this share of the time, since a listing costs the server and its owner.
constexpr int kRestPerScan = 100;
constexpr auto kMinScanPeriod = seconds(60);
/// No write takes this long, so what one has left behind is abandoned.
constexpr auto kAbandoned = hours(1);
constexpr size_t kVictimsPerStep = 1024;
constexpr size_t kSweptPerStep = 65536;

uint64_t ShareOf(const std::optional<uint64_t>& bytes, double share) {
  return bytes ? static_cast<uint64_t>(static_cast<double>(*bytes) * share) : UINT64_MAX;
}

}  // namespace

Janitor::Janitor(const TierConfig& config, Gateway& gateway, ObjectIndex& index)
    : config_(config), gateway_(gateway), index_(index) {}

void Janitor::Start(GenerationOf generation_of, Outlet* outlet) {
  generation_of_ = std::move(generation_of);
  outlet_ = outlet;
  thread_ = StartThread("kvtier-janitor", [this] { Run(); });
}

void Janitor::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Janitor::AwaitScan(Deadline deadline) {
  Rouse();  // The thread may have found the store out of use.
  for (Backoff backoff; !index_.scanned() && gateway_.usable() && backoff.Wait(deadline);) {
  }
}

void Janitor::RequestSweep() {
  const std::scoped_lock lock(mutex_);
  sweep_wanted_ = true;
  changed_.notify_all();
}

void Janitor::Rouse() {
  const std::scoped_lock lock(mutex_);
  roused_ = true;
  changed_.notify_all();
}

void Janitor::Run() {
  const uint64_t high_bytes = ShareOf(config_.capacity_bytes, config_.high_watermark);
  for (std::unique_lock lock(mutex_); !stopping_;) {
    roused_ = false;
    if (std::exchange(sweep_wanted_, false)) next_sweep_ = {};
    lock.unlock();
    Survive("tending a shared tier", [&] {
      if (Now().time_since_epoch() / kPeriod % 30 == 0) gateway_.Rest();
      if (!gateway_.usable()) return;
      if (Now() >= next_scan_) Scan();
      if (Now() >= next_sweep_) Sweep();
      const Deadline deadline = Now() + kChorePatience;
      if (index_.stored_bytes() > high_bytes)
        EvictDownTo(ShareOf(config_.capacity_bytes, config_.low_watermark), deadline);
      if (const int64_t room = MeasureRoom(Lane::kChores, deadline); room < 0)
        EvictBytes(static_cast<uint64_t>(-room), deadline);
      if (Now() < next_tidy_) return;
      next_tidy_ = Now() + kAbandoned;
      const Result<> tidied = gateway_.Tell(Lane::kChores, deadline, [deadline](ObjectStore& own) {
        return own.Tidy(kAbandoned, deadline);
      });
      if (!tidied && gateway_.usable() && !gateway_.stopped())
        Warn("tier \"{}\" may keep abandoned uploads: {}", config_.name, tidied.error().message);
    });
    lock.lock();
    changed_.wait_for(lock, kPeriod, [&] { return stopping_ || sweep_wanted_ || roused_; });
  }
}

void Janitor::Scan() {
  const TimePoint start = Now();
  index_.BeginScan();
  Result<std::vector<Sighting>> listed = ListBlocks(gateway_);
  index_.EndScan(listed ? std::optional(std::move(*listed)) : std::nullopt);
  if (!listed && gateway_.usable() && !gateway_.stopped())
    Warn("tier \"{}\" could not be scanned: {}", config_.name, listed.error().message);
  const std::chrono::nanoseconds rest = (Now() - start) * kRestPerScan;
  next_scan_ =
      Now() + (listed ? std::max<std::chrono::nanoseconds>(rest, kMinScanPeriod) : 5 * kPeriod);
  next_sweep_ = {};
}

void Janitor::Sweep() {
  const auto max_age = Seconds(config_.max_age_s.value_or(1e9));
  const uint64_t now_ns = WallNanoseconds();
  const uint64_t oldest_ns = now_ns - std::min<uint64_t>(now_ns, max_age.count());
  std::map<uint64_t, uint64_t> generations;
  const auto spent = [&](const Sighting& block) {
    const auto [current, added] = generations.try_emplace(block.id.stamp.id);
    if (added) current->second = generation_of_(block.id.stamp.id);
    // A later generation is one that this host has yet to hear of.
    return block.id.stamp.generation < current->second ||
           (config_.max_age_s && block.modified_ns < oldest_ns);
  };
  const std::vector<Sighting> blocks = index_.TakeIf(spent, kSweptPerStep);
  const bool done = Delete(blocks, Now() + kChorePatience) && blocks.size() < kSweptPerStep;
  next_sweep_ = Now();
  if (done) next_sweep_ += std::min<std::chrono::nanoseconds>(max_age / 16, kAbandoned);
}

void Janitor::Trim(Deadline deadline) {
  // With a watermark to offload at, writes wait only at the capacity, and the thread does the rest.
  const bool lazy = config_.placement.offload_trigger == OffloadTrigger::kWatermark;
  const uint64_t limit = ShareOf(config_.capacity_bytes, lazy ? 1 : config_.high_watermark);
  if (lazy && index_.stored_bytes() > ShareOf(config_.capacity_bytes, config_.high_watermark))
    Rouse();
  EvictDownTo(lazy || index_.stored_bytes() <= limit
                  ? limit
                  : ShareOf(config_.capacity_bytes, config_.low_watermark),
              deadline);
}

uint64_t Janitor::EvictDownTo(uint64_t keep_bytes, Deadline deadline) {
  uint64_t freed = 0;
  while (Now() < deadline && gateway_.usable()) {
    const std::vector<Sighting> victims = index_.TakeVictims(keep_bytes, kVictimsPerStep);
    if (victims.empty()) break;
    if (outlet_ != nullptr && outlet_->open()) {
      std::vector<Departure> departures;
      departures.reserve(victims.size());
      for (const Sighting& victim : victims)
        departures.push_back({victim.id.digest, victim.id.stamp, victim.stored_bytes});
      outlet_->Carry(departures, deadline);
    }
    if (!Delete(victims, deadline)) break;
    for (const Sighting& victim : victims) freed += victim.stored_bytes;
  }
  return freed;
}

int64_t Janitor::MeasureRoom(Lane lane, Deadline deadline) {
  const int64_t settled = settled_bytes_;
  const auto space = gateway_.Ask<std::optional<VolumeSpace>>(
      lane, deadline, [](ObjectStore& store) { return store.Space(); });
  if (!space) return INT64_MAX / 2;
  if (!*space) return admissible_bytes_ = INT64_MAX / 2;
  // Whatever min_free_gb says, others' writes to the volume should not be the first to fail.
  const uint64_t floor =
      std::max(config_.min_free_bytes, std::min((*space)->total_bytes / 20, 10 * kGiB));
  const auto room = static_cast<int64_t>((*space)->free_bytes - floor);
  admissible_bytes_ = settled + room;
  return room;
}

size_t Janitor::Admit(std::span<const uint64_t> totals, Deadline deadline) {
  const auto within = [&](int64_t bytes) {
    return totals.first(static_cast<size_t>(
        std::ranges::upper_bound(totals, static_cast<uint64_t>(std::max<int64_t>(bytes, 0))) -
        totals.begin()));
  };
  int64_t room = admissible_bytes_ - admitted_bytes_;
  if (within(room).size() < totals.size()) {
    const int64_t settled = settled_bytes_;
    room = MeasureRoom(Lane::kWrites, deadline);
    room -= admitted_bytes_ - settled;
  }
  if (within(room).size() < totals.size()) {
    // Emptying the tier is no use to a write that would not fit even then.
    totals = within(room + static_cast<int64_t>(index_.stored_bytes()));
    if (const int64_t lack = totals.empty() ? 0 : static_cast<int64_t>(totals.back()) - room;
        lack > 0)
      room += static_cast<int64_t>(EvictBytes(static_cast<uint64_t>(lack), deadline));
    totals = within(room);
  }
  if (!totals.empty()) admitted_bytes_ += static_cast<int64_t>(totals.back());
  return totals.size();
}

uint64_t Janitor::EvictBytes(uint64_t bytes, Deadline deadline) {
  const uint64_t stored = index_.stored_bytes();
  return EvictDownTo(stored - std::min(stored, bytes), deadline);
}

Result<> Janitor::Delete(std::span<const Sighting> blocks, Deadline deadline) {
  std::vector<uint8_t> deleted(blocks.size());
  Result<> outcome =
      gateway_.Run(Lane::kWrites, blocks.size(), deadline, [&, blocks](size_t i, Errand& errand) {
        std::string name;
        if (!errand.WithCaller([&] { name = NameOf(blocks[i].id); })) return Result<>();
        return errand.store().Delete(name, errand.deadline()).map([&] {
          errand.WithCaller([&] { deleted[i] = 1; });
        });
      });
  std::vector<Digest> gone;
  std::vector<Sighting> kept;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (deleted[i] != 0) {
      gone.push_back(blocks[i].id.digest);
    } else {
      kept.push_back(blocks[i]);
    }
  }
  index_.Drop(gone, Now(), Doubt::kGone);
  index_.Add(kept, Now(), false);
  return outcome;
}

}  // namespace kvtier

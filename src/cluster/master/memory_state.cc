#include <array>
#include <deque>
#include <mutex>

#include "base/random.h"
#include "cluster/master/directory.h"
#include "cluster/master/state.h"

namespace kvtier::cluster {
namespace {

class MemoryState final : public State {
 public:
  MemoryState(uint32_t index_shards, Clock clock)
      : clock_(std::move(clock)), directory_(index_shards) {}

  Result<std::vector<uint64_t>> Probe() override { return std::vector{epoch_}; }

  Result<Changes> Poll(Cursor since) override {
    const std::scoped_lock lock(table_mutex_);
    Changes changes{
        .cursor = {epoch_, revision_},
        .whole = since.epoch != epoch_ || since.revision < last_deletion_,
        .now_ms = static_cast<uint64_t>(clock_().time_since_epoch() / std::chrono::milliseconds(1)),
        .last_logged = last_logged_};
    for (auto row = rows_.upper_bound(changes.whole ? 0 : since.revision); row != rows_.end();
         ++row) {
      changes.rows.push_back(row->second);
    }
    return changes;
  }

  Result<bool> Swap(uint64_t /*epoch*/, const Row& row, std::string_view note) override {
    const std::scoped_lock lock(table_mutex_);
    const auto known = revisions_.find(row.key);
    if (row.revision != (known == revisions_.end() ? 0 : known->second)) return false;
    rows_.erase(row.revision);
    ++revision_;
    if (row.value.empty()) {
      revisions_.erase(row.key);
      notes_.erase(row.key);
      last_deletion_ = revision_;
      return true;
    }
    revisions_[row.key] = revision_;
    rows_[revision_] = {row.key, row.value, revision_};
    if (!note.empty()) notes_[row.key] = note;
    return true;
  }

  Result<std::map<std::string, std::string>> Notes() override {
    const std::scoped_lock lock(table_mutex_);
    return notes_;
  }

  bool Apply(Holder holder, std::span<const Holding> changes) override {
    directory_.Apply(holder, changes);
    return true;
  }
  Spots Find(std::span<const Digest> digests) override { return directory_.Find(digests); }
  Census Count() override { return directory_.Count(); }
  void Sweep(const Holders& dead, const std::stop_token& stop) override {
    directory_.Sweep(dead, stop);
  }

  std::vector<uint64_t> Hits(std::span<const Digest> digests, bool add,
                             std::chrono::milliseconds ttl) override {
    const TimePoint now = clock_();
    std::vector<uint64_t> counts;
    for (const Digest& digest : digests) {
      HitShard& shard = hits_[digest.high % hits_.size()];
      const std::scoped_lock lock(shard.mutex);
      const auto known = shard.counts.find(digest);
      const bool live = known != shard.counts.end() && known->second.ends > now;
      counts.push_back((live ? known->second.count : 0) + (add ? 1 : 0));
      if (add) shard.counts[digest] = {counts.back(), now + ttl};
    }
    return counts;
  }

  void SweepHits() override {
    const TimePoint now = clock_();
    for (HitShard& shard : hits_) {
      const std::scoped_lock lock(shard.mutex);
      std::erase_if(shard.counts, [&](const auto& entry) { return entry.second.ends <= now; });
    }
  }

  Result<Appended> Append(std::string_view entry) override {
    const std::scoped_lock lock(table_mutex_);
    log_.emplace_back(entry);
    log_bytes_ += entry.size();
    return Appended{{epoch_, ++last_logged_}, log_bytes_};
  }

  Result<LogPage> ReadLog(LogPlace seen, uint64_t enough_bytes) override {
    const std::scoped_lock lock(table_mutex_);
    const uint64_t dropped = last_logged_ - log_.size();
    const uint64_t after =
        std::clamp(seen.epoch == epoch_ ? seen.number : 0, dropped, last_logged_);
    LogPage page{{epoch_, after + 1}};
    for (uint64_t at = after - dropped, bytes = 0; at < log_.size() && bytes < enough_bytes; ++at)
      bytes += page.entries.emplace_back(log_[at]).size();
    return page;
  }

  Result<> DropLog(LogPlace through) override {
    const std::scoped_lock lock(table_mutex_);
    for (; !log_.empty() && last_logged_ - log_.size() < through.number; log_.pop_front())
      log_bytes_ -= log_.front().size();
    return {};
  }

 private:
  struct HitCount {
    uint64_t count = 0;
    TimePoint ends;
  };
  struct HitShard {
    std::mutex mutex;
    std::unordered_map<Digest, HitCount, Digest::Hash> counts;
  };

  const Clock clock_;
  const uint64_t epoch_ = RandomId();
  BlockDirectory directory_;
  std::array<HitShard, 64> hits_;

  std::mutex table_mutex_;
  uint64_t revision_ = 0;
  uint64_t last_deletion_ = 0;
  std::map<uint64_t, Row> rows_;  ///< By revision.
  std::unordered_map<std::string, uint64_t> revisions_;
  std::map<std::string, std::string> notes_;
  std::deque<std::string> log_;
  uint64_t last_logged_ = 0;
  uint64_t log_bytes_ = 0;
};

}  // namespace

std::unique_ptr<State> MakeMemoryState(uint32_t index_shards, Clock clock) {
  return std::make_unique<MemoryState>(index_shards, std::move(clock));
}

}  // namespace kvtier::cluster

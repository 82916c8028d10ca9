#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "kvtier/config.h"
#include "tier/shared/object_tier.h"

namespace kvtier {

class Pool;

/// How long a shared tier has to pass a probe, or to show its log.
inline constexpr auto kProbePatience = std::chrono::seconds(5);

/// Keeps a pool in step with the other hosts of one shared tier: it tells them what is removed and
/// cleared here, and does here what they have done. The tier is in use only while that works, and
/// is probed until it does again. Thread-safe.
class Liaison {
 public:
  /// Removals of the log that have yet to be applied, by scope id.
  struct Backlog {
    std::map<uint64_t, std::vector<Digest>> removed;  ///< Without their salt.
    std::set<uint64_t> unknown;                       ///< Nobody can say what these have lost.
  };

  Liaison(Pool& pool, ObjectTier& tier, const Config& config, bool probed);
  Liaison(const Liaison&) = delete;
  Liaison& operator=(const Liaison&) = delete;
  ~Liaison();

  /// Ends every wait for the tier, which is of no use afterwards.
  void Stop();

  /// Waits for its first attempt to catch up, if the tier had passed its probe.
  void AwaitStart();
  /// Catches up now, and posts this host's clears.
  Result<> Exchange(Deadline deadline);
  Result<> PostRemoval(ScopeStamp stamp, std::span<const Digest> digests, Deadline deadline);
  /// When every other host that is running will have read what has been posted.
  Result<TimePoint> HeardBy(Deadline deadline);

  /// The name under which a drive keeps its record of the removals that it has applied.
  [[nodiscard]] const std::string& memo() const { return memo_; }
  /// What a drive with that record must apply to be level with the pool, which it is joining.
  Result<Backlog> BacklogOf(const std::string& record, Deadline deadline);
  /// Writes the record to every open drive.
  void Record(Deadline deadline);

 private:
  void Run();
  Result<> Attend();
  /// Stays signed in, and catches up.
  Result<> Listen();
  /// These need `exchange_mutex_`.
  Result<std::vector<Notice>> CatchUp(Deadline deadline);
  Result<> ExchangeClears(std::vector<Notice>& notices, Deadline deadline);
  Result<> ApplyRemovals(std::span<const Notice> notices, Deadline deadline);
  Result<Backlog> ReadBacklog(std::span<const Notice> notices, const std::set<Notice>& seen,
                              Deadline deadline);
  void LoadSeen(Deadline deadline);
  void SaveSeen(Deadline deadline);
  [[nodiscard]] Result<> CheckUsable() const;

  Pool& pool_;
  ObjectTier& tier_;
  const std::chrono::nanoseconds poll_;
  const std::chrono::nanoseconds longest_rest_;
  const std::string memo_;
  TimePoint next_sign_in_;

  std::mutex exchange_mutex_;
  /// The removals in the log that have been done here.
  std::optional<std::set<Notice>> seen_;
  /// Whether the log has been listed in this run.
  bool listed_ = false;
  /// Whether a drive failed to record one of them, so that a restart must do them again.
  bool unrecorded_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool probed_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace kvtier

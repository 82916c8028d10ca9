#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "host/directory_set.h"
#include "host/open_local.h"
#include "pool/deadlines.h"
#include "tier/late_tier.h"

namespace kvtier {

/// Tries a skipped disk tier again and again, and brings it into the running pool when it works.
class Latecomer {
 public:
  struct Place {
    TierConfig config;
    std::shared_ptr<LateTier> tier;
    bool behind_memory = false;
  };

  /// The pool must outlive it, and has `directories` as its log, with the tier's drives absent.
  Latecomer(Place place, std::shared_ptr<const LocalOpener> opener, Pool& pool,
            DirectorySet& directories);
  Latecomer(const Latecomer&) = delete;
  Latecomer& operator=(const Latecomer&) = delete;
  ~Latecomer();

 private:
  void Run();
  /// Goes on from where the last attempt failed.
  Result<> Join();
  Result<> ClaimDrives();
  Result<> Fill();
  Result<> ReplaySharedLogs();
  Result<> ApplyNotes();
  Result<> Apply(const MissedRemovals& missed);
  void Raise(const Generations& generations);
  [[nodiscard]] Deadline Patience() const { return Deadlines(pool_.timeouts()).Flush(); }

  const Place place_;
  const std::shared_ptr<const LocalOpener> opener_;
  Pool& pool_;
  DirectorySet& directories_;
  std::vector<Drive> drives_;
  TierParts parts_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace kvtier

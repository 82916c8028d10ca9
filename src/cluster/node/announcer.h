#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cluster/node/context.h"
#include "tier/journal.h"

namespace kvtier::cluster {

/// Keeps a node in the master's registry, and its blocks in the directory. Thread-safe.
class Announcer {
 public:
  /// These are called on its thread.
  struct Hooks {
    /// Makes the node reachable, unless it is already.
    std::function<Result<Profile>()> open;
    /// `heartbeat` is set about once a second, when it may take longer.
    std::function<Load(bool heartbeat)> load;
    /// Applies the clears and removals that a receipt tells of: now, or else soon.
    std::function<Result<>(const Receipt&, bool now)> catch_up;
  };

  Announcer(const Context& context, Hooks hooks);
  Announcer(const Announcer&) = delete;
  Announcer& operator=(const Announcer&) = delete;
  ~Announcer();

  /// Waits for the first try, but past `patience` only while it applies what a master has told of.
  void Start(Deadline patience);
  /// Ends the reports. True if the master was answering them.
  bool Stop();
  void Leave() const;

  /// Waits for one whole try to tell the master all that has happened so far. kUnavailable if that
  /// failed.
  Result<> Flush(Deadline deadline);
  /// Tells the master again how these blocks stand.
  void Repeat(std::span<const Digest> digests);
  /// Says that there has been a put. Other changes wait a little, to share a report.
  void Hasten();

  /// Whether the master is worth asking.
  [[nodiscard]] bool reachable() const { return reachable_; }
  /// Whether copies may be sent now. A node that has been frozen may have missed removals, and a
  /// master that has just started may know of no other node.
  [[nodiscard]] bool steady() const;
  /// Says that it did not answer, so that other calls do not wait for it until it does.
  void Suspect();

  [[nodiscard]] PutPlacement placement() const {
    return context_.config.placement.value_or(placement_);
  }
  [[nodiscard]] PutAffinity affinity() const {
    return context_.config.affinity.value_or(affinity_);
  }
  [[nodiscard]] uint64_t nodes() const { return nodes_; }
  void FillStats(ClusterStats& stats);

 private:
  void Run();
  Result<> Attend();
  Result<Receipt> Report(const Load& load);
  Result<> Join(const Profile& profile, const Load& load);
  Result<> CatchUp(const Receipt& receipt);
  Result<Receipt> Resync();
  /// Moves the journal into `changed_blocks_`.
  void Collect();
  /// How the first of `changed_blocks_` stand now.
  std::vector<Holding> TakeChanges();
  [[nodiscard]] std::vector<Holding> HoldingsOf(std::span<const Digest> digests) const;
  void NoticeTiers();
  void Wake();

  const Context& context_;
  const Hooks hooks_;
  Journal journal_{[this] { Wake(); }};
  std::atomic<bool> reachable_ = false;
  std::atomic<PutPlacement> placement_ = PutPlacement::kMostAvailable;
  std::atomic<PutAffinity> affinity_ = PutAffinity::kLocal;
  std::atomic<uint64_t> nodes_ = 0;
  std::atomic<TimePoint> steady_from_{};
  std::atomic<TimePoint> steady_until_{};
  Counter resyncs_;

  // Its thread's own.
  std::chrono::milliseconds heartbeat_{1000};
  TimePoint next_heartbeat_;
  uint64_t sequence_ = 0;
  bool in_step_ = false;
  std::vector<Digest> changed_blocks_;
  std::vector<Holding> unanswered_;  // Report number `sequence_`, if its reply did not come.
  std::string tier_states_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool hastened_ = false;
  bool catching_up_ = false;
  std::atomic<bool> stopping_ = false;
  uint64_t flushes_asked_ = 0;
  uint64_t flushes_tried_ = 0;
  std::optional<std::string>
      problem_;  // Of the last try: empty if none, and unset before the first.
  std::jthread thread_;
};

}  // namespace kvtier::cluster

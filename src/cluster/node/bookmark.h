#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cluster/coordinator.h"

namespace kvtier::cluster {

/// How far a node has applied the master's log of removals, kept on its drives. Thread-safe, but
/// only one thread at a time may change it.
///
/// A log can be lost while some node is away. So each node also keeps, for every log that it has
/// read, the place of each scope's last removal, and repeats those in a new log as reminders. A
/// node that reads of a later removal than it applied can no longer learn the keys, and drops the
/// scope.
class Bookmark {
 public:
  Bookmark(RemovalLog& drives, Deadline deadline);

  /// Its digests are the places that it tells of.
  static bool IsReminder(const Removal& entry) { return entry.stamp.generation == kReminder; }

  /// All up to here have been applied.
  [[nodiscard]] LogPlace seen() const;
  [[nodiscard]] bool Behind(LogPlace last) const;
  /// Whether an entry beyond seen() has been.
  [[nodiscard]] bool Applied(LogPlace place) const;
  /// Whether a reminder tells of a removal that was not.
  [[nodiscard]] bool Missed(const Removal& reminder) const;
  /// The reminders that the log of this epoch lacks.
  [[nodiscard]] std::vector<Removal> RemindersFor(uint64_t epoch) const;

  /// For a removal that came from its maker, and so in any order.
  void NoteRemoval(LogPlace place, uint64_t scope_id);
  /// For a reminder that is in the log, and has been heeded.
  void NoteReminder(const Removal& reminder);
  /// For a page of the log, which reaches this far.
  void NotePage(const Backlog& page, LogPlace reached);

  /// Says that the drives lack something that is about to be noted. Nothing more is saved, so a
  /// restart applies it again.
  void Hold();
  /// Goes back to where it was held.
  void Rewind();
  void Save(Deadline deadline);

 private:
  static constexpr uint64_t kReminder = UINT64_MAX;

  struct Last {
    uint64_t number = 0;
    uint64_t told_in = 0;  ///< The epoch of the latest log that is known to have it.
  };
  struct State {
    LogPlace seen;
    std::map<std::pair<uint64_t, uint64_t>, Last> lasts;  ///< By scope id and epoch.
  };

  /// These need the mutex.
  void Raise(uint64_t scope_id, LogPlace place, uint64_t told_in);
  void Advance(LogPlace seen);

  RemovalLog& drives_;
  mutable std::mutex mutex_;
  State state_;
  std::optional<State> held_;
  std::map<LogPlace, uint64_t> applied_;  // Beyond `state_.seen`, with their scope ids.
  std::string saved_;
};

}  // namespace kvtier::cluster

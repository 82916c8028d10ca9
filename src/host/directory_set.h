#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/task_queue.h"
#include "host/directory.h"
#include "host/drive.h"
#include "host/missed_removals.h"
#include "pool/removal_log.h"

namespace kvtier {

/// The directories of one pool, open and absent, as the keeper of its generations.
class DirectorySet final : public RemovalLog {
 public:
  using Folders = std::vector<std::filesystem::path>;

  // These five are for opening the pool, in this order, and are not thread-safe.
  void AddOpen(Directory directory);
  /// A drive that could not be opened, and may hold blocks. False if its folder is known already.
  bool AddAbsent(const Drive& drive);
  /// A drive that the config names and does not use now.
  void AddIdle(const Drive& drive);
  /// Adds the notes for some open folders, from every drive that answers.
  Result<> ReadMissed(const Folders& folders, MissedRemovals& missed) const;
  /// Brings every open directory up to the highest generations that any has, or that it missed.
  Result<> Reconcile(const Generations& missed);

  // These four bring absent drives in, in this order.
  /// Keeps the directories that `lock` gives. They take notes until they are adopted. No note is
  /// written during the call, since it would take them for another store's.
  void Claim(const std::function<std::vector<Directory>()>& lock);
  /// The generations of claimed folders, and the notes that they keep for the open ones.
  Result<MissedRemovals> NewsFrom(const Folders& folders, Deadline deadline);
  /// Makes claimed folders open ones, once the notes that are on their way have been written.
  Result<> Adopt(const Folders& folders, Deadline deadline);
  /// ReadMissed(), for a pool that is running.
  Result<MissedRemovals> MissedBy(const Folders& folders, Deadline deadline);

  uint64_t Generation(uint64_t scope_id) override;
  uint64_t Raise(uint64_t scope_id) override;
  uint64_t RaiseTo(uint64_t scope_id, uint64_t generation) override;
  Generations AllGenerations() override;
  Result<> Save(uint64_t scope_id, Deadline deadline) override;
  Result<> CatchUp(Deadline deadline) override;
  Result<> NoteRemoved(ScopeStamp stamp, std::span<const Digest> digests,
                       Deadline deadline) override;
  Result<> Remember(const std::string& name, std::string text, Deadline deadline) override;
  Result<std::string> Recall(const std::string& name, Deadline deadline) override;

 private:
  struct Absent {
    Drive drive;
    std::optional<Directory> claimed{};
  };

  bool IsNew(const Drive& drive);
  /// Runs file I/O on a thread, so that a stalled drive cannot hold the caller past the deadline.
  Result<> RunUntil(Deadline deadline, std::function<Result<>()> step);
  Result<> SaveEverywhere();
  Result<> NoteForAbsent(const std::string& notes);
  Result<> NoteFor(const Absent& absent, const std::string& notes);

  // Once the pool runs, only the writer's thread uses `open_`.
  std::deque<Directory> open_;
  std::mutex absent_mutex_;
  std::list<Absent> absent_;
  std::vector<Drive> idle_;
  std::set<std::filesystem::path> names_;
  std::set<FileId> ids_;
  std::atomic<bool> any_open_ = false;
  bool takes_notes_ = false;
  std::mutex mutex_;
  Generations generations_;
  std::atomic<uint64_t> raises_ = 0;
  std::atomic<uint64_t> raises_saved_ = 0;
  std::atomic<size_t> waiting_ = 0;
  TaskQueue writer_{"kvtier-log", 1};
};

/// The text that each of the folders keeps under `name`. Empty unless they all agree.
std::string RecallFrom(const DirectorySet::Folders& folders, const std::string& name);

}  // namespace kvtier

#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/task_queue.h"
#include "host/directory.h"
#include "pool/removal_log.h"

namespace kvtier {

/// The directories of one pool, open and absent, as the keeper of its generations.
class DirectorySet final : public RemovalLog {
 public:
  // These three are for opening the pool, and are not thread-safe.
  void AddOpen(Directory directory) { open_.push_back(std::move(directory)); }
  /// A folder that may hold blocks, and that removals cannot reach now.
  void AddAbsent(std::filesystem::path folder) { absent_.push_back(std::move(folder)); }
  /// Brings every open directory up to the highest generations that any has, or that it missed.
  Result<> Reconcile(const Generations& missed);

  uint64_t Generation(uint64_t scope_id) override;
  uint64_t Raise(uint64_t scope_id) override;
  Result<> Save(uint64_t scope_id, Deadline deadline) override;
  Result<> NoteRemoved(ScopeStamp stamp, std::span<const Digest> digests,
                       Deadline deadline) override;

 private:
  /// Runs file I/O on a thread, so that a stalled drive cannot hold the caller past the deadline.
  Result<> RunUntil(Deadline deadline, std::function<Result<>()> step);
  Result<> SaveEverywhere();
  Result<> NoteForAbsent(const std::string& notes);

  std::deque<Directory> open_;
  std::vector<std::filesystem::path> absent_;
  std::mutex mutex_;
  Generations generations_;
  std::atomic<size_t> waiting_ = 0;
  TaskQueue writer_{"kvtier-log", 1};
};

}  // namespace kvtier

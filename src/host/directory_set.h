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
  // These four are for opening the pool, and are not thread-safe.
  void AddOpen(Directory directory) { open_.push_back(std::move(directory)); }
  /// A folder that could not be opened, and may hold blocks.
  void AddAbsent(std::filesystem::path folder) { absent_.push_back(std::move(folder)); }
  /// A folder that the config names and does not use now.
  void AddIdle(std::filesystem::path folder) { idle_.push_back(std::move(folder)); }
  /// Brings every open directory up to the highest generations that any has, or that it missed.
  Result<> Reconcile(const Generations& missed);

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
  /// Runs file I/O on a thread, so that a stalled drive cannot hold the caller past the deadline.
  Result<> RunUntil(Deadline deadline, std::function<Result<>()> step);
  Result<> SaveEverywhere();
  Result<> NoteForAbsent(const std::string& notes);
  Result<> NoteFor(const std::filesystem::path& absent, const std::string& notes);

  std::deque<Directory> open_;
  std::vector<std::filesystem::path> absent_;
  std::vector<std::filesystem::path> idle_;
  std::mutex mutex_;
  Generations generations_;
  std::atomic<uint64_t> raises_ = 0;
  std::atomic<uint64_t> raises_saved_ = 0;
  std::atomic<size_t> waiting_ = 0;
  TaskQueue writer_{"kvtier-log", 1};
};

}  // namespace kvtier

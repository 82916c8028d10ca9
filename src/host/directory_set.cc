#include "host/directory_set.h"

#include <algorithm>
#include <future>
#include <memory>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/filesystem.h"
#include "host/missed_removals.h"

namespace kvtier {
namespace {

constexpr size_t kMaxWaiting = 256;

}  // namespace

Result<> DirectorySet::Reconcile(const Generations& missed) {
  generations_ = missed;
  for (const Directory& directory : open_) Merge(generations_, directory.generations());
  return SaveEverywhere();
}

uint64_t DirectorySet::Generation(uint64_t scope_id) {
  const std::scoped_lock lock(mutex_);
  const auto found = generations_.find(scope_id);
  return found == generations_.end() ? 0 : found->second;
}

uint64_t DirectorySet::Raise(uint64_t scope_id) {
  const std::scoped_lock lock(mutex_);
  ++raises_;
  uint64_t& generation = generations_[scope_id];
  // The time makes it higher than any on a drive that is absent now.
  return std::exchange(generation, std::max(generation + 1, WallNanoseconds()));
}

uint64_t DirectorySet::RaiseTo(uint64_t scope_id, uint64_t generation) {
  const std::scoped_lock lock(mutex_);
  uint64_t& own = generations_[scope_id];
  if (own < generation) ++raises_;
  return std::exchange(own, std::max(own, generation));
}

Generations DirectorySet::AllGenerations() {
  const std::scoped_lock lock(mutex_);
  return generations_;
}

Result<> DirectorySet::Save(uint64_t scope_id, Deadline deadline) {
  if (open_.empty() && absent_.empty() && idle_.empty()) return {};
  return RunUntil(deadline, [this, scope_id] {
    const Result<> saved = SaveEverywhere();
    const Result<> noted = NoteForAbsent(ClearNote({scope_id, Generation(scope_id)}));
    return saved ? noted : saved;
  });
}

Result<> DirectorySet::CatchUp(Deadline deadline) {
  if (open_.empty() || raises_saved_ == raises_) return {};
  return RunUntil(deadline, [this] { return SaveEverywhere(); });
}

Result<> DirectorySet::NoteRemoved(ScopeStamp stamp, std::span<const Digest> digests,
                                   Deadline deadline) {
  if ((absent_.empty() && idle_.empty()) || digests.empty()) return {};
  return RunUntil(deadline,
                  [this, notes = RemoveNotes(stamp, digests)] { return NoteForAbsent(notes); });
}

Result<> DirectorySet::Remember(const std::string& name, std::string text, Deadline deadline) {
  return RunUntil(deadline, [this, name, text = std::move(text)]() -> Result<> {
    for (const Directory& directory : open_)
      KVTIER_TRY(ReplaceFileDurably(directory.folder() / name, text));
    return {};
  });
}

Result<std::string> DirectorySet::Recall(const std::string& name, Deadline deadline) {
  const auto texts = std::make_shared<std::set<std::string>>();
  KVTIER_TRY(RunUntil(deadline, [this, name, texts] {
    for (const Directory& directory : open_)
      texts->insert(ReadFileIfAny(directory.folder() / name).value_or(""));
    return Result<>();
  }));
  return texts->size() == 1 ? *texts->begin() : "";
}

Result<> DirectorySet::RunUntil(Deadline deadline, std::function<Result<>()> step) {
  const auto task = std::make_shared<std::packaged_task<Result<>()>>(std::move(step));
  std::future<Result<>> outcome = task->get_future();
  const auto run = [this, task] {
    (*task)();
    --waiting_;
  };
  if (++waiting_ > kMaxWaiting || !writer_.Post(run)) {
    --waiting_;
    return Fail(ErrorCode::kIo, "too many removals are waiting for a drive");
  }
  if (outcome.wait_until(deadline) == std::future_status::ready) return outcome.get();
  return Fail(ErrorCode::kTimeout, "a drive did not record the removal in time");
}

Result<> DirectorySet::SaveEverywhere() {
  std::unique_lock lock(mutex_);
  const Generations generations = generations_;
  const uint64_t raises = raises_;
  lock.unlock();
  Result<> outcome;
  for (Directory& directory : open_) {
    if (directory.generations() == generations) continue;
    if (auto saved = directory.Save(generations); !saved) outcome = saved;
  }
  if (outcome) raises_saved_ = raises;
  return outcome;
}

Result<> DirectorySet::NoteForAbsent(const std::string& notes) {
  Result<> outcome;
  for (const std::filesystem::path& idle : idle_) {
    if (!Directory::HoldsStore(idle)) continue;
    if (auto noted = AppendNotes(idle, idle, notes); !noted) outcome = noted;
  }
  for (const std::filesystem::path& absent : absent_) {
    if (auto noted = NoteFor(absent, notes); !noted) outcome = noted;
  }
  return outcome;
}

Result<> DirectorySet::NoteFor(const std::filesystem::path& absent, const std::string& notes) {
  // In the folder itself if it can be reached, since it may be opened without the others.
  if (Directory::HoldsStore(absent)) {
    const auto locked = Directory::Lock(absent);
    if (locked && AppendNotes(absent, absent, notes)) return {};
    // Its holder goes on serving the blocks, and a note would later take what it stores meanwhile.
    if (!locked && locked.error().code == ErrorCode::kUnavailable) {
      return Fail(ErrorCode::kIo, "{}, so its blocks cannot be removed from here",
                  locked.error().message);
    }
  }
  bool noted = false;
  for (const Directory& keeper : open_) {
    noted |= AppendNotes(keeper.folder(), absent, notes).has_value();
  }
  if (noted) return {};
  return Fail(ErrorCode::kIo, "{} cannot be reached, and no other drive can keep a note for it",
              absent.parent_path().native());
}

}  // namespace kvtier

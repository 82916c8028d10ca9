#include "host/directory_set.h"

#include <algorithm>
#include <future>
#include <memory>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/filesystem.h"

namespace kvtier {
namespace {

constexpr size_t kMaxWaiting = 256;

/// Notes are synced, which takes a busy drive longer than a glance.
constexpr auto kNotePatience = std::chrono::seconds(3);

/// Whether the folder took them. It fails with kUnavailable if another store has the folder.
Result<bool> NoteInPlace(const Drive& drive, const std::string& notes) {
  const std::filesystem::path folder = drive.folder();
  // What lies under a missing mount is not the drive.
  if (!Directory::HoldsStore(folder) || !CheckMounted(drive)) return false;
  return Directory::Lock(folder).map(
      [&](const Directory&) { return AppendNotes(folder, folder, notes).has_value(); });
}

/// A device's files may still be in the folder of a path that it had before.
Result<bool> WantsNotes(const Drive& idle) {
  std::error_code error;
  return Directory::HoldsStore(idle.folder()) ||
         (idle.raw() && exists(idle.state.parent_path(), error) && Prepare(idle));
}

/// A drive that is out cannot be expected to answer.
void ReadNotesIfAble(const Drive& keeper, const std::filesystem::path& folder,
                     MissedRemovals& missed) {
  auto more = AskDrive(keeper, Now() + kGlancePatience, [folder](const Drive& drive) {
    MissedRemovals found;
    return ReadNotes(drive.folder(), folder, found).map([&] { return std::move(found); });
  });
  if (!more) return;
  Merge(missed.cleared, more->cleared);
  std::ranges::move(more->removed, std::back_inserter(missed.removed));
  std::ranges::move(more->files, std::back_inserter(missed.files));
}

}  // namespace

std::string RecallFrom(const DirectorySet::Folders& folders, const std::string& name) {
  std::set<std::string> texts;
  for (const std::filesystem::path& folder : folders)
    texts.insert(ReadFileIfAny(folder / name).value_or(""));
  return texts.size() == 1 ? *texts.begin() : "";
}

void DirectorySet::AddOpen(Directory directory) {
  names_.insert(directory.folder());
  if (const Result<FileId> id = IdOf(directory.folder())) ids_.insert(*id);
  open_.push_back(std::move(directory));
  any_open_ = true;
}

bool DirectorySet::IsNew(const Drive& drive) {
  if (!names_.insert(drive.folder()).second) return false;
  const Result<FileId> id =
      AskDrive(drive, Now() + kGlancePatience, [](const Drive& its) { return IdOf(its.folder()); });
  return !id || ids_.insert(*id).second;
}

bool DirectorySet::AddAbsent(const Drive& drive) {
  if (!IsNew(drive)) return false;
  absent_.push_back({drive});
  return takes_notes_ = true;
}

void DirectorySet::AddIdle(const Drive& drive) {
  if (!IsNew(drive)) return;
  idle_.push_back(drive);
  takes_notes_ = true;
}

Result<> DirectorySet::ReadMissed(const Folders& folders, MissedRemovals& missed) const {
  for (const std::filesystem::path& folder : folders) {
    for (const Directory& keeper : open_) KVTIER_TRY(ReadNotes(keeper.folder(), folder, missed));
    for (const Absent& keeper : absent_) ReadNotesIfAble(keeper.drive, folder, missed);
    for (const Drive& keeper : idle_) ReadNotesIfAble(keeper, folder, missed);
  }
  return {};
}

void DirectorySet::Claim(const std::function<std::vector<Directory>()>& lock) {
  const std::scoped_lock no_notes(absent_mutex_);
  for (Directory& directory : lock()) {
    const auto folder_of = [](const Absent& absent) { return absent.drive.folder(); };
    const auto absent = std::ranges::find(absent_, directory.folder(), folder_of);
    absent->claimed.emplace(std::move(directory));
  }
}

Result<MissedRemovals> DirectorySet::NewsFrom(const Folders& folders, Deadline deadline) {
  const auto news = std::make_shared<MissedRemovals>();
  const auto read = [this, folders, news]() -> Result<> {
    const std::scoped_lock lock(absent_mutex_);
    for (const auto& [drive, claimed] : absent_) {
      if (!claimed || std::ranges::count(folders, claimed->folder()) == 0) continue;
      Merge(news->cleared, claimed->generations());
      for (const Directory& open : open_)
        KVTIER_TRY(ReadNotes(claimed->folder(), open.folder(), *news));
    }
    return {};
  };
  KVTIER_TRY(RunUntil(deadline, read));
  return std::move(*news);
}

Result<> DirectorySet::Adopt(const Folders& folders, Deadline deadline) {
  return RunUntil(deadline, [this, folders] {
    const std::scoped_lock lock(absent_mutex_);
    absent_.remove_if([&](Absent& absent) {
      if (!absent.claimed || std::ranges::count(folders, absent.drive.folder()) == 0) return false;
      AddOpen(*std::move(absent.claimed));
      return true;
    });
    return SaveEverywhere();
  });
}

Result<MissedRemovals> DirectorySet::MissedBy(const Folders& folders, Deadline deadline) {
  const auto missed = std::make_shared<MissedRemovals>();
  KVTIER_TRY(RunUntil(deadline, [this, folders, missed] {
    const std::scoped_lock lock(absent_mutex_);
    return ReadMissed(folders, *missed);
  }));
  return std::move(*missed);
}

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
  if (!any_open_ && !takes_notes_) return {};
  return RunUntil(deadline, [this, scope_id] {
    const Result<> saved = SaveEverywhere();
    const Result<> noted = NoteForAbsent(ClearNote({scope_id, Generation(scope_id)}));
    return saved ? noted : saved;
  });
}

Result<> DirectorySet::CatchUp(Deadline deadline) {
  if (!any_open_ || raises_saved_ == raises_) return {};
  return RunUntil(deadline, [this] { return SaveEverywhere(); });
}

Result<> DirectorySet::NoteRemoved(ScopeStamp stamp, std::span<const Digest> digests,
                                   Deadline deadline) {
  if (!takes_notes_ || digests.empty()) return {};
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
  const auto text = std::make_shared<std::string>();
  KVTIER_TRY(RunUntil(deadline, [this, name, text] {
    Folders folders;
    std::ranges::transform(open_, std::back_inserter(folders), &Directory::folder);
    *text = RecallFrom(folders, name);
    return Result<>();
  }));
  return *text;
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
  for (const Drive& idle : idle_) {
    const Result<> noted =
        AskDrive(idle, Now() + kNotePatience, &WantsNotes).and_then([&](bool wants) {
          return wants ? AppendNotes(idle.folder(), idle.folder(), notes) : Result<>();
        });
    if (!noted) outcome = noted;
  }
  const std::scoped_lock lock(absent_mutex_);
  for (const Absent& absent : absent_) {
    if (auto noted = NoteFor(absent, notes); !noted) outcome = noted;
  }
  return outcome;
}

Result<> DirectorySet::NoteFor(const Absent& absent, const std::string& notes) {
  // In the folder itself if it can be reached, since it may be opened without the others.
  const std::filesystem::path folder = absent.drive.folder();
  const Result<bool> in_place =
      absent.claimed ? AppendNotes(folder, folder, notes).has_value()
                     : AskDrive(absent.drive, Now() + kNotePatience,
                                [notes](const Drive& drive) { return NoteInPlace(drive, notes); });
  if (in_place.value_or(false)) return {};
  // Its holder goes on serving the blocks, and a note would later take what it stores meanwhile.
  if (!in_place && in_place.error().code == ErrorCode::kUnavailable) {
    return Fail(ErrorCode::kIo, "{}, so its blocks cannot be removed from here",
                in_place.error().message);
  }
  bool noted = false;
  for (const Directory& keeper : open_) {
    noted |= AppendNotes(keeper.folder(), folder, notes).has_value();
  }
  if (noted) return {};
  return Fail(ErrorCode::kIo, "{} cannot be reached, and no other drive can keep a note for it",
              absent.drive.path.native());
}

}  // namespace kvtier

#include "host/renames.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/filesystem.h"
#include "base/log.h"
#include "host/raw_drive.h"

namespace kvtier {
namespace {

/// The subfolder in which files wait until those that they replace have left.
constexpr std::string_view kArriving = "arriving";

Result<std::vector<std::string>> NamesIn(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return FailErrno("list", folder.native(), error.value());
  return names;
}

bool IsNotesFile(std::string_view name) { return name.starts_with("missed"); }

/// Whether a file speaks of one drive's blocks. The rest belong to the folder, or are merged.
bool GoesWithDrive(std::string_view name) {
  return name != "lock" && name != kArriving && !name.starts_with(kSocketName) &&
         !name.starts_with("generations") && !IsNotesFile(name);
}

Result<> MoveDriveFiles(const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto names = NamesIn(from);
  KVTIER_TRY(names);
  for (const std::string& name : *names) {
    if (GoesWithDrive(name) && rename((from / name).c_str(), (to / name).c_str()) != 0)
      return FailErrno("move", (from / name).native());
  }
  KVTIER_TRY(SyncDirectory(from));
  return SyncDirectory(to);
}

/// Clears and notes are copied first, so that the manifest is never without them. The directory
/// keeps its own, since either path may have been the absent one.
Result<> TakeFiles(const std::filesystem::path& from, Directory& directory) {
  const auto read = Directory::ReadGenerations(from);
  KVTIER_TRY(read);
  Generations generations = directory.generations();
  Merge(generations, read->value_or(Generations()));
  KVTIER_TRY(directory.Save(generations));
  const auto names = NamesIn(from);
  KVTIER_TRY(names);
  for (const std::string& name : *names) {
    if (!IsNotesFile(name)) continue;
    KVTIER_TRY(ReadFile(from / name).and_then([&](const std::string& notes) {
      return WriteFileDurably(directory.folder() / name, notes, O_APPEND | O_NOFOLLOW);
    }));
  }
  KVTIER_TRY(MakePrivateDirectory(directory.folder() / kArriving));
  return MoveDriveFiles(from, directory.folder() / kArriving);
}

/// What is left in the folder is of a drive that is absent. No later removal would be noted for it,
/// so its files cannot be kept.
Result<> InstallFiles(const std::filesystem::path& folder) {
  const auto names = NamesIn(folder);
  KVTIER_TRY(names);
  for (const std::string& name : *names) {
    if (GoesWithDrive(name) && unlink((folder / name).c_str()) != 0)
      return FailErrno("delete", (folder / name).native());
  }
  KVTIER_TRY(SyncDirectory(folder));
  return MoveDriveFiles(folder / kArriving, folder);
}

struct FileMove {
  std::filesystem::path from;
  OpenedDrive* to;
  std::optional<Directory> lock{};
  Result<> outcome{};
};

}  // namespace

std::optional<std::filesystem::path> FindFilesOf(const Drive& drive, Label& label) {
  if (label.mark() == 0) return std::nullopt;
  const std::filesystem::path state_dir = drive.state.parent_path();
  for (const std::string& name : NamesIn(state_dir).value_or(std::vector<std::string>())) {
    std::filesystem::path folder = Directory::FolderFor(state_dir / name);
    struct stat node{};
    if (lstat(folder.c_str(), &node) != 0 || node.st_uid != geteuid()) continue;
    if (CurrencyOf(label, folder).any()) return folder;
  }
  return std::nullopt;
}

void FetchFiles(std::span<const Drive> drives, std::span<OpenedDrive> opened) {
  std::error_code error;
  const auto tidy = [&] {
    for (const OpenedDrive& each : opened) remove_all(each.directory.folder() / kArriving, error);
  };
  tidy();
  std::vector<FileMove> moves;
  for (size_t i = 0; i < drives.size(); ++i) {
    const auto from = FindFilesOf(drives[i], *opened[i].label);
    if (!from) continue;
    const auto is_source = [&](const OpenedDrive& each) {
      return equivalent(*from, each.directory.folder(), error);
    };
    if (is_source(opened[i])) continue;
    FileMove& move = moves.emplace_back(FileMove{*from, &opened[i]});
    if (std::ranges::any_of(opened, is_source)) continue;
    move.outcome =
        Directory::Lock(*from).map([&](Directory lock) { move.lock.emplace(std::move(lock)); });
  }
  for (FileMove& move : moves) {
    if (move.outcome) move.outcome = TakeFiles(move.from, move.to->directory);
  }
  for (FileMove& move : moves) {
    if (move.outcome) move.outcome = InstallFiles(move.to->directory.folder());
    if (move.outcome) continue;
    Warn("{} cannot have the files of its former path: {}", move.to->path.native(),
         move.outcome.error().message);
  }
  tidy();
}

}  // namespace kvtier

#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "host/open_local.h"

// A device's folder goes by its path, and a boot may give it another path. Its files then follow.

namespace kvtier {

/// The folder in the drive's state_dir that has its current files. It changes no file.
std::optional<std::filesystem::path> FindFilesOf(const Drive& drive, Label& label);

/// Gives each of these drives, whose own folders lack their files, those that it had under another
/// path. They may have exchanged paths. A drive is left to start empty if that fails, or is cut
/// short by a crash.
void FetchFiles(std::span<const Drive> drives, std::span<OpenedDrive> opened);

}  // namespace kvtier

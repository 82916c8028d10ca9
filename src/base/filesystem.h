#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "kvtier/status.h"

namespace kvtier {

/// Whether `path`, or its nearest existing ancestor, is on a filesystem that other hosts share.
/// A mount that does not answer within a second is taken to be one.
bool IsOnNetworkFilesystem(const std::filesystem::path& path);

/// Creates `path` and its missing ancestors with mode 0700. Fails if another user owns `path`.
Result<> MakePrivateDirectory(const std::filesystem::path& path);

Result<std::string> ReadFile(const std::filesystem::path& path);
/// The same, but a file that does not exist reads as empty.
Result<std::string> ReadFileIfAny(const std::filesystem::path& path);

/// Writes and syncs a 0600 file. `flags` is O_TRUNC or O_APPEND.
Result<> WriteFileDurably(const std::filesystem::path& path, std::string_view contents, int flags);

/// Replaces `path` with a 0600 file, so that a crash leaves either the old contents or the new.
Result<> ReplaceFileDurably(const std::filesystem::path& path, std::string_view contents);

/// Makes the creation and removal of a directory's entries durable.
Result<> SyncDirectory(const std::filesystem::path& path);

}  // namespace kvtier

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/mounts.h"
#include "object/directory/root.h"

namespace kvtier {

/// A folder as its NFS server knows it.
struct Export {
  std::string address;
  std::filesystem::path path;
};

/// Empty if it is not on NFS.
std::optional<Export> ExportOf(const Mount& mount);
std::optional<Export> ExportOf(const Root& root);

/// What is left of `path` below `ancestor`, if it is there. Like ONTAP, it ignores case.
std::optional<std::filesystem::path> Below(const std::filesystem::path& ancestor,
                                           const std::filesystem::path& path);

}  // namespace kvtier

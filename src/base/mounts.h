#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "kvtier/status.h"

namespace kvtier {

/// A line of /proc/self/mountinfo.
struct Mount {
  uint64_t id = 0;
  uint64_t parent_id = 0;
  std::filesystem::path root{};  ///< The folder of the filesystem that shows at `point`.
  std::filesystem::path point{};
  std::string type{};
  std::string source{};   ///< Such as "server:/export".
  std::string options{};  ///< The filesystem's own, as the kernel negotiated them.

  /// What follows "name=" among the options; "" for a flag.
  [[nodiscard]] std::optional<std::string_view> Option(std::string_view name) const;
  [[nodiscard]] bool IsNfs() const { return type == "nfs" || type == "nfs4"; }
  [[nodiscard]] bool IsNetwork() const;
};

std::vector<Mount> ParseMounts(std::string_view mountinfo);

/// This process's mounts. It touches none of them, and so cannot hang.
Result<std::vector<Mount>> ReadMounts();

/// The mount that an open file is on, then the one that that is mounted on, and so on.
/// Empty if it has been detached.
Result<std::vector<Mount>> MountsUnder(const Descriptor& file);

struct NearestFolder {
  Descriptor folder;              ///< Opened with O_PATH.
  std::filesystem::path missing;  ///< The rest of the path.
};

/// Opens `path` or its nearest existing ancestor. It may hang on a dead mount.
Result<NearestFolder> OpenNearestFolder(const std::filesystem::path& path);

}  // namespace kvtier

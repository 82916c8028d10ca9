#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "admin/admin.h"
#include "host/server/commands.h"
#include "kvtier/config.h"

namespace kvtier::admin {

Result<Config> LoadChosenConfig(const Options& options);

struct OwnerAnswer : CommandOutcome {
  /// Such as "process 12 at /mnt/kv/kvtier-store/socket".
  std::string owner;
  Stats stats;  ///< All that answers kStats.
};

/// Nothing if no owner listens. It starts none, and makes no file. The command's own failure is in
/// the report.
Result<std::optional<OwnerAnswer>> AskOwner(const Config& config, wire::Command command);

}  // namespace kvtier::admin

#pragma once

#include <span>
#include <string>
#include <vector>

#include "admin/owner_line.h"

namespace kvtier::admin {

struct Census {
  /// By tenant, and then the largest first.
  std::vector<wire::NamespaceUse> namespaces;
  std::vector<std::string> tiers;
  /// Why a tier may hold more than this shows.
  std::vector<std::string> gaps;
  uint64_t owner_pid = 0;
};

Census CensusFrom(CommandOutcome&& outcome, const Config& config);
/// From the drives and shared tiers of a store that is not running.
Census CensusOfStopped(const Config& config);

/// The one namespace that has this id or, with `or_name`, this name.
Result<const wire::NamespaceUse*> Choose(const Census& census, const std::string& text,
                                         bool or_name);

}  // namespace kvtier::admin

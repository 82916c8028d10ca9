#pragma once

#include <memory>
#include <span>
#include <vector>

#include "host/protocol/messages.h"
#include "pool/pool.h"

// What an owner does for the `kvtier` command.

namespace kvtier {

struct CommandOutcome {
  wire::Report report;
  std::vector<wire::NamespaceUse> namespaces;
};

/// Fills in all of the report but the owner's config.
CommandOutcome CarryOut(const wire::Command& command, const std::shared_ptr<Pool>& pool,
                        const std::atomic<bool>& stop = false);

/// Takes the names from a record's header, if that is intact and of this namespace.
void NameFrom(std::span<const std::byte> header, wire::NamespaceUse& use);

/// The header of an object, or nothing.
RecordHeader FetchHeader(ObjectTier& tier, BlockId block, Deadline deadline);

}  // namespace kvtier

#pragma once

#include <memory>
#include <span>

#include "tier/shared/gateway.h"
#include "tier/shared/object_index.h"
#include "tier/tier.h"

// How blocks are written as objects.

namespace kvtier {

/// Takes ops to kStored, kExists, kTimeout or kFailed, and tells the index. One that is kStored
/// has its header. `token` is held for as long as any of the writes may still land. Returns the
/// bytes of the objects that it stored.
uint64_t PublishBlocks(Gateway& gateway, ObjectIndex& index, std::span<WriteOp* const> ops,
                       bool compress, Deadline deadline, const std::shared_ptr<const void>& token);

}  // namespace kvtier

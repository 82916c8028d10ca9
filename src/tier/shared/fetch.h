#pragma once

#include <functional>
#include <span>

#include "tier/shared/gateway.h"
#include "tier/shared/object_index.h"
#include "tier/tier.h"

// How blocks are read from objects.

namespace kvtier {

/// A read of a block whose size and write are not known beforehand.
struct FetchOp : ReadOp {
  BlockId id;
  /// How much of the payload to ask for along with the header.
  uint64_t eager_bytes = 0;
};

/// Called, on any thread, when a block's header has passed its checks, and `block`, `header` and
/// the lease's size, write and parent have been filled in. It says where the bytes go, and returns
/// whether to read them. A block that it declines is left as kMiss.
using Opened = std::function<bool(FetchOp&)>;

/// Sets each op's status, and tells the index what it saw. Unless `block` has a scope, any intact
/// header passes.
void FetchBlocks(Gateway& gateway, ObjectIndex& index, std::span<FetchOp* const> ops,
                 Deadline deadline, const Opened& opened);

}  // namespace kvtier

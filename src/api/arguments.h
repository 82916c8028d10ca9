#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kvtier/store.h"

// The checks of a call's arguments. Everything below the public API trusts them.

namespace kvtier {

Result<> CheckKeys(Keys keys);
Result<> CheckGet(Keys keys, const BufferList& buffers);
Result<> CheckPut(Keys keys, const BufferList& buffers, const Lineage& lineage);
Result<> CheckReserve(Keys keys, std::span<const uint64_t> sizes, const Lineage& lineage);

/// Returns the buffers with each block's ranges in order, or nothing if they are in order already.
Result<std::optional<BufferList>> CheckRanges(Keys keys, const BufferList& buffers,
                                              size_t write_ids);

}  // namespace kvtier

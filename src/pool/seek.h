#pragma once

#include <span>

#include "pool/stack.h"

namespace kvtier {

/// The length of the leading run of a chain that is stored, counting what peers have, and what
/// other hosts have put in shared tiers. For the latter it takes one round trip if they have put
/// none of it, and up to three for 16,384 blocks. For that it asks about only some blocks of a long
/// run, and about all that were lately missing, and takes the rest on trust.
size_t SeekRun(const Stack& stack, ScopeStamp stamp, std::span<const Digest> chain,
               Deadline deadline);

}  // namespace kvtier

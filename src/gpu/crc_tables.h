#pragma once

#include <cstdint>

#include "gpu/kernel.h"

namespace kvtier {

/// The constants that the kernel needs, in host memory.
const kernel::Tables& CrcTables();

/// The term of a chunk's CRC that depends only on its length: the CRC of as many zeros.
uint64_t LengthTerm(uint64_t chunk_bytes);

}  // namespace kvtier

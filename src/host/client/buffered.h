#pragma once

#include <span>

#include "host/client/link.h"
#include "pool/backend.h"

// Gets and puts that the owner carries out, through a buffer that it shares with one line. They
// cost a second copy, and serve whatever this process may not or cannot reach itself.

namespace kvtier {

/// Sets the status, and any write id, of each block whose index is in `which`.
void GetBuffered(Link& link, Keys keys, Buffers buffers, std::span<const size_t> which,
                 ReadMode mode, std::span<uint64_t> write_ids, std::span<Status> statuses,
                 Deadline deadline);

/// Sets the statuses of blocks [first, first + count).
void PutBuffered(Link& link, Keys keys, Buffers buffers, size_t first, size_t count,
                 const Lineage& lineage, std::span<Status> statuses, Deadline deadline);

}  // namespace kvtier

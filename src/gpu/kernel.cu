#include "gpu/kernel.h"

namespace kvtier::kernel {

/// Each warp takes segments in turn. Any number of blocks of kBlockThreads will do.
extern "C" __attribute__((global, launch_bounds(kBlockThreads))) void kvtier_copy(Arguments job) {
  __attribute__((shared, aligned(128))) Multipliers by;
  const U32 thread = __nvvm_read_ptx_sreg_tid_x();
  static_assert(kBlockThreads == 16 * 16);
  const Multipliers& original = job.tables->multipliers;
  by.word.rows[thread / 16][thread % 16] = original.word.rows[thread / 16][thread % 16];
  by.stride.rows[thread / 16][thread % 16] = original.stride.rows[thread / 16][thread % 16];
  __syncthreads();

  constexpr U32 kWarps = kBlockThreads / kLanes;
  const U32 blocks = __nvvm_read_ptx_sreg_nctaid_x();
  const U32 first = __nvvm_read_ptx_sreg_ctaid_x() * kWarps + thread / kLanes;
  for (U32 index = first; index < job.count; index += blocks * kWarps) {
    const Segment segment = job.segments[index];
    U64 term = CopyLane(*job.tables, by, segment, thread % kLanes);
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      const U32 low = __nvvm_shfl_sync_bfly_i32(~0U, term, distance, kLanes - 1);
      const U32 high = __nvvm_shfl_sync_bfly_i32(~0U, term >> 32, distance, kLanes - 1);
      term ^= U64{high} << 32 | low;
    }
    if (thread % kLanes == 0) job.terms[index] = term;
  }
}

}  // namespace kvtier::kernel

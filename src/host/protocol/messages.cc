#include "host/protocol/messages.h"

#include <algorithm>

namespace kvtier::wire {

Place PlaceOf(const Lease& lease) {
  const Location& location = lease.location;
  const std::span<const Extent> extents = location.extents.all();
  return {.size = lease.size,
          .write_id = lease.write_id,
          .header_at = location.header_at,
          .sequence = location.sequence,
          .header_bytes = location.header_bytes,
          .volume = location.volume,
          .seen = location.seen,
          .first = extents.front(),
          .rest = {extents.begin() + 1, extents.end()}};
}

void FillIn(Lease& lease, const Place& place) {
  lease.size = place.size;
  lease.write_id = place.write_id;
  lease.location = {.extents = Extents(place.first),
                    .header_at = place.header_at,
                    .header_bytes = place.header_bytes,
                    .volume = place.volume,
                    .seen = place.seen,
                    .sequence = place.sequence};
  for (const Extent& extent : place.rest) lease.location.extents.Add(extent);
}

uint64_t BudgetFor(Deadline deadline) {
  const int64_t left = std::max<int64_t>(std::chrono::nanoseconds(deadline - Now()).count(), 0);
  return static_cast<uint64_t>(left - left / 10);
}

Deadline DeadlineIn(uint64_t budget_ns) {
  constexpr std::chrono::nanoseconds kLongest = std::chrono::hours(24);
  return Now() + std::chrono::nanoseconds(std::min<uint64_t>(budget_ns, kLongest.count()));
}

}  // namespace kvtier::wire

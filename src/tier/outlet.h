#pragma once

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "block/identity.h"

namespace kvtier {

/// A block that is to be copied from one tier to another.
struct Departure {
  Digest digest;
  ScopeStamp stamp;
  uint64_t size = 0;      ///< From a shared tier, a guess.
  uint64_t sequence = 0;  ///< From a Tier. The key may leave, come back and depart again meanwhile.
};

/// Where a tier's blocks go in place of being evicted. Thread-safe.
class Outlet {
 public:
  Outlet() = default;
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  virtual ~Outlet() = default;

  /// False while no tier below could take them. It takes no lock.
  [[nodiscard]] virtual bool open() const = 0;
  /// Says that Tier::TakeDepartures() has some to give.
  virtual void Wake() = 0;
  /// Copies blocks down now, as far as it can. They come tail first.
  virtual void Carry(std::span<const Departure> blocks, Deadline deadline) = 0;
};

}  // namespace kvtier

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "pool/level.h"
#include "tier/outlet.h"

namespace kvtier {

/// Verified copies of some blocks in private memory, so that no tier's space is pinned while a
/// slower one takes them. Not thread-safe.
class Cargo {
 public:
  Cargo(std::span<const Departure> blocks, Staging& staging);

  /// Reads the blocks that the level has, and that are not loaded yet. It counts as no use of them.
  void LoadFrom(const Level& level, Deadline deadline);
  /// The same with no copy, for blocks that are leaving a memory tier, whose room is taken anyway.
  void PinIn(Tier& memory);
  /// An op for each block that is loaded, in order.
  std::vector<WriteOp*> Ops();

 private:
  struct Parcel {
    Departure block;
    std::unique_ptr<Staging::Buffer> memory;
    std::vector<Piece> pieces{};
    Lease pin{};
    WriteOp op{};
  };

  /// Gives a read whose lease is filled in somewhere to go.
  void Aim(Parcel& parcel, ReadOp& read);
  static void Seal(Parcel& parcel, const Lease& source, std::span<const std::byte> header);
  void Load(Tier& tier, std::span<Parcel* const> parcels, Deadline deadline);
  void Load(ObjectTier& tier, std::span<Parcel* const> parcels, Deadline deadline);

  Staging& staging_;
  std::vector<Parcel> parcels_;
  std::optional<Leases> pins_;
};

}  // namespace kvtier

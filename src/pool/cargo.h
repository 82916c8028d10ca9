#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "pool/level.h"
#include "tier/outlet.h"

namespace kvtier {

/// Verified copies of some blocks in private memory, so that no tier's space is pinned while a
/// slower one takes them. Not thread-safe.
class Cargo {
 public:
  explicit Cargo(std::span<const Departure> blocks);

  /// Reads the blocks that the level has, and that are not loaded yet. It counts as no use of them.
  void LoadFrom(const Level& level, Deadline deadline);
  /// An op for each block that is loaded, in order.
  std::vector<WriteOp*> Ops();

 private:
  struct Parcel {
    Departure block;
    std::unique_ptr<std::byte[]> memory;
    Piece piece{};
    WriteOp op{};
  };

  /// Gives a read whose lease is filled in somewhere to go.
  static void Aim(Parcel& parcel, ReadOp& read);
  static void Seal(Parcel& parcel, const ReadOp& read, std::span<const std::byte> header);
  static void Load(Tier& tier, std::span<Parcel* const> parcels, Deadline deadline);
  static void Load(ObjectTier& tier, std::span<Parcel* const> parcels, Deadline deadline);

  std::vector<Parcel> parcels_;
};

}  // namespace kvtier

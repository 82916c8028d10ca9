#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "block/identity.h"
#include "kvtier/stats.h"
#include "policy/eviction_policy.h"

namespace kvtier {

/// Caches of several sizes that hold no bytes, and that all see the same calls. Not thread-safe.
class Miniatures {
 public:
  static constexpr std::array<uint64_t, 4> kPercents = {50, 100, 200, 400};
  static constexpr size_t kPresent = 1;  ///< The index of 100%.
  using Hits = std::array<uint64_t, kPercents.size()>;

  struct Block {
    Digest digest;
    uint64_t size = 0;
    uint64_t scope_id = 0;
    Digest parent{};  ///< In a put.
  };

  /// `bytes` is what the one at 100% holds.
  Miniatures(Eviction policy, uint64_t bytes);

  /// Gives the run that each finds. The real cache had the first `stored` blocks, so each
  /// takes those that it lacks, as it would have from an engine that recomputed them.
  /// With `has_peers`, those may have come from another node, which a larger cache would ask too.
  Hits Lookup(std::span<const Block> chain, size_t stored, bool has_peers);
  void Put(const Block& block);
  void Remove(Digest digest);
  void RemoveIf(const std::function<bool(const Block&)>& match);
  /// It takes effect as blocks come.
  void Resize(uint64_t bytes) { bytes_ = bytes; }

  /// Those that any of them holds.
  [[nodiscard]] size_t blocks() const { return slots_.size(); }

 private:
  struct Entry {
    Block block;
    uint8_t holders = 0;  // A bit for each cache.
  };
  struct Cache {
    std::unique_ptr<EvictionPolicy> policy;
    uint64_t used_bytes = 0;
  };

  [[nodiscard]] Slot Find(Digest digest) const;
  [[nodiscard]] bool Holds(size_t cache, Slot slot) const {
    return (entries_[slot].holders >> cache & 1) != 0;
  }
  /// Returns the block's slot, or kNoSlot if no cache has room.
  Slot Admit(const Block& block, Slot slot, Slot parent);
  bool MakeRoom(size_t cache, uint64_t size, Slot growing);
  void Drop(size_t cache, Slot slot);
  void DropEverywhere(Slot slot);

  uint64_t bytes_;
  std::array<Cache, kPercents.size()> caches_;
  std::unordered_map<Digest, Slot, Digest::Hash> slots_;
  std::vector<Entry> entries_ = std::vector<Entry>(1);  // By slot. Nothing holds kNoSlot.
  std::vector<Slot> free_;
};

}  // namespace kvtier

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "kvtier/config.h"

namespace kvtier {

/// A block's place in one tier's table. Slots are small, and are reused.
using Slot = uint32_t;
inline constexpr Slot kNoSlot = 0;

/// What a policy is told of a block that arrives.
struct Newcomer {
  uint64_t id = 0;  ///< A well-mixed hash of its identity.
  /// 0 for a stand-in, which only holds the place of a parent that the tier lacks.
  uint64_t size = 0;
  bool found = false;  ///< It was stored some time ago, by an earlier run or another host.
};

/// Chooses which block a tier gives up. Pure logic, and not thread-safe: the tier's lock guards it.
/// Every method ignores slots that have not been inserted.
class EvictionPolicy {
 public:
  using Pinned = std::function<bool(Slot)>;

  EvictionPolicy() = default;
  EvictionPolicy(const EvictionPolicy&) = delete;
  EvictionPolicy& operator=(const EvictionPolicy&) = delete;
  virtual ~EvictionPolicy() = default;

  /// `parent` is the block before this one in its chain, if this tier has it.
  virtual void Insert(Slot slot, Slot parent, const Newcomer& block) = 0;
  /// Changes a block's parent, which must not be one of its descendants.
  virtual void SetParent(Slot slot, Slot parent) = 0;
  /// Records a use of each block, in order.
  virtual void Use(std::span<const Slot> slots) = 0;
  /// The block to evict next, or kNoSlot. It is not pinned, and is not `growing`, the block that a
  /// chain is about to be extended from. The caller calls NoteEviction(), then Erase() or Hollow().
  virtual Slot Victim(Slot growing, const Pinned& pinned) = 0;
  /// Says that a block is about to leave for want of room, and not because it was removed.
  virtual void NoteEviction(Slot /*slot*/, uint64_t /*id*/) {}
  virtual void Erase(Slot slot) = 0;
  /// The block leaves, and its slot stays as the stand-in that its children hang from.
  virtual void Hollow(Slot slot) { SetParent(slot, kNoSlot); }
  /// Says whether the block that a stand-in stands for is gone from every tier.
  virtual void SetLost(Slot /*stand_in*/, bool /*lost*/) {}
  /// A hint that this block is about to be inserted or evicted.
  virtual void Anticipate(uint64_t /*id*/) const {}

  /// Whether it evicts chains from their tails. If not, a block may leave before its children.
  [[nodiscard]] virtual bool follows_chains() const { return true; }
  /// Whether it knows that it evicted this block. It may have forgotten.
  [[nodiscard]] virtual bool Evicted(uint64_t /*id*/) const { return false; }
  [[nodiscard]] virtual Slot Parent(Slot slot) const = 0;
  [[nodiscard]] virtual bool HasChildren(Slot slot) const = 0;
  [[nodiscard]] virtual uint64_t MemoryBytes() const = 0;
};

using PolicyFactory = std::function<std::unique_ptr<EvictionPolicy>()>;

std::unique_ptr<EvictionPolicy> MakePolicy(Eviction kind);
PolicyFactory PolicyFactoryFor(Eviction kind);

}  // namespace kvtier

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace kvtier {

/// A block's place in one tier's table. Slots are small, and are reused.
using Slot = uint32_t;
inline constexpr Slot kNoSlot = 0;

/// Chooses which block a tier gives up. Pure logic, and not thread-safe: the tier's lock guards it.
/// Every method ignores slots that have not been inserted.
class EvictionPolicy {
 public:
  EvictionPolicy() = default;
  EvictionPolicy(const EvictionPolicy&) = delete;
  EvictionPolicy& operator=(const EvictionPolicy&) = delete;
  virtual ~EvictionPolicy() = default;

  /// `parent` is the block before this one in its chain, if this tier has it.
  virtual void Insert(Slot slot, Slot parent) = 0;
  /// Changes a block's parent, which must not be one of its descendants.
  virtual void SetParent(Slot slot, Slot parent) = 0;
  /// Records a use of each block, in order.
  virtual void Use(std::span<const Slot> slots) = 0;
  virtual void Erase(Slot slot) = 0;
  /// The block to evict next, or kNoSlot. It is not pinned, and is not `growing`, the block that a
  /// chain is about to be extended from. The caller erases it.
  virtual Slot Victim(Slot growing, const std::function<bool(Slot)>& pinned) = 0;

  [[nodiscard]] virtual Slot Parent(Slot slot) const = 0;
  [[nodiscard]] virtual bool HasChildren(Slot slot) const = 0;
  [[nodiscard]] virtual uint64_t MemoryBytes() const = 0;
};

/// Evicts the least recently used block among those that no stored block continues. A prefix is
/// useful only from its head, so a chain goes tail first, however its parts were stored or used.
std::unique_ptr<EvictionPolicy> MakePrefixAwareLru();

}  // namespace kvtier

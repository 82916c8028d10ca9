#pragma once

#include <vector>

#include "pool/reader.h"

namespace kvtier {

/// Pins on any tiers of a stack, which it releases when it is destroyed.
class LentBlocks {
 public:
  explicit LentBlocks(const Stack& stack, size_t count = 0) : blocks(count), stack_(stack) {}
  LentBlocks(const LentBlocks&) = delete;
  LentBlocks& operator=(const LentBlocks&) = delete;
  ~LentBlocks() { Release(); }

  void Release() {
    for (const auto& tier : stack_.tiers()) tier->Release(On(*tier));
  }

  [[nodiscard]] std::vector<Lease*> On(const Tier& tier) {
    std::vector<Lease*> leases;
    for (Lent& block : blocks) {
      if (block.tier != &tier || !block.lease) continue;
      leases.reserve(blocks.size());
      leases.push_back(&block.lease);
    }
    return leases;
  }

  std::vector<Lent> blocks;

 private:
  const Stack& stack_;
};

}  // namespace kvtier

#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "tier/tier.h"

namespace kvtier {

/// Tells a copy that holds no pin on its source whether its block was removed meanwhile.
/// Thread-safe.
class Removals {
  using Digests = std::shared_ptr<const std::unordered_set<Digest, Digest::Hash>>;

 public:
  /// Lives from before a removal touches the first tier until it has done with the last.
  class Removal {
   public:
    Removal(Removals& all, std::span<const Digest> digests);
    Removal(const Removal&) = delete;
    Removal& operator=(const Removal&) = delete;
    ~Removal();

   private:
    Removals& all_;
    std::list<Digests>::iterator listing_;
  };

  /// Lives from before a copy reads its source until it is committed.
  class Watch {
   public:
    explicit Watch(Removals& all);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    /// Sets to kCancelled each copy whose block some removal has named during this watch.
    void CancelStaleCopies(std::span<WriteOp* const> copies) const;

   private:
    Removals& all_;
    std::list<std::vector<Digests>>::iterator seen_;
  };

 private:
  std::mutex mutex_;
  std::list<Digests> under_way_;
  std::list<std::vector<Digests>> watches_;
};

}  // namespace kvtier

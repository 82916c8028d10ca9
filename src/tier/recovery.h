#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "tier/inventory.h"

namespace kvtier {

/// Whether blocks of a scope are still wanted, or have been cleared.
using ScopeFilter = std::function<bool(ScopeStamp)>;

/// Fills an inventory from its volumes' manifests. Blocks can be read as soon as they are adopted;
/// nothing may be written until it is done. Thread-safe, through the inventory's lock.
class Recovery {
 public:
  Recovery(Inventory& inventory, size_t volumes, ScopeFilter is_current);

  /// Takes rows newest first, so that of two that overlap the later one wins.
  void Adopt(size_t volume, std::span<ManifestRow> rows);
  /// Says that one volume has no more rows.
  void FinishVolume(size_t volume);

  [[nodiscard]] bool done() const { return done_; }
  bool Await(Deadline deadline);
  [[nodiscard]] bool IsCurrent(ScopeStamp stamp) const { return is_current_(stamp); }
  [[nodiscard]] uint64_t recovered() const { return recovered_; }

 private:
  struct Adopted {
    uint64_t sequence;
    Digest parent;
    Slot slot;
  };

  bool Claim(size_t volume, const Location& location);
  void LeavePage(size_t volume);
  void LinkChains(std::unique_lock<std::mutex>& lock);

  Inventory& inventory_;
  const ScopeFilter is_current_;
  /// For each volume, the header page claimed last. The frames of a page have adjacent sequences.
  std::vector<Extent> last_page_;
  MappedArray<Adopted> adopted_;
  size_t volumes_left_;
  std::atomic<uint64_t> recovered_ = 0;
  std::atomic<bool> done_;
  std::condition_variable finished_;
};

}  // namespace kvtier

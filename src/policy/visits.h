#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/mapping.h"
#include "policy/eviction_policy.h"
#include "policy/lru_guard.h"
#include "policy/reuse_model.h"

namespace kvtier {

using VisitId = uint32_t;
inline constexpr VisitId kNoVisit = 0;

/// What a block was to the request that used it last.
enum class Role : uint8_t {
  kLast,  ///< The last that it added, which some engines store before it is full.
  kAdded,
  kReused,
  kPopular,
};
inline constexpr size_t kRoles = 4;

/// Whether a request that shares the block at `depth` with a chain that ended at `end_depth` is its
/// next turn. Otherwise they only have a prefix in common, such as a system prompt.
inline bool IsNextTurn(uint32_t depth, uint32_t end_depth) {
  return depth + (end_depth + 2) / 4 >= end_depth;
}

/// One request's pass down a chain, however many calls that took. It has the blocks that nothing
/// has used since, both those that are stored and those that are only remembered.
struct alignas(64) Visit {
  uint64_t last_active;  ///< In bytes inserted.
  uint32_t born;         ///< In visits begun. It may wrap.
  std::array<uint32_t, kRoles> blocks;
  uint32_t stored;
  Slot tip;         ///< The deepest that is stored.
  uint32_t depth;   ///< Of its end.
  uint32_t growth;  ///< Its blocks past the last that was known.
  VisitId earlier;
  VisitId later;
  uint32_t place;    ///< Among those with stored blocks.
  uint8_t turn;      ///< How many visits in a row it continues.
  AgeStep pace;      ///< The usual wait between those.
  AgeStep counted;   ///< The model has heard of its ages before this one.
  bool wrote : 1;    ///< Its last act was a write, so no get is waiting for its blocks.
  bool in_lru : 1;   ///< LRU would still have its blocks.
  bool flushed : 1;  ///< Its last block left while nothing was coming back.
};
static_assert(sizeof(Visit) == 64, "one cache line");

/// The visits that still have blocks, and what their fates have taught.
///
/// It has no clock. How long a request may last is measured in bytes inserted. Ages are measured in
/// visits begun, which keep closer time with users than insertions do, since those come in bursts
/// and depend on the policy's own misses.
class Visits {
 public:
  Visits();

  /// Notes an insertion, which has left `stored` blocks in the tier.
  void Advance(uint64_t size, uint64_t stored);
  void NoteRead() { last_read_ = inserted_bytes_; }

  /// Invalidates references. It lasts until its last block is dropped, so it must be given one.
  VisitId Begin();
  /// Whether its request may still be under way. Uses of its blocks are then no news.
  [[nodiscard]] bool IsOpen(VisitId id) const {
    return id != kNoVisit && IsRecent(visits_[id].last_active);
  }
  /// Whether its blocks should stay for that request's sake.
  [[nodiscard]] bool IsSheltered(VisitId id) const;
  /// Its request has gone on, after however long.
  void Resume(VisitId id);
  /// Visit `id` has come to the block at `depth`, which `former` had.
  void Meet(VisitId id, VisitId former, uint32_t depth);

  void Add(VisitId id, Role role, uint32_t blocks);
  /// Its last block has been followed by another.
  void Extend(VisitId id);
  /// `stored` is false if they are only remembered, so that to the caller they were a miss.
  void Hit(VisitId id, Role role, uint32_t blocks, bool stored);
  /// Some of its blocks are no longer stored.
  void Unstore(VisitId id, uint32_t blocks);
  /// Some that are not stored are no longer its own.
  void Drop(VisitId id, Role role, uint32_t blocks);

  /// Says that one evicted block in this many is remembered. It may change only while none is.
  void SetSampling(uint32_t one_in) { sampling_ = one_in; }

  /// Whether enough has come back for Worth() to mean something, and it does not lose to LRU.
  /// While nothing comes back, a scan looks the same as a new working set, so it bets on the scan
  /// no more than it can afford to lose.
  [[nodiscard]] bool trusted() const {
    return informed_ && !guard_.behind() && (IsRecent(last_return_) || guard_.Affords(lru_only_));
  }
  /// See ReuseModel.
  float Worth(VisitId id, Role role);
  /// Those that have stored blocks, in no order.
  [[nodiscard]] std::span<const VisitId> stored() const { return {&stored_[1], stored_count_}; }

  Visit& operator[](VisitId id) { return visits_[id]; }
  [[nodiscard]] uint64_t MemoryBytes() const;

 private:
  [[nodiscard]] bool IsRecent(uint64_t when) const { return inserted_bytes_ - when <= moment_; }

  [[nodiscard]] AgeStep AgeOf(const Visit& visit) const { return StepOf(begun_ - visit.born); }
  static Traits TraitsOf(const Visit& visit, Role role);
  /// Tells the model how old its blocks have become.
  void Count(Visit& visit);
  void Sweep(size_t count);
  /// Lets go of the visits that LRU would have evicted by now.
  void TrimLru(uint64_t stored);
  void Learn(uint64_t stored);

  MappedArray<Visit> visits_;  // The first joins the two ends of their list.
  MappedArray<VisitId> stored_;
  uint32_t stored_count_ = 0;
  VisitId first_unused_ = kNoVisit;
  VisitId swept_ = kNoVisit;
  ReuseModel model_;

  // LRU would have the latest visits, as many as fill the tier.
  LruGuard guard_;
  VisitId lru_oldest_ = kNoVisit;
  int64_t lru_blocks_ = 0;
  int64_t lru_only_ = 0;  // Those of them that are not stored.
  int64_t sampling_ = 1;

  uint32_t begun_ = 0;
  uint64_t inserted_ = 0;
  uint64_t inserted_bytes_ = 1;
  uint64_t last_read_ = 0;
  uint64_t last_return_ = 0;
  double mean_size_ = 0;
  uint64_t moment_ = 0;
  uint64_t moment_blocks_ = 0;
  // When the model last learned.
  uint64_t inserted_then_ = 0;
  uint32_t begun_then_ = 0;
  // These two fade with the model's evidence.
  double hits_ = 0;
  double returns_ = 0;
  VisitId last_hit_ = kNoVisit;
  bool informed_ = false;
};

}  // namespace kvtier

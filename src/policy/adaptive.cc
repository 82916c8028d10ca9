#include "policy/adaptive.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "policy/evicted_blocks.h"
#include "policy/lru.h"
#include "policy/visits.h"

namespace kvtier {
namespace {

/// Each eviction pays for a look at this many visits, and one choice takes up to kMaxLooks.
constexpr uint32_t kLooksPerEviction = 16;
constexpr uint32_t kMaxLooks = 256;
constexpr uint32_t kChoicesSavedFor = 8;
/// The least recently used is spared only for a block with under this share of its worth, so that
/// noise alone does not lead away from LRU.
constexpr float kMargin = 0.9F;
/// The ranks of one request are among this many visits in a row.
constexpr uint32_t kMaxRanks = 16;
constexpr uint32_t kPopularReturns = 4;
/// Unrelated keys that come together share visits, about this many to each.
constexpr uint32_t kUnrelatedPerVisit = 32;
/// In a smaller tier there is little to choose among.
constexpr uint64_t kMinLearningBlocks = 64;
constexpr size_t kOrphanTries = 8;
constexpr uint32_t kMaxDepth = (1U << 28) - 1;
/// In place of a count of returns, for Role::kLast.
constexpr uint32_t kLastAdded = 7;
constexpr float kPriceless = std::numeric_limits<float>::infinity();

class Adaptive final : public EvictionPolicy {
 public:
  Adaptive() { marks_.Ensure(1); }

  void Insert(Slot slot, Slot parent, const Newcomer& block) override {
    lru_.Insert(slot, parent, block);
    parent = lru_.Parent(slot);
    marks_.Ensure(size_t{slot} + 1);
    marks_[slot] = {.depth = DepthBelow(parent) & kMaxDepth, .real = block.size > 0 ? 1U : 0U};
    if (block.size == 0) return;
    if (++stored_ < kMinLearningBlocks || block.found) return;
    visits_.Advance(block.size, stored_);

    const VisitId above = marks_[parent].visit;
    VisitId id = above;
    if (above != kNoVisit && visits_[above].tip == parent) {
      visits_.Resume(id);
      if (marks_[parent].returns == kLastAdded) {
        marks_[parent].returns = 0;
        visits_.Extend(id);
      }
    } else {
      id = parent == kNoSlot ? VisitForUnrelated() : visits_.Begin();
      if (above != kNoVisit) visits_.Meet(id, above, marks_[parent].depth);
    }
    visits_[id].wrote = true;
    if (evicted_.Has(block.id)) {
      const auto record = std::exchange(*evicted_.PlaceOf(block.id), {});
      Return({&slot, 1}, id, record.visit, record.returns, /*stored=*/false);
    } else {
      Enlist({&slot, 1}, id, kLastAdded);
      ++visits_[id].growth;
    }
  }

  void SetParent(Slot slot, Slot parent) override {
    const Slot former = lru_.Parent(slot);
    lru_.SetParent(slot, parent);
    // A shared tier finds its blocks singly, and learns their chains from lookups.
    if (lru_.Has(slot) && !lru_.HasChildren(slot))
      marks_[slot].depth = DepthBelow(lru_.Parent(slot)) & kMaxDepth;
    Uncover(former);
  }

  void Use(std::span<const Slot> slots) override {
    for (const Slot slot : slots) __builtin_prefetch(&marks_[slot]);
    lru_.Use(slots);
    if (stored_ < kMinLearningBlocks) return;
    visits_.NoteRead();
    gathering_ = kNoVisit;
    for (size_t first = 0, end = 1; first < slots.size(); first = end++) {
      if (slots[first] >= marks_.size() || marks_[slots[first]].real == 0) continue;
      const Mark mark = marks_[slots[first]];
      const auto alike = [&](Slot slot) {
        return slot < marks_.size() && marks_[slot].visit == mark.visit;
      };
      if (visits_.IsOpen(mark.visit)) {
        visits_[mark.visit].wrote = false;
        while (end < slots.size() && alike(slots[end])) ++end;
        continue;
      }
      while (end < slots.size() && alike(slots[end]) && marks_[slots[end]].real != 0 &&
             marks_[slots[end]].returns == mark.returns &&
             lru_.Parent(slots[end]) == slots[end - 1]) {
        ++end;
      }
      Revisit(slots.subspan(first, end - first), mark);
    }
    gathering_ = kNoVisit;
  }

  Slot Victim(Slot growing, const Pinned& pinned) override {
    const auto may_go = [&](Slot slot) {
      return slot != kNoSlot && slot != growing && !lru_.HasChildren(slot) && !pinned(slot);
    };
    if (const Slot orphan = Orphan(may_go); orphan != kNoSlot) return orphan;
    if (!visits_.trusted()) return lru_.Victim(growing, pinned);
    looks_ = std::min<size_t>(looks_ + kLooksPerEviction, kChoicesSavedFor * kMaxLooks);
    if (const Slot next = RestOfChoice(may_go); next != kNoSlot) return next;

    Slot victim = lru_.Victim(growing, pinned);
    // One that has no visit has not been used since it was found.
    if (marks_[victim].visit == kNoVisit) return victim;
    float least = WorthOf(victim) * kMargin;
    for (const Slot tip : least > 0 ? Candidates() : std::span<const Slot>()) {
      if (const float worth = WorthOf(tip); worth < least && may_go(tip)) {
        least = worth;
        victim = tip;
      }
    }
    Choose(victim);
    return victim;
  }

  void NoteEviction(Slot slot, uint64_t id) override {
    if (!lru_.Has(slot) || marks_[slot].visit == kNoVisit) return;
    const auto forget = [this](const EvictedBlocks::Record& record) {
      visits_.Drop(record.visit, RoleOf(record.returns), 1);
    };
    evicted_.Fit(stored_, forget);
    visits_.SetSampling(evicted_.sampling());
    EvictedBlocks::Record* place = evicted_.PlaceOf(id);
    if (place == nullptr) return;
    if (place->visit != kNoVisit) forget(*place);
    *place = {EvictedBlocks::TagOf(id), marks_[slot].returns, marks_[slot].visit};
    Unstore({&slot, 1});
  }

  void Erase(Slot slot) override {
    if (!lru_.Has(slot)) return;
    const Slot parent = lru_.Parent(slot);
    Vacate(slot);
    SetLost(slot, false);
    lru_.Erase(slot);
    Uncover(parent);
    if (slot == orphan_) orphan_ = parent;
  }

  void Hollow(Slot slot) override {
    if (!lru_.Has(slot)) return;
    Vacate(slot);
    SetParent(slot, kNoSlot);
    orphan_ = kNoSlot;
  }

  void SetLost(Slot stand_in, bool lost) override {
    if (lost && lru_.Has(stand_in)) lost_.insert(stand_in);
    if (!lost && !lost_.empty() && lost_.erase(stand_in) > 0) orphan_ = kNoSlot;
  }

  void Anticipate(uint64_t id) const override { evicted_.Prefetch(id); }
  [[nodiscard]] bool Evicted(uint64_t id) const override { return evicted_.Has(id); }
  [[nodiscard]] Slot Parent(Slot slot) const override { return lru_.Parent(slot); }
  [[nodiscard]] bool HasChildren(Slot slot) const override { return lru_.HasChildren(slot); }
  [[nodiscard]] uint64_t MemoryBytes() const override {
    return lru_.MemoryBytes() + marks_.bytes() + visits_.MemoryBytes() + evicted_.MemoryBytes();
  }

 private:
  struct Mark {
    VisitId visit;
    uint32_t depth : 28;
    uint32_t real : 1;     // Neither unused nor a stand-in.
    uint32_t returns : 3;  // Up to kPopularReturns.
  };

  static Role RoleOf(uint32_t returns) {
    if (returns == kLastAdded) return Role::kLast;
    if (returns == 0) return Role::kAdded;
    return returns < kPopularReturns ? Role::kReused : Role::kPopular;
  }

  [[nodiscard]] uint32_t DepthBelow(Slot parent) const {
    return parent == kNoSlot ? 0 : std::min(marks_[parent].depth + 1U, kMaxDepth);
  }

  float WorthOf(Slot slot) {
    const Mark& mark = marks_[slot];
    if (mark.visit == kNoVisit || visits_.IsSheltered(mark.visit)) return kPriceless;
    return visits_.Worth(mark.visit, RoleOf(mark.returns));
  }

  /// For a block with no parent. If a chain grows from it, the next such block gets another.
  VisitId VisitForUnrelated() {
    const Visit& visit = visits_[gathering_];
    const bool has_room = visit.depth == 0 && visit.stored > 0 && visit.stored < kUnrelatedPerVisit;
    if (!visits_.IsOpen(gathering_) || !has_room) gathering_ = visits_.Begin();
    return gathering_;
  }

  // A run is blocks that follow each other in a chain, and have the same mark but for its depth.

  void Revisit(std::span<const Slot> run, Mark mark) {
    const Slot parent = lru_.Parent(run.front());
    VisitId id = marks_[parent].visit;
    if (parent == kNoSlot && !lru_.HasChildren(run.front())) {
      id = VisitForUnrelated();
    } else if (!visits_.IsOpen(id) || visits_[id].tip != parent) {
      id = visits_.Begin();
    }
    if (mark.visit == kNoVisit) return Enlist(run, id, 1);
    Unstore(run);
    Return(run, id, mark.visit, mark.returns, /*stored=*/true);
  }

  /// Gives visit `id` a run that `former` has, but no longer stores.
  void Return(std::span<const Slot> run, VisitId id, VisitId former, uint32_t returns,
              bool stored) {
    const auto count = static_cast<uint32_t>(run.size());
    visits_.Hit(former, RoleOf(returns), count, stored);
    if (former != id) visits_.Meet(id, former, marks_[run.back()].depth);
    Enlist(run, id, returns == kLastAdded ? 1 : std::min(returns + 1, kPopularReturns));
    visits_.Drop(former, RoleOf(returns), count);
  }

  void Enlist(std::span<const Slot> run, VisitId id, uint32_t returns) {
    for (const Slot slot : run) {
      marks_[slot].visit = id;
      marks_[slot].returns = returns & 7;
    }
    visits_.Add(id, RoleOf(returns), static_cast<uint32_t>(run.size()));
    visits_[id].tip = run.back();
    visits_[id].depth = marks_[run.back()].depth;
  }

  void Unstore(std::span<const Slot> run) {
    const VisitId id = marks_[run.front()].visit;
    for (const Slot slot : run) marks_[slot].visit = kNoVisit;
    if (Slot& tip = visits_[id].tip; marks_[tip].visit != id) {
      const Slot parent = lru_.Parent(run.front());
      const Slot before = parent != kNoSlot ? parent : lru_.UsedBefore(run.front());
      tip = marks_[before].visit == id ? before : kNoSlot;
    }
    visits_.Unstore(id, static_cast<uint32_t>(run.size()));
  }

  void Vacate(Slot slot) {
    const Mark mark = marks_[slot];
    if (mark.visit != kNoVisit) {
      Unstore({&slot, 1});
      visits_.Drop(mark.visit, RoleOf(mark.returns), 1);
    }
    stored_ -= mark.real;
    marks_[slot].real = 0;
  }

  /// For a block that has lost a child.
  void Uncover(Slot slot) {
    const VisitId id = marks_[slot].visit;
    if (id != kNoVisit && !lru_.HasChildren(slot)) visits_[id].tip = slot;
  }

  /// A leaf below a lost parent. The search goes on from the last, so each link is walked once.
  template <typename MayGo>
  Slot Orphan(const MayGo& may_go) {
    for (size_t tries = std::min(lost_.size(), kOrphanTries); tries > 0; --tries) {
      if (orphan_ == kNoSlot) {
        const auto next = lost_.upper_bound(last_lost_);
        orphan_ = last_lost_ = next != lost_.end() ? *next : *lost_.begin();
      }
      while (lru_.HasChildren(orphan_)) orphan_ = lru_.FirstChild(orphan_);
      if (may_go(orphan_)) return orphan_;
      // A held leaf is not walked down to again at each eviction, but when its parent is next
      // named.
      SetLost(last_lost_, false);
      if (lost_.empty()) break;
    }
    return kNoSlot;
  }

  /// The tips of all visits, or of as many at random as have been paid for.
  std::span<const Slot> Candidates() {
    const std::span<const VisitId> all = visits_.stored();
    candidates_.resize(
        std::min(std::max<size_t>(looks_ / kChoicesSavedFor, kLooksPerEviction), all.size()));
    looks_ -= candidates_.size();
    for (size_t i = 0; i < candidates_.size(); ++i) {
      random_ = random_ * 6364136223846793005 + 1442695040888963407;
      const size_t at = candidates_.size() == all.size() ? i : ((random_ >> 32) * all.size()) >> 32;
      candidates_[i] = visits_[all[at]].tip;
      __builtin_prefetch(&marks_[candidates_[i]]);
    }
    return candidates_;
  }

  /// The victim's role in its visit goes as a whole, since all of it is worth the same. A hit needs
  /// every rank's chain, so the same goes from the visits of that time that have the same shape and
  /// worth.
  void Choose(Slot victim) {
    const VisitId id = marks_[victim].visit;
    const Visit& visit = visits_[id];
    chosen_role_ = RoleOf(marks_[victim].returns);
    chosen_.clear();
    for (const auto way : {&Visit::earlier, &Visit::later}) {
      VisitId other = visit.*way;
      for (size_t i = 1; visit.depth > 0 && i < kMaxRanks && other != kNoVisit; ++i) {
        const Visit& twin = visits_[other];
        const uint32_t apart = std::min(twin.born - visit.born, visit.born - twin.born);
        if (apart < kMaxRanks && twin.depth == visit.depth &&
            RoleOf(marks_[twin.tip].returns) == chosen_role_ &&
            WorthOf(twin.tip) <= 2 * WorthOf(victim)) {
          chosen_.emplace_back(other, twin.born);
        }
        other = twin.*way;
      }
    }
    chosen_.emplace_back(id, visit.born);
  }

  template <typename MayGo>
  Slot RestOfChoice(const MayGo& may_go) {
    for (; !chosen_.empty(); chosen_.pop_back()) {
      const auto [id, born] = chosen_.back();
      const Slot tip = visits_[id].tip;
      if (visits_[id].born == born && !visits_.IsSheltered(id) &&
          RoleOf(marks_[tip].returns) == chosen_role_ && may_go(tip)) {
        return tip;
      }
    }
    return kNoSlot;
  }

  Lru lru_{/*follows_chains=*/true};
  MappedArray<Mark> marks_;
  Visits visits_;
  EvictedBlocks evicted_;
  uint64_t stored_ = 0;
  VisitId gathering_ = kNoVisit;

  std::vector<Slot> candidates_;
  size_t looks_ = 0;
  uint64_t random_ = 0;
  std::vector<std::pair<VisitId, uint32_t>> chosen_;  // With when each was born.
  Role chosen_role_ = Role::kAdded;

  std::set<Slot> lost_;
  Slot last_lost_ = kNoSlot;
  Slot orphan_ = kNoSlot;  // Below last_lost_.
};

}  // namespace

std::unique_ptr<EvictionPolicy> MakeAdaptivePolicy() { return std::make_unique<Adaptive>(); }

}  // namespace kvtier

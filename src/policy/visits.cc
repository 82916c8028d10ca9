#include "policy/visits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace kvtier {
namespace {

// A fill is the insertion of as much as the tier holds.

/// A request is taken to last for a moment.
constexpr uint32_t kMomentsPerFill = 32;
/// Evidence halves in weight once both of these have passed.
constexpr uint32_t kHalfLifeFills = 4;
constexpr uint32_t kHalfLifeVisits = 2048;
constexpr uint32_t kLessonsPerFill = 8;
constexpr uint32_t kMinLessonBlocks = 512;
constexpr uint32_t kMinReturns = 32;

/// Turns by doublings: first, second, up to the fourth, and later. Growth by factors of four.
constexpr uint32_t kTurnClasses = 4;
constexpr uint32_t kGrowthClasses = 8;

}  // namespace

Visits::Visits() {
  visits_.Ensure(1);
  stored_.Ensure(2);
}

void Visits::Advance(uint64_t size, uint64_t stored) {
  inserted_bytes_ += size;
  mean_size_ +=
      (static_cast<double>(size) - mean_size_) / static_cast<double>(std::min(++inserted_, stored));
  moment_blocks_ = stored / kMomentsPerFill;
  moment_ = static_cast<uint64_t>(mean_size_) * moment_blocks_;
  guard_.NoteTraffic(1);
  if (inserted_ % 4 == 0) Sweep(1);
  TrimLru(stored);
  if (inserted_ - inserted_then_ >= std::max<uint64_t>(kMinLessonBlocks, stored / kLessonsPerFill))
    Learn(stored);
}

void Visits::Learn(uint64_t stored) {
  const double fills = static_cast<double>(inserted_ - std::exchange(inserted_then_, inserted_)) /
                       static_cast<double>(stored);
  const double begun = begun_ - std::exchange(begun_then_, begun_);
  const double keep = std::exp2(-std::min(fills / kHalfLifeFills, begun / kHalfLifeVisits));
  const double run_blocks = (hits_ + 1) / (returns_ + 1);
  model_.Learn(keep, run_blocks);
  guard_.Review(stored, run_blocks);
  informed_ = returns_ >= kMinReturns;
  hits_ *= keep;
  returns_ *= keep;
}

void Visits::TrimLru(uint64_t stored) {
  while (lru_oldest_ != kNoVisit) {
    Visit& visit = visits_[lru_oldest_];
    const int64_t remembered = std::reduce(visit.blocks.begin(), visit.blocks.end()) - visit.stored;
    const int64_t blocks = visit.stored + remembered * sampling_;
    if (std::cmp_less_equal(lru_blocks_ - blocks / 2, stored)) return;
    lru_blocks_ -= blocks;
    lru_only_ -= remembered * sampling_;
    visit.in_lru = false;
    lru_oldest_ = visit.later;
  }
}

VisitId Visits::Begin() {
  Sweep(4);
  VisitId id = first_unused_;
  if (id != kNoVisit) {
    first_unused_ = visits_[id].later;
  } else {
    id = static_cast<VisitId>(visits_.size());
    visits_.Ensure(size_t{id} + 1);
  }
  const VisitId latest = std::exchange(visits_[kNoVisit].earlier, id);
  visits_[id] = {
      .last_active = inserted_bytes_, .born = ++begun_, .earlier = latest, .in_lru = true};
  if (lru_oldest_ == kNoVisit) lru_oldest_ = id;
  visits_[latest].later = id;
  return id;
}

/// One that is too large to shelter for long is let go once it has written, and another request
/// has come. Otherwise a small tier would give up its best chains for each newcomer.
bool Visits::IsSheltered(VisitId id) const {
  const Visit& visit = visits_[id];
  return IsOpen(id) &&
         !(visit.wrote && visit.last_active <= last_read_ && visit.stored > moment_blocks_);
}

void Visits::Resume(VisitId id) {
  Visit& visit = visits_[id];
  Count(visit);
  visit.last_active = inserted_bytes_;
  visit.born = begun_;
  visit.counted = 0;
}

void Visits::Meet(VisitId id, VisitId former, uint32_t depth) {
  Visit& visit = visits_[id];
  const Visit& before = visits_[former];
  visit.growth = visit.turn = visit.pace = 0;
  if (!IsNextTurn(depth, before.depth)) return;
  visit.turn = static_cast<uint8_t>(std::min(before.turn + 1, UINT8_MAX));
  const int wait = AgeOf(before);
  visit.pace = static_cast<AgeStep>(before.turn == 0 ? wait : (wait + 2 * before.pace + 1) / 3);
}

void Visits::Add(VisitId id, Role role, uint32_t blocks) {
  Visit& visit = visits_[id];
  visit.blocks[static_cast<size_t>(role)] += blocks;
  if (visit.in_lru) lru_blocks_ += blocks;
  if (std::exchange(visit.stored, visit.stored + blocks) > 0) return;
  visit.place = ++stored_count_;
  stored_.Ensure(size_t{visit.place} + 1);
  stored_[visit.place] = id;
}

void Visits::Extend(VisitId id) {
  --visits_[id].blocks[static_cast<size_t>(Role::kLast)];
  ++visits_[id].blocks[static_cast<size_t>(Role::kAdded)];
}

void Visits::Hit(VisitId id, Role role, uint32_t blocks, bool stored) {
  Visit& visit = visits_[id];
  if (stored != visit.in_lru) guard_.Score(stored ? blocks : -sampling_ * blocks);
  if (!stored && !visit.in_lru && visit.flushed) guard_.NoteMissedChance(sampling_ * blocks);
  if (stored) guard_.NoteTraffic(blocks);
  if (IsOpen(id)) return;
  last_return_ = inserted_bytes_;
  Count(visit);
  model_.Hit(TraitsOf(visit, role), AgeOf(visit), blocks);
  hits_ += blocks;
  if (std::exchange(last_hit_, id) != id) ++returns_;
}

void Visits::Unstore(VisitId id, uint32_t blocks) {
  Visit& visit = visits_[id];
  visit.stored -= blocks;
  if (visit.in_lru) {
    lru_blocks_ += blocks * (sampling_ - 1);
    lru_only_ += blocks * sampling_;
  }
  if (visit.stored > 0) return;
  visit.tip = kNoSlot;
  visit.flushed = informed_ && !IsRecent(last_return_);
  const VisitId moved = stored_[stored_count_--];
  stored_[visit.place] = moved;
  visits_[moved].place = visit.place;
}

void Visits::Drop(VisitId id, Role role, uint32_t blocks) {
  Visit& visit = visits_[id];
  Count(visit);
  visit.blocks[static_cast<size_t>(role)] -= blocks;
  if (visit.in_lru) {
    lru_blocks_ -= blocks * sampling_;
    lru_only_ -= blocks * sampling_;
  }
  if (std::ranges::any_of(visit.blocks, [](uint32_t count) { return count > 0; })) return;
  if (id == lru_oldest_) lru_oldest_ = visit.later;
  visits_[visit.earlier].later = visit.later;
  visits_[visit.later].earlier = visit.earlier;
  visit.later = std::exchange(first_unused_, id);
}

float Visits::Worth(VisitId id, Role role) {
  return model_.Worth(TraitsOf(visits_[id], role), AgeOf(visits_[id]));
}

Traits Visits::TraitsOf(const Visit& visit, Role role) {
  const auto turn = std::min<uint32_t>(std::bit_width(visit.turn), kTurnClasses - 1);
  const auto growth = std::min<uint32_t>(
      role == Role::kLast ? 0 : (std::bit_width(visit.growth) + 1) / 2, kGrowthClasses - 1);
  return {.history = static_cast<uint16_t>((turn * kGrowthClasses + growth) * kRoles +
                                           static_cast<size_t>(role)),
          .pace = static_cast<uint8_t>(visit.turn == 0 ? 0 : 1 + visit.pace / 2)};
}

void Visits::Count(Visit& visit) {
  if (IsRecent(visit.last_active)) return;
  const AgeStep age = AgeOf(visit);
  if (age < visit.counted) return;
  const auto end = static_cast<AgeStep>(age + 1);
  for (size_t role = 0; role < kRoles; ++role) {
    if (visit.blocks[role] == 0) continue;
    model_.Reach(TraitsOf(visit, static_cast<Role>(role)), visit.counted, end, visit.blocks[role]);
  }
  visit.counted = end;
}

/// Blocks that never come back are evidence too, and no call brings them to mind.
void Visits::Sweep(size_t count) {
  for (; count > 0 && visits_.size() > 1; --count) {
    if (++swept_ == visits_.size()) swept_ = 1;
    Count(visits_[swept_]);
  }
}

uint64_t Visits::MemoryBytes() const {
  return visits_.bytes() + stored_.bytes() + model_.MemoryBytes();
}

}  // namespace kvtier

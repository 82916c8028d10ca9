#include "policy/write_budget.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace kvtier {
namespace {

/// What may be written at once on opening is small, so that restarts gain nothing. What is not
/// spent is saved up, for a busy hour after a quiet one.
constexpr double kOpeningSeconds = 1;
constexpr double kMaxSavedSeconds = 3600;

constexpr size_t kRecords = size_t{1} << 20;
/// The ends of each run are recorded, since its next turn starts there, and this share of the rest.
constexpr size_t kEndBlocks = 2;
constexpr uint64_t kSampleOneIn = 4;

constexpr uint64_t kRunsPerPlan = 32;
constexpr double kTrafficHalfLifeRuns = 512;
constexpr double kEvidenceHalfLifeRuns = 16384;
/// In sampled blocks: how much evidence the rate of all classes counts for in each.
constexpr double kPriorBlocks = 64;

bool IsSampled(uint64_t id) { return (id >> 20) % kSampleOneIn == 0; }
uint32_t RecordTag(uint64_t id) { return static_cast<uint32_t>(id >> 32) | 1; }

}  // namespace

WriteBudget::WriteBudget(double terabytes_per_day, Clock clock)
    : bytes_per_second_(terabytes_per_day * 1e12 / 86400),
      clock_(std::move(clock)),
      refilled_(clock_()),
      balance_(bytes_per_second_ * kOpeningSeconds) {
  records_.Ensure(kRecords);
}

size_t WriteBudget::Admit(const Run& run) {
  Refill();
  if (++runs_ % kRunsPerPlan == 0) Plan();
  const History history = Recall(run);
  size_t admitted = 0;
  bool cut = history.headless;
  for (size_t first = 0, end = 0; first < run.blocks.size() && !history.headless; first = end) {
    const size_t type = TypeAt(run, history, first);
    for (; end < run.blocks.size() && TypeAt(run, history, end) == type; ++end)
      classes_[type].offered_bytes += static_cast<double>(run.blocks[end].bytes);
    const size_t wanted =
        first + std::lround(classes_[type].share * static_cast<double>(end - first));
    // One may overdraw, or a block that is larger than the savings would never be written.
    for (; !cut && admitted < wanted && balance_ > 0; ++admitted)
      balance_ -= static_cast<double>(run.blocks[admitted].bytes);
    cut = admitted < end;
  }
  Remember(run, history, admitted);
  return admitted;
}

size_t WriteBudget::TypeAt(const Run& run, const History& history, size_t index) {
  if (index < history.known) return kKnown;
  return index > 0 && index + 1 == run.blocks.size() ? kLast : history.type;
}

void WriteBudget::NoteUse(uint64_t id) {
  Record* record = Find(id);
  if (record == nullptr || record->returned) return;
  record->returned = true;
  if (IsSampled(id)) ++classes_[record->type].returned;
}

WriteBudget::Record* WriteBudget::Find(uint64_t id) {
  Record& record = records_[id % kRecords];
  return record.tag == RecordTag(id) ? &record : nullptr;
}

WriteBudget::History WriteBudget::Recall(const Run& run) {
  History history;
  if (const Record* parent = run.parent != 0 ? Find(run.parent) : nullptr) {
    // A parent that has been read since is being offered again, from the tier that had it.
    history.headless = parent->refused && !parent->returned;
    if (parent->ends) history.turn = parent->turn + (parent->returned ? 1 : 0);
    if (!parent->returned) {  // This is the next batch of its request.
      history.growth = parent->growth;
      if (parent->type == kLast && IsSampled(run.parent)) ++classes_[kLast].returned;
    }
  }
  for (size_t i = 0; i < run.blocks.size(); ++i) {
    const Record* record = Find(run.blocks[i].id);
    if (record == nullptr) continue;
    NoteUse(run.blocks[i].id);
    history = {.known = i + 1, .turn = record->turn + 1U, .headless = history.headless};
  }
  if (run.awaited) history.known = run.blocks.size();
  history.growth += run.blocks.size() - history.known;
  history.type = kLast + 1 +
                 std::min<size_t>(std::bit_width(history.turn), kTurnClasses - 1) * kGrowthClasses +
                 std::min<size_t>(std::bit_width(history.growth), kGrowthClasses - 1);
  return history;
}

void WriteBudget::Remember(const Run& run, const History& history, size_t admitted) {
  for (size_t i = 0; i < run.blocks.size(); ++i) {
    const uint64_t id = run.blocks[i].id;
    const bool ends = i + kEndBlocks >= run.blocks.size();
    Record* record = Find(id);
    if (record != nullptr) {
      record->refused = i >= admitted;
      // It is written only once, so there is no more to learn, unless it is refused again.
      if (i < admitted) continue;
    } else if (!IsSampled(id) && !ends) {
      continue;
    }
    const size_t type = TypeAt(run, history, i);
    records_[id % kRecords] = {
        .tag = RecordTag(id),
        .growth = static_cast<uint16_t>(std::min<size_t>(history.growth, UINT16_MAX)),
        .turn = static_cast<uint8_t>(std::min<uint32_t>(history.turn, 15) & 15),
        .ends = ends,
        .type = static_cast<uint8_t>(type & 63),
        .refused = i >= admitted,
        .returned = false};
    if (IsSampled(id)) ++classes_[type].sampled;
  }
}

void WriteBudget::Refill() {
  const TimePoint now = std::max(clock_(), refilled_);
  const double seconds = std::chrono::duration<double>(now - std::exchange(refilled_, now)).count();
  balance_ = std::min(balance_ + bytes_per_second_ * seconds, bytes_per_second_ * kMaxSavedSeconds);
  window_seconds_ = std::min(window_seconds_ + seconds, kMaxSavedSeconds);
}

/// Expects the recent traffic again, and gives what may be spent on it to the best classes.
void WriteBudget::Plan() {
  double sampled = 1;
  double returned = 0;
  std::array<Class*, kClasses> order{};
  for (size_t i = 0; i < kClasses; ++i) {
    order[i] = &classes_[i];
    sampled += classes_[i].sampled;
    returned += classes_[i].returned;
  }
  // The rest of a run is of no use without its known blocks, so those stay first.
  std::ranges::stable_sort(
      std::span(order).subspan(kKnown + 1), std::greater(), [&](const Class* of) {
        return (of->returned + kPriorBlocks * returned / sampled) / (of->sampled + kPriorBlocks);
      });
  // It steers the savings towards an eighth of the income, so that bursts of good chains find some.
  const double income = bytes_per_second_ * window_seconds_;
  double left = income + 4 * (balance_ - income / 8);
  const double keep_traffic = std::exp2(-(kRunsPerPlan / kTrafficHalfLifeRuns));
  const double keep_evidence = std::exp2(-(kRunsPerPlan / kEvidenceHalfLifeRuns));
  for (Class* of : order) {
    of->share = std::clamp(left / (of->offered_bytes + 1), 0.0, 1.0);
    left -= of->offered_bytes;
    of->offered_bytes *= keep_traffic;
    of->sampled *= keep_evidence;
    of->returned *= keep_evidence;
  }
  window_seconds_ *= keep_traffic;
}

}  // namespace kvtier

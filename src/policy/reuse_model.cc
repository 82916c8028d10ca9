#include "policy/reuse_model.h"

#include <algorithm>
#include <bit>

namespace kvtier {
namespace {

/// A class with little evidence borrows the shape of all together, scaled to its own level. The
/// shape counts for this many runs, and the level of all for this many returns.
constexpr uint32_t kPriorRuns = 64;
constexpr uint32_t kPriorReturns = 2;
constexpr int kMemoBits = 12;

float WidthOf(size_t step) { return static_cast<float>(uint64_t{1} << (step / 4)); }

}  // namespace

AgeStep StepOf(uint32_t age) {
  const uint64_t shifted = uint64_t{age} + 4;
  const int doublings = static_cast<int>(std::bit_width(shifted)) - 3;
  return static_cast<AgeStep>(4 * doublings + static_cast<int>((shifted >> doublings) & 3));
}

HitChances::Class& HitChances::Ensure(size_t type) {
  if (type >= classes_.size()) classes_.resize(type + 1);
  if (!classes_[type]) classes_[type] = std::make_unique<Class>(Class{.chance = overall_});
  return *classes_[type];
}

void HitChances::Learn(double keep, double run_blocks) {
  Class all{};
  for (const auto& of : classes_) {
    for (size_t step = 0; of && step < kAgeSteps; ++step) {
      all.hits[step] += of->hits[step];
      all.reached[step] += of->reached[step];
    }
  }
  end_ = 0;
  double reached = 0;
  for (size_t step = 0; step < kAgeSteps; ++step) {
    reached += all.reached[step];
    overall_[step] = static_cast<float>(all.hits[step] / (reached + run_blocks));
    if (all.hits[step] >= 1) end_ = step + 1;
  }

  const double prior = kPriorRuns * run_blocks;
  Counts at_risk{};
  for (const auto& of : classes_) {
    if (!of) continue;
    double hits = kPriorReturns * run_blocks;
    double expected = hits;
    reached = 0;
    for (size_t step = 0; step < end_; ++step) {
      at_risk[step] = reached += of->reached[step];
      hits += of->hits[step];
      expected += reached * overall_[step];
    }
    for (size_t step = 0; step < end_; ++step) {
      const double guess = overall_[step] * hits / expected;
      of->chance[step] =
          static_cast<float>((of->hits[step] + prior * guess) / (at_risk[step] + prior));
    }
    for (double& count : of->hits) count *= keep;
    for (double& count : of->reached) count *= keep;
  }
}

uint64_t HitChances::MemoryBytes() const {
  uint64_t bytes = 0;
  for (const auto& of : classes_) bytes += sizeof(of) + (of ? sizeof(Class) : 0);
  return bytes;
}

void ReuseModel::Learn(double keep, double run_blocks) {
  by_history_.Learn(keep, run_blocks);
  by_pace_.Learn(keep, run_blocks);

  memos_.assign(size_t{1} << kMemoBits, {});
}

float ReuseModel::Worth(Traits traits, AgeStep step) {
  const uint32_t question = uint32_t{traits.history} << 16 | uint32_t{traits.pace} << 8 | step;
  Memo& memo = memos_[(question * 0x9e3779b1) >> (32 - kMemoBits)];
  if (memo.question != question) memo = {question, Appraise(traits, step)};
  return memo.worth;
}

float ReuseModel::Appraise(Traits traits, AgeStep from) const {
  const auto& chances = by_history_.Of(traits.history);
  const auto& paced = by_pace_.Of(traits.pace);
  float waiting = 1;
  float time = 0;
  float worth = 0;
  for (size_t step = from; step < by_history_.end(); ++step) {
    const float usual = step < by_pace_.end() ? by_pace_.overall()[step] : 0;
    const float chance = std::min(chances[step] * (usual > 0 ? paced[step] / usual : 1), 1.0F);
    time += waiting * WidthOf(step) * (1 - chance / 2);
    waiting *= 1 - chance;
    worth = std::max(worth, (1 - waiting) / time);
  }
  return worth;
}

uint64_t ReuseModel::MemoryBytes() const {
  return by_history_.MemoryBytes() + by_pace_.MemoryBytes() + memos_.size() * sizeof(Memo);
}

}  // namespace kvtier

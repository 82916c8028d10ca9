#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace kvtier {

/// An age, on a scale with four steps to each doubling.
using AgeStep = uint8_t;
inline constexpr size_t kAgeSteps = 128;
AgeStep StepOf(uint32_t age);

/// The chance of a hit at each age, for each of some classes of block. It is the hits at a step
/// over the blocks that reached it, so a block that is forgotten before its hit biases nothing.
class HitChances {
 public:
  using Curve = std::array<float, kAgeSteps>;

  /// Some blocks have lived through the steps from `first` to before `end`.
  void Reach(size_t type, AgeStep first, AgeStep end, uint32_t blocks) {
    Class& of = Ensure(type);
    of.reached[first] += blocks;
    of.reached[end] -= blocks;
  }
  void Hit(size_t type, AgeStep step, uint32_t blocks) { Ensure(type).hits[step] += blocks; }

  /// Works out the chances, and then weighs all evidence so far by `keep`.
  /// Blocks come back in runs of about `run_blocks`, so that many are one piece of evidence.
  void Learn(double keep, double run_blocks);

  [[nodiscard]] const Curve& Of(size_t type) const {
    return type < classes_.size() && classes_[type] ? classes_[type]->chance : overall_;
  }
  [[nodiscard]] const Curve& overall() const { return overall_; }
  /// No hit has come at this step or later.
  [[nodiscard]] size_t end() const { return end_; }
  [[nodiscard]] uint64_t MemoryBytes() const;

 private:
  using Counts = std::array<double, kAgeSteps>;
  struct Class {
    Counts hits;
    Counts reached;  // As the change from the step before.
    Curve chance;
  };

  Class& Ensure(size_t type);

  std::vector<std::unique_ptr<Class>> classes_;
  Curve overall_{};
  size_t end_ = 0;
};

/// What is known of a block, as two classes that are learned apart, since their product would leave
/// each with too little evidence. The first gives its chances, and the second bends them.
struct Traits {
  uint16_t history = 0;
  uint8_t pace = 0;  ///< 0 if it has none.
};

/// Learns when blocks come back, and from that what one is worth: the most hits for each unit of
/// time that keeping it for some while longer can bring.
class ReuseModel {
 public:
  /// See HitChances.
  void Reach(Traits traits, AgeStep first, AgeStep end, uint32_t blocks) {
    by_history_.Reach(traits.history, first, end, blocks);
    if (traits.pace != 0) by_pace_.Reach(traits.pace, first, end, blocks);
  }
  void Hit(Traits traits, AgeStep step, uint32_t blocks) {
    by_history_.Hit(traits.history, step, blocks);
    if (traits.pace != 0) by_pace_.Hit(traits.pace, step, blocks);
  }
  void Learn(double keep, double run_blocks);

  /// Call Learn() first.
  float Worth(Traits traits, AgeStep step);
  [[nodiscard]] uint64_t MemoryBytes() const;

 private:
  struct Memo {
    uint32_t question = UINT32_MAX;
    float worth = 0;
  };

  [[nodiscard]] float Appraise(Traits traits, AgeStep from) const;

  HitChances by_history_;
  HitChances by_pace_;

  std::vector<Memo> memos_;
};

}  // namespace kvtier

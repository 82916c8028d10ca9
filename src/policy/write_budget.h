#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/mapping.h"

namespace kvtier {

/// Decides which blocks are written to a tier whose drives may take only so much a day. It learns
/// which kinds of chain come back, fills the budget with the best, and cuts chains only from the
/// tail. Nothing in it is random, so the ranks of one request fare alike. Not thread-safe.
class WriteBudget {
 public:
  /// Blocks that the tier lacks, each the child of the one before.
  struct Run {
    struct Block {
      uint64_t id;     ///< A well-mixed hash of its identity.
      uint64_t bytes;  ///< That writing it would take.
    };
    std::span<const Block> blocks;
    uint64_t parent = 0;   ///< The id of the block before the first, or 0.
    bool awaited = false;  ///< The tier has a child of the last.
  };

  WriteBudget(double terabytes_per_day, Clock clock);

  /// Returns how many, from the first, may be written, and charges for them.
  size_t Admit(const Run& run);
  /// Says that a block was wanted, whether or not the tier has it.
  void NoteUse(uint64_t id);

  [[nodiscard]] uint64_t MemoryBytes() const { return records_.bytes(); }

 private:
  static constexpr size_t kTurnClasses = 4;
  static constexpr size_t kGrowthClasses = 12;
  /// Blocks that have come back already; the last of a run, which some engines store before it is
  /// full; and the others, by turn and growth.
  static constexpr size_t kKnown = 0;
  static constexpr size_t kLast = 1;
  static constexpr size_t kClasses = 2 + kTurnClasses * kGrowthClasses;

  /// A block that was offered. Each has one place, and stays until another takes it.
  struct Record {
    uint32_t tag;
    uint16_t growth;
    uint8_t turn : 4;
    bool ends : 1;  // It was one of the last in its run.
    uint8_t type : 6;
    bool refused : 1;
    bool returned : 1;
  };
  struct Class {
    double offered_bytes = 0;
    double sampled = 0;
    double returned = 0;
    double share = 1;  // Of each run's length, that is admitted.
  };
  /// Where a run stands in its conversation.
  struct History {
    size_t known = 0;  // Its blocks up to the last that was offered before.
    uint32_t turn = 0;
    size_t growth = 0;
    bool headless = false;
    size_t type = 0;
  };

  Record* Find(uint64_t id);
  History Recall(const Run& run);
  static size_t TypeAt(const Run& run, const History& history, size_t index);
  void Remember(const Run& run, const History& history, size_t admitted);
  void Refill();
  void Plan();

  const double bytes_per_second_;
  const Clock clock_;
  TimePoint refilled_;
  double balance_;
  double window_seconds_ = 0;  // Over which `offered_bytes` came.
  uint64_t runs_ = 0;
  std::array<Class, kClasses> classes_{};
  MappedArray<Record> records_;
};

}  // namespace kvtier

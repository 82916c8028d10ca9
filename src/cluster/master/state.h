#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/clock.h"
#include "cluster/coordinator.h"

namespace kvtier::cluster {

/// Whose a location is: a number from 1 to kMaxHolder, which the registry gives a meaning. All of a
/// node's locations are dropped at once by giving it another, and are swept up later.
using Holder = uint64_t;
inline constexpr Holder kMaxHolder = (uint64_t{1} << 56) - 1;

/// A holder, and the tiers in which it has a block.
struct Spot {
  static Spot Of(Holder holder, uint8_t tiers) { return {holder << 8 | tiers}; }
  [[nodiscard]] Holder holder() const { return bits >> 8; }
  [[nodiscard]] uint8_t tiers() const { return static_cast<uint8_t>(bits); }

  uint64_t bits = 0;
};

/// The spots of each of a list of blocks.
struct Spots {
  [[nodiscard]] std::span<const Spot> of(size_t block) const {
    const size_t start = block == 0 ? 0 : ends[block - 1];
    return std::span(all).subspan(start, ends[block] - start);
  }

  std::vector<Spot> all;
  std::vector<size_t> ends;
};

using Census = std::unordered_map<Holder, int64_t>;
using Holders = std::unordered_set<Holder>;

/// What masters remember. It gives no meaning to any of it. Thread-safe. An error is kUnavailable,
/// or kConfig if waiting will not cure it.
class State {
 public:
  /// A moment in the table's history. The epoch changes whenever writes may have been lost.
  struct Cursor {
    uint64_t epoch = 0;
    uint64_t revision = 0;
  };
  struct Row {
    std::string key;
    std::string value;
    uint64_t revision = 0;  ///< The table's, when the row was last written.
  };
  struct Changes {
    Cursor cursor;
    bool whole = false;  ///< These are all the rows, because some have gone.
    std::vector<Row> rows;
    uint64_t now_ms = 0;  ///< By the one clock that all masters use.
    uint64_t last_logged = 0;
  };
  struct Appended {
    LogPlace place;
    uint64_t log_bytes = 0;
  };
  struct LogPage {
    LogPlace first;
    std::vector<std::string> entries;
  };

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  /// The epoch of each shard of the directory, or 0 if it is down. Only this brings one back. It
  /// fails if the table is down.
  virtual Result<std::vector<uint64_t>> Probe() = 0;

  // A small table, which each master mirrors.
  virtual Result<Changes> Poll(Cursor since) = 0;
  /// Writes the row if it still has `row.revision`, which is 0 for one that is absent. An empty
  /// value deletes it. A `note` that is not empty is kept beside it, and is not polled.
  virtual Result<bool> Swap(uint64_t epoch, const Row& row, std::string_view note) = 0;
  virtual Result<std::map<std::string, std::string>> Notes() = 0;

  // The directory. A shard that is down has nothing.
  /// False if a shard missed its part.
  virtual bool Apply(Holder holder, std::span<const Holding> changes) = 0;
  virtual Spots Find(std::span<const Digest> digests) = 0;
  /// How many locations each holder has.
  virtual Census Count() = 0;
  virtual void Sweep(const Holders& dead, const std::stop_token& stop) = 0;

  /// Returns each count, after adding one if `add`. A count ends `ttl` after it was last raised.
  virtual std::vector<uint64_t> Hits(std::span<const Digest> digests, bool add,
                                     std::chrono::milliseconds ttl) = 0;
  virtual void SweepHits() = 0;

  // A log, with the table's epoch.
  virtual Result<Appended> Append(std::string_view entry) = 0;
  /// The entries after `seen`, or from the oldest if it is of another epoch, until they reach
  /// `enough_bytes`.
  virtual Result<LogPage> ReadLog(LogPlace seen, uint64_t enough_bytes) = 0;
  virtual Result<> DropLog(LogPlace through) = 0;
};

/// For one master.
std::unique_ptr<State> MakeMemoryState(uint32_t index_shards, Clock clock = Now);

}  // namespace kvtier::cluster

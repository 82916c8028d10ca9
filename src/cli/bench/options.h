#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kvtier::bench {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
/// An alignment that satisfies O_DIRECT on any drive.
inline constexpr uint64_t kPageBytes = 4096;

constexpr uint64_t DivideUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) { return DivideUp(value, unit) * unit; }

/// The command line of `kvtier bench`. docs/bench.md describes each option.
struct Options {
  // An empty filter selects everything.
  std::vector<std::string> tiers;
  std::vector<std::string> ops;
  std::vector<std::string> cases;

  std::vector<uint64_t> block_sizes{16 * kKiB, 64 * kKiB, 192 * kKiB, kMiB, 2 * kMiB, 32 * kMiB};
  std::vector<uint64_t> batch_sizes{128};
  std::vector<uint32_t> threads{1};
  std::optional<uint32_t> copy_threads;
  uint32_t pieces = 1;
  uint32_t misalign = 0;
  std::optional<uint64_t> working_set_bytes;
  std::optional<uint32_t> rounds;
  uint64_t stored_blocks = 1'000'000;
  uint64_t restart_blocks = 100'000;
  std::vector<std::string> paths;
  std::optional<std::string> config_file;
  std::string api = "cpp";
  bool fio = false;
  bool sharing = false;
  bool redis = false;
  bool json = false;
};

}  // namespace kvtier::bench

#pragma once

#include <cstdint>

#include "block/identity.h"

namespace kvtier::cluster {

/// Each bit of the result depends on every bit of `value`.
inline uint64_t Mix(uint64_t value) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  value = (value ^ value >> 32) * kOdd;
  value = (value ^ value >> 29) * kOdd;
  return value ^ value >> 32;
}

inline uint64_t Mix(const Digest& digest, uint64_t seed) {
  return Mix(Mix(digest.low ^ seed) + digest.high);
}

/// Maps a hash onto the numbers below `count`, by its high bits.
inline uint64_t Scale(uint64_t hash, uint64_t count) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(hash) * count >> 64);
}

}  // namespace kvtier::cluster

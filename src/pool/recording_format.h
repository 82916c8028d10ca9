#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"

// The layout of a recording, which docs/format.md describes.

namespace kvtier::recording {

inline constexpr std::string_view kMagic{"\x89KVTCALL", 8};
inline constexpr uint64_t kVersion = 1;
inline constexpr uint64_t kMaxRecordBytes = 16 * kMiB;

/// Starts each owner's part of the file.
struct Preamble {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t wall_ns;
};

/// The kinds of record beside those of CallKind.
inline constexpr uint32_t kDropped = 128;  ///< `subject` calls are missing near here.
inline constexpr uint32_t kFull = 129;     ///< The file reached `max_gb`.

/// A record is this, any number of runs, and a CRC.
struct Head {
  uint32_t bytes;  ///< Of the whole record.
  uint32_t kind;
  uint64_t time_ns;  ///< Since the preamble.
  uint64_t subject;  ///< For a call, the scope's id.
};

inline constexpr uint64_t kMinRecordBytes = sizeof(Head) + sizeof(uint64_t);

/// Blocks with one size and one status. The low half of each one's digest follows.
struct Run {
  uint32_t count;
  uint16_t status;
  uint16_t chained;  ///< Each after the first continues the one before, and not `parent`.
  uint64_t size;
  uint64_t parent;
};

}  // namespace kvtier::recording

#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

// The layout of UMBP's workload traces, which docs/format.md describes. Its records are two flat
// protobuf messages, coded here because the engine's process must hold no protobuf.

namespace kvtier::umbp_trace {

/// The magic, and version 1 in four bytes.
inline constexpr std::string_view kEnvelope{"UMBPTRCE\1\0\0\0", 12};
inline constexpr std::string_view kMagic = kEnvelope.substr(0, 8);
inline constexpr uint64_t kSchema = 1;
inline constexpr uint64_t kNanoseconds = 1;
inline constexpr uint64_t kMaxHeaderBytes = kMiB;
inline constexpr uint64_t kMaxEventBytes = 2 * kMiB;
inline constexpr uint64_t kLongestKey = kMiB;

/// Only kvtier writes this entry of the metadata. Its batches count up from 1, so a gap is a loss.
inline constexpr std::string_view kStartEntry = "kvtier_start_unix_ns";

enum class Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
enum class Operation : uint8_t { kPut = 1, kGet = 2 };

// The numbers of the fields.
namespace header {
inline constexpr uint8_t kSchemaVersion = 1, kTimeUnit = 2, kSeed = 3, kMetadata = 4;
}
namespace entry {
inline constexpr uint8_t kName = 1, kValue = 2;
}
namespace event {
inline constexpr uint8_t kTime = 1, kClient = 2, kOperationId = 3, kOperation = 4, kKey = 5,
                         kSize = 6, kBatch = 7, kOutcome = 8;
}

/// Some releases write misses and failures too, with an outcome above this.
inline constexpr uint64_t kSucceeded = 1;

}  // namespace kvtier::umbp_trace

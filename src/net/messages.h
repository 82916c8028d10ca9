#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/wire.h"
#include "block/record.h"

// What peers say to each other after the handshake. docs/transport.md describes the exchanges.

namespace kvtier::net {

/// The versions of this file that this release speaks.
inline constexpr uint16_t kOldestVersion = 1;
inline constexpr uint16_t kNewestVersion = 1;

inline constexpr uint32_t kMaxFrameBytes = 4 * kMiB;
inline constexpr uint32_t kMaxTextBytes = kMaxFrameBytes - 8;
/// In one Query, Offer or Doubt.
inline constexpr size_t kMaxBatchBlocks = 256;
/// The most of a block that one Want names, and the most payload in one Blocks.
inline constexpr uint32_t kMaxPartChunks = 64;
inline constexpr uint64_t kMaxBatchBytes = kMaxPartChunks * kChunkBytes;
/// Requests that a client sends before it has read the answer to the first.
inline constexpr size_t kPipelineDepth = 2;

enum class Kind : uint8_t {
  kProof = 1,
  kSwitch,
  kRefusal,
  kText,
  kQuery,
  kBlocks,
  kTaken,
  kDoubt,
  kOffer,
  kRooms,
  kDelivery,
  kSeals,
  kStored,
};

/// Says that the sender knows these tokens. The answer has the one that both know.
struct Proof {
  static constexpr Kind kKind = Kind::kProof;
  std::vector<std::string_view> codes;
  friend auto Fields(Proof& m, wire::Tag /*tag*/) { return std::tie(m.codes); }
};

/// Each way. All that follows goes over the Bypass.
struct Switch {
  static constexpr Kind kKind = Kind::kSwitch;
  std::string_view address;
  friend auto Fields(Switch& m, wire::Tag /*tag*/) { return std::tie(m.address); }
};

/// In place of any answer. The connection then ends.
struct Refusal {
  static constexpr Kind kKind = Kind::kRefusal;
  std::string_view reason;
  friend auto Fields(Refusal& m, wire::Tag /*tag*/) { return std::tie(m.reason); }
};

/// TcpTransport::Ask(), each way.
struct Text {
  static constexpr Kind kKind = Kind::kText;
  std::string_view text;
  friend auto Fields(Text& m, wire::Tag /*tag*/) { return std::tie(m.text); }
};

struct ScopeName {
  std::string_view tenant;
  std::string_view name_space;
  uint64_t generation = 0;

  static ScopeName Of(const Scope& scope) {
    return {scope.tenant(), scope.name_space(), scope.stamp().generation};
  }
  bool operator==(const ScopeName&) const = default;
  friend auto Fields(ScopeName& m, wire::Tag /*tag*/) {
    return std::tie(m.tenant, m.name_space, m.generation);
  }
};

/// Chunks [first, second) of a block.
using Run = std::pair<uint32_t, uint32_t>;
/// In order, with no overlap.
using Runs = std::vector<Run>;

enum class Intent : uint8_t {
  kWhole,   ///< The start of a read of all of a block, which may promote it.
  kRanges,  ///< The start of any other read.
  kMore,    ///< More of a block whose header the reader has.
};
constexpr Intent Last(Intent /*any*/, wire::Tag /*tag*/) { return Intent::kMore; }

struct Want {
  std::string_view key;
  Intent intent = Intent::kWhole;
  uint64_t size = 0;
  uint64_t write_id = 0;
  Runs runs;

  /// The runs that are sent of a block with this size and write.
  [[nodiscard]] Runs RunsIn(uint64_t its_size, uint64_t its_write_id) const {
    Runs sent;
    if ((size != 0 && size != its_size) || (write_id != 0 && write_id != its_write_id)) return sent;
    const auto chunks = static_cast<uint32_t>(ChunkCount(its_size));
    for (const auto& [first, end] : runs) {
      if (first < chunks) sent.emplace_back(first, std::min(end, chunks));
    }
    return sent;
  }
  friend auto Fields(Want& m, wire::Tag /*tag*/) {
    return std::tie(m.key, m.intent, m.size, m.write_id, m.runs);
  }
};

inline Range BytesOfRun(Run run, uint64_t size) {
  return {run.first * kChunkBytes, std::min(size, run.second * kChunkBytes)};
}

inline uint64_t BytesOfRuns(const Runs& runs, uint64_t size) {
  uint64_t bytes = 0;
  for (const Run& run : runs) bytes += BytesOfRun(run, size).size();
  return bytes;
}

struct Query {
  static constexpr Kind kKind = Kind::kQuery;
  ScopeName scope;
  uint64_t budget_ns = 0;
  std::vector<Want> wants;
  friend auto Fields(Query& m, wire::Tag /*tag*/) {
    return std::tie(m.scope, m.budget_ns, m.wants);
  }
};

enum class Finding : uint8_t { kFound, kAbsent, kDamaged, kLate, kUnreadable };
constexpr Finding Last(Finding /*any*/, wire::Tag /*tag*/) { return Finding::kUnreadable; }

struct Answer {
  Finding finding = Finding::kAbsent;
  std::string_view header;  ///< Empty for kMore.
  friend auto Fields(Answer& m, wire::Tag /*tag*/) { return std::tie(m.finding, m.header); }
};

/// Answers the first wants of a Query, and at least one. The chunks of those that were found
/// follow.
struct Blocks {
  static constexpr Kind kKind = Kind::kBlocks;
  std::vector<Answer> answers;
  /// The chunks come from pinned pages, and the reader is to send Taken once it has them.
  bool lent = false;
  friend auto Fields(Blocks& m, wire::Tag /*tag*/) { return std::tie(m.answers, m.lent); }
};

struct Taken {
  static constexpr Kind kKind = Kind::kTaken;
  friend auto Fields(Taken& /*m*/, wire::Tag /*tag*/) { return std::tie(); }
};

/// These blocks failed the reader's checks. It has no answer.
struct Doubt {
  static constexpr Kind kKind = Kind::kDoubt;
  ScopeName scope;
  std::vector<std::string_view> keys;
  friend auto Fields(Doubt& m, wire::Tag /*tag*/) { return std::tie(m.scope, m.keys); }
};

/// With the scope, all of a header but its checksums.
struct Offered {
  std::string_view key;
  uint64_t size = 0;
  uint64_t write_id = 0;
  Digest parent;
  friend auto Fields(Offered& m, wire::Tag /*tag*/) {
    return std::tie(m.key, m.size, m.write_id, m.parent.low, m.parent.high);
  }
};

/// One block, or several of kMaxBatchBytes in all.
struct Offer {
  static constexpr Kind kKind = Kind::kOffer;
  ScopeName scope;
  uint64_t budget_ns = 0;
  uint32_t copies = 0;
  std::vector<Offered> blocks;
  friend auto Fields(Offer& m, wire::Tag /*tag*/) {
    return std::tie(m.scope, m.budget_ns, m.copies, m.blocks);
  }
};

/// The answer to an Offer: which of its blocks are to be sent.
struct Rooms {
  static constexpr Kind kKind = Kind::kRooms;
  std::vector<uint8_t> wanted;
  friend auto Fields(Rooms& m, wire::Tag /*tag*/) { return std::tie(m.wanted); }
};

/// The bytes of the oldest open Offer's wanted blocks follow, and then Seals.
struct Delivery {
  static constexpr Kind kKind = Kind::kDelivery;
  friend auto Fields(Delivery& /*m*/, wire::Tag /*tag*/) { return std::tie(); }
};

/// For each block that was sent, its header's checksum. That covers those of its chunks, and comes
/// last so that the sender can make them as it sends.
struct Seals {
  static constexpr Kind kKind = Kind::kSeals;
  std::vector<uint64_t> seals;
  friend auto Fields(Seals& m, wire::Tag /*tag*/) { return std::tie(m.seals); }
};

inline uint64_t SealOf(std::span<const std::byte> header) {
  return Load<uint64_t>(header.last(sizeof(uint64_t)).data());
}

enum class Fate : uint8_t { kStored, kExists, kNoRoom, kTimeout, kFailed };
constexpr Fate Last(Fate /*any*/, wire::Tag /*tag*/) { return Fate::kFailed; }

/// The answer to Seals, for each block of the Offer.
struct Stored {
  static constexpr Kind kKind = Kind::kStored;
  std::vector<Fate> fates;
  friend auto Fields(Stored& m, wire::Tag /*tag*/) { return std::tie(m.fates); }
};

}  // namespace kvtier::net

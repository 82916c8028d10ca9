#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "block/identity.h"

// The names of a shared tier's objects. docs/format.md lists them. They hold only hashes, so any
// key, namespace or tenant makes a safe one.

namespace kvtier {

inline constexpr std::string_view kBlocksFolder = "blocks";

/// Enough to name a block's object.
struct BlockId {
  Digest digest;
  ScopeStamp stamp;
};

std::string NameOf(BlockId block);
std::optional<BlockId> BlockNamed(std::string_view name);

/// `prefix`, and then the numbers in hexadecimal, joined by "-".
std::string JoinName(std::string_view prefix, std::span<const uint64_t> numbers);
/// The inverse. False unless `name` is exactly what JoinName() would make.
bool SplitName(std::string_view name, std::string_view prefix, std::span<uint64_t> numbers);

}  // namespace kvtier

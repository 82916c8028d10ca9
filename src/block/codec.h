#pragma once

#include <cstddef>
#include <span>

// Lossless compression of one chunk, made for 16-bit floats. docs/format.md has the layout.
// Both functions are thread-safe, and take any alignment.

namespace kvtier {

/// `raw` is at most a chunk, and `into` has as much room. Returns how much of that it used, or 0 if
/// the chunk does not shrink enough to be worth decoding.
size_t CompressChunk(std::span<const std::byte> raw, std::span<std::byte> into);

/// `stored` may be any bytes at all. False unless they expand to exactly the size of `raw`.
[[nodiscard]] bool ExpandChunk(std::span<const std::byte> stored, std::span<std::byte> raw);

}  // namespace kvtier

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The values in S3's headers and documents. Times are nanoseconds since 1970.

namespace kvtier::s3 {

std::optional<uint64_t> ParseNumber(std::string_view text);
/// "2027-01-02T15:04:05.000Z"
std::optional<uint64_t> ParseIsoTime(std::string_view text);
/// "Sat, 02 Jan 2027 15:04:05 GMT"
std::optional<uint64_t> ParseHttpTime(std::string_view text);

struct ContentRange {
  uint64_t begin = 0;
  uint64_t end = 0;  ///< One past the last byte.
  uint64_t total = 0;
};

/// "bytes 0-99/1234"
std::optional<ContentRange> ParseContentRange(std::string_view text);

/// A key from a listing with `encoding-type=url`, where "+" is a space.
std::string DecodeKey(std::string text);

/// With spaces for its control characters.
std::string Printable(std::string text);

}  // namespace kvtier::s3

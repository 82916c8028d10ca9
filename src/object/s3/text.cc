#include "object/s3/text.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <memory>
#include <new>

namespace kvtier::s3 {
namespace {

std::optional<uint64_t> Nanoseconds(time_t seconds) {
  constexpr time_t kLatest = INT64_MAX / 1'000'000'000 - 1;  // Some keys expire in the year 9999.
  if (seconds < 0) return std::nullopt;
  return std::min(seconds, kLatest) * 1'000'000'000;
}

}  // namespace

std::optional<uint64_t> ParseNumber(std::string_view text) {
  uint64_t value = 0;
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  return error == std::errc() && end == last ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> ParseIsoTime(std::string_view text) {
  const std::string terminated(text);
  std::tm fields{};
  const char* rest = strptime(terminated.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (rest == nullptr) return std::nullopt;
  std::optional<uint64_t> time = Nanoseconds(timegm(&fields));
  if (time && *rest == '.') {
    uint64_t unit = 1'000'000'000;
    for (++rest; *rest >= '0' && *rest <= '9'; ++rest) *time += (*rest - '0') * (unit /= 10);
  }
  return time;
}

std::optional<uint64_t> ParseHttpTime(std::string_view text) {
  return Nanoseconds(curl_getdate(std::string(text).c_str(), nullptr));
}

std::optional<ContentRange> ParseContentRange(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  if (!text.starts_with(kUnit)) return std::nullopt;
  text.remove_prefix(kUnit.size());
  const size_t dash = text.find('-');
  const size_t slash = text.find('/', dash);
  if (slash == std::string_view::npos) return std::nullopt;
  const auto first = ParseNumber(text.substr(0, dash));
  const auto last = ParseNumber(text.substr(dash + 1, slash - dash - 1));
  const auto total = ParseNumber(text.substr(slash + 1));
  if (!first || !last || !total || *first > *last || *last >= *total) return std::nullopt;
  return ContentRange{.begin = *first, .end = *last + 1, .total = *total};
}

std::string DecodeKey(std::string text) {
  std::ranges::replace(text, '+', ' ');
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, text.c_str(), 0, &size), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(size)};
}

std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

}  // namespace kvtier::s3

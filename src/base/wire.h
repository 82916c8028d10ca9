#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

// Turns messages into bytes and back. A struct takes part by having a function `Fields(struct&)`
// that ties its members, or a `ForEachField` (see pool/stats_fields.h), and an enum by having a
// function `Last(enum)`. Numbers are little-endian, and a string or a list starts with its length
// in four bytes.

namespace kvtier::wire {

template <typename T>
concept Plain = std::is_integral_v<T> || std::is_enum_v<T>;
template <typename T>
concept Text = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;
/// Lets argument-dependent lookup find this namespace's functions for the types of others.
struct Tag {};
template <typename T>
concept Tied = requires(T& value) { Fields(value, Tag()); };

class Encoder {
 public:
  /// Starts again, keeping the memory.
  void Reset() { size_ = 0; }
  [[nodiscard]] std::span<std::byte> bytes() { return {bytes_.data(), size_}; }

  template <typename T>
  void Put(const T& value) {
    if constexpr (Plain<T>) {
      std::memcpy(Extend(sizeof(value)), &value, sizeof(value));
    } else if constexpr (Text<T>) {
      Put(static_cast<uint32_t>(value.size()));
      value.copy(reinterpret_cast<char*>(Extend(value.size())), value.size());
    } else if constexpr (requires { value.has_value(); }) {
      Put(value.has_value());
      if (value) Put(*value);
    } else if constexpr (requires { value.begin(); }) {
      Put(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) Put(item);
    } else if constexpr (requires { value.second; }) {
      Put(value.first);
      Put(value.second);
    } else if constexpr (!Tied<T>) {
      ForEachField(value, [&](const char*, const auto& field, auto) { Put(field); });
    } else {
      // Fields() serves both directions, and nothing is written through it here.
      std::apply([&](const auto&... fields) { (Put(fields), ...); },
                 Fields(const_cast<T&>(value), Tag()));
    }
  }

 private:
  std::byte* Extend(size_t size) {
    if (size_ + size > bytes_.size()) bytes_.resize(2 * (size_ + size));
    size_ += size;
    return bytes_.data() + size_ - size;
  }

  std::vector<std::byte> bytes_;
  size_t size_ = 0;
};

/// Takes any bytes at all. A string_view that it fills in points into them.
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  template <typename T>
  [[nodiscard]] bool Take(T& value) {
    if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
      static_assert(sizeof(T) == 1);
      uint8_t number = 0;
      if (!Take(number) || number > LimitOf<T>()) return false;
      value = static_cast<T>(number);
      return true;
    } else if constexpr (Plain<T>) {
      if (rest_.size() < sizeof(value)) return false;
      std::memcpy(&value, Skip(sizeof(value)), sizeof(value));
      return true;
    } else if constexpr (Text<T>) {
      uint32_t size = 0;
      if (!TakeLength(size)) return false;
      value = std::string_view(Skip(size), size);
      return true;
    } else if constexpr (requires { value.has_value(); }) {
      bool present = false;
      return Take(present) && (!present || Take(value.emplace()));
    } else if constexpr (requires { value.begin(); }) {
      return TakeList(value);
    } else if constexpr (requires { value.second; }) {
      return Take(value.first) && Take(value.second);
    } else if constexpr (!Tied<T>) {
      bool whole = true;
      ForEachField(value, [&](const char*, auto& field, auto) { whole = whole && Take(field); });
      return whole;
    } else {
      return std::apply([&](auto&... fields) { return (Take(fields) && ...); },
                        Fields(value, Tag()));
    }
  }

 private:
  template <typename T>
  static constexpr uint8_t LimitOf() {
    if constexpr (std::is_enum_v<T>) {
      return static_cast<uint8_t>(Last(T(), Tag()));
    } else {
      return 1;
    }
  }

  const char* Skip(size_t size) {
    const std::byte* at = rest_.data();
    rest_ = rest_.subspan(size);
    return reinterpret_cast<const char*>(at);
  }

  bool TakeLength(uint32_t& length) { return Take(length) && length <= rest_.size(); }

  template <typename T>
  bool TakeList(std::vector<T>& list) {
    // Only a modest length is believed before the items have borne it out.
    constexpr uint32_t kTrustedLength = 1024;
    uint32_t length = 0;
    if (!TakeLength(length)) return false;
    list.clear();
    list.reserve(std::min(length, kTrustedLength));
    while (list.size() < length) {
      if (!Take(list.emplace_back())) return false;
    }
    return true;
  }

  template <typename T, size_t kLength>
  bool TakeList(std::array<T, kLength>& list) {
    uint32_t length = 0;
    return Take(length) && length == kLength &&
           std::ranges::all_of(list, [&](T& item) { return Take(item); });
  }

  std::span<const std::byte> rest_;
};

}  // namespace kvtier::wire

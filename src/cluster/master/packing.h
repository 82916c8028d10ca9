#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace kvtier::cluster {

/// The bytes of a list of digests or numbers, which are little-endian.
template <typename List>
  requires std::has_unique_object_representations_v<typename List::value_type>
std::string_view Packed(const List& list) {
  return {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(*list.data())};
}

template <typename T>
std::string_view PackedOne(const T& value) {
  return Packed(std::span(&value, 1));
}

/// Appends to `list`. False if the bytes are not a whole number of items.
template <typename T>
  requires std::has_unique_object_representations_v<T>
bool Unpack(std::string_view bytes, std::vector<T>& list) {
  if (bytes.size() % sizeof(T) != 0) return false;
  if (bytes.empty()) return true;
  const size_t before = list.size();
  list.resize(before + bytes.size() / sizeof(T));
  std::memcpy(static_cast<void*>(list.data() + before), bytes.data(), bytes.size());
  return true;
}

}  // namespace kvtier::cluster

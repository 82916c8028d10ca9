#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kvtier::config {

inline constexpr size_t kMaxConfigBytes = size_t{256} << 10;

/// A YAML value. Unlike a YAML::Node, it has no cycles and is small and shallow even with every
/// alias followed, so code may walk it freely.
struct Node {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  int line = 0;
  std::string text{};
  /// A list's items, or a map's keys and values in turn, repeats included.
  std::vector<std::shared_ptr<const Node>> children{};
  bool aliased = false;  ///< An alias refers to it.
  bool literal = false;  ///< It was given as !!binary, so `text` means exactly its bytes.
};

/// Throws a Problem if a config of `size_bytes` is past the limit.
void CheckConfigSize(uint64_t size_bytes);

/// The one document in `text`; a null node if there is none. Throws a Problem.
std::shared_ptr<const Node> ParseYaml(std::string_view text);

}  // namespace kvtier::config

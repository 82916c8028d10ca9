#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kvtier/export.h"

namespace kvtier {

/// Everything but the key that decides a block's bytes: model, weights, dtype, layout and ranks.
/// Stores see only the blocks of their own namespace.
class KVTIER_API Namespace {
 public:
  /// The same as the empty name.
  Namespace() : Namespace(std::string_view()) {}
  explicit Namespace(std::string_view name);

  /// Two different maps never give the same namespace, and no map gives that of a name.
  static Namespace FromFields(const std::map<std::string, std::string>& fields);

  /// The form that records hold. See docs/format.md.
  [[nodiscard]] const std::string& encoded() const { return encoded_; }

 private:
  std::string encoded_;
};

}  // namespace kvtier

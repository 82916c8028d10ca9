#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "bindings/interpreter.h"
#include "kvtier/store.h"

namespace kvtier::python {

/// The `keys` of a call, as views of the caller's own str and bytes objects, which it keeps alive.
class KeyList {
 public:
  explicit KeyList(nb::handle keys);

  [[nodiscard]] Keys keys() const { return views_; }
  [[nodiscard]] size_t size() const { return views_.size(); }

 private:
  nb::tuple owners_;
  std::vector<std::string_view> views_;
};

/// The result views `parent`, which is a key or None.
Lineage ReadLineage(nb::handle parent, bool chain);

}  // namespace kvtier::python

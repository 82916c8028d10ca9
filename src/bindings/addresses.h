#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bindings/interpreter.h"

namespace kvtier::python {

/// kvtier.Addresses: a batch of buffers given as numbers. Immutable, and owns no memory.
class Addresses {
 public:
  using Run = std::span<const std::byte>;

  Addresses(nb::handle addresses, nb::handle sizes, nb::handle counts);

  /// The number of blocks.
  [[nodiscard]] size_t size() const { return starts_.size() - 1; }
  [[nodiscard]] size_t piece_count() const { return pieces_.size(); }
  [[nodiscard]] std::span<const Run> operator[](size_t block) const {
    return std::span(pieces_).subspan(starts_[block], starts_[block + 1] - starts_[block]);
  }

 private:
  std::vector<Run> pieces_;
  std::vector<size_t> starts_;  // Of each block's pieces, and then their end.
};

void BindAddresses(nb::module_& module);

}  // namespace kvtier::python

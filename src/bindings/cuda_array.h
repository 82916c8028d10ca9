#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bindings/array.h"
#include "bindings/interpreter.h"

namespace kvtier::python {

/// Borrows arrays through `__cuda_array_interface__`, and keeps them alive until it is destroyed,
/// with the GIL held.
class CudaArrayImporter {
 public:
  /// Empty if the object lacks the interface. The shape and strides last until the next import.
  std::optional<Array> Import(nb::handle object);

 private:
  std::vector<nb::object> owners_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
};

}  // namespace kvtier::python

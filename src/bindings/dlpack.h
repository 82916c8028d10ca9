#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "bindings/array.h"
#include "bindings/interpreter.h"

namespace kvtier::python {

/// Borrows tensors through DLPack, and keeps them alive until it is destroyed, with the GIL held.
class TensorImporter {
 public:
  /// Empty if the object does not speak DLPack. A producer that cannot name its current CUDA stream
  /// is asked to make `stream` wait for it.
  std::optional<Array> Import(nb::handle object, uintptr_t stream);

 private:
  struct Versioned;
  struct Exchange;
  struct Deleter {
    void operator()(Versioned* tensor) const;
  };

  const Exchange* FindExchange(nb::handle type);
  Array ImportDirectly(nb::handle object, const Exchange& exchange);
  Array ImportCapsule(nb::handle object, uintptr_t stream);
  Array Unwrap(nb::object owner, nb::handle object);
  static Array DescribeVersioned(const Versioned& tensor, nb::handle object);

  std::vector<std::unique_ptr<Versioned, Deleter>> tensors_;
  std::vector<nb::object> capsules_;
  // A batch nearly always holds one type, so its table is looked up once.
  nb::object last_type_;
  const Exchange* last_exchange_ = nullptr;
  std::optional<int32_t> last_gpu_;  // Where a tensor of that type last was, if on a GPU.
  uintptr_t last_stream_ = 0;        // That GPU's current stream, from the table.
};

}  // namespace kvtier::python

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bindings/array.h"
#include "bindings/interpreter.h"

namespace kvtier::python {

/// Borrows tensors through DLPack, and keeps them alive until it is destroyed, with the GIL held.
class TensorImporter {
 public:
  /// Empty if the object does not speak DLPack.
  std::optional<Array> Import(nb::handle object);

 private:
  struct Versioned;
  struct Exchange;
  struct Deleter {
    void operator()(Versioned* tensor) const;
  };

  const Exchange* FindExchange(nb::handle type);
  Array ImportCapsule(nb::handle object);
  static Array DescribeVersioned(const Versioned& tensor, nb::handle object);

  std::vector<std::unique_ptr<Versioned, Deleter>> tensors_;
  std::vector<nb::object> capsules_;
  // A batch nearly always holds one type, so its table is looked up once.
  nb::object last_type_;
  const Exchange* last_exchange_ = nullptr;
};

}  // namespace kvtier::python

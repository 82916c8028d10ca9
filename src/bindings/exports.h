#pragma once

#include <deque>
#include <optional>

#include "bindings/array.h"
#include "bindings/dlpack.h"
#include "bindings/interpreter.h"

namespace kvtier::python {

/// Borrows the memory of Python objects. Until it is destroyed, with the GIL held, they stay alive
/// and those with the buffer protocol cannot be resized.
class Exports {
 public:
  Exports() = default;
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  /// Empty if the object has neither the buffer protocol nor DLPack.
  std::optional<Array> Borrow(nb::handle object);

 private:
  /// Null, with a Python error pending, if the object refuses.
  const Py_buffer* Request(nb::handle object, int flags);
  Array BorrowAfterRefusal(nb::handle object);

  std::deque<Py_buffer> views_;  // A Py_buffer may point into itself, so it must not move.
  TensorImporter tensors_;
};

}  // namespace kvtier::python

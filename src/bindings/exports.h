#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "bindings/array.h"
#include "bindings/cuda_array.h"
#include "bindings/dlpack.h"
#include "bindings/interpreter.h"
#include "bindings/streams.h"

namespace kvtier::python {

/// Borrows the memory of Python objects. Until it is destroyed, with the GIL held, they stay alive
/// and those with the buffer protocol cannot be resized.
class Exports {
 public:
  Exports() = default;
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  /// Empty if the object has none of the buffer protocol, DLPack and the CUDA array interface.
  /// A GPU array that cannot name its stream is asked to make `stream` wait for it.
  std::optional<Array> Borrow(nb::handle object, uintptr_t stream = kDefaultStream);

 private:
  /// Null, with a Python error pending, if the object refuses.
  const Py_buffer* Request(nb::handle object, int flags);
  std::optional<Array> Import(nb::handle object, uintptr_t stream);
  Array BorrowAfterRefusal(nb::handle object, uintptr_t stream);

  std::deque<Py_buffer> views_;  // A Py_buffer may point into itself, so it must not move.
  TensorImporter tensors_;
  CudaArrayImporter cuda_arrays_;
};

}  // namespace kvtier::python

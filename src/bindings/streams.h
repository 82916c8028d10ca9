#pragma once

#include <cstdint>
#include <string_view>

#include "bindings/interpreter.h"

namespace kvtier::python {

/// CUDA's legacy default stream has the handles 0 and 1. Python's array protocols take only 1, and
/// the bindings keep only 0, so that streams can be compared.
inline constexpr uintptr_t kDefaultStream = 0;
inline constexpr uintptr_t kDefaultStreamAlias = 1;

constexpr uintptr_t Canonical(uintptr_t stream) {
  return stream == kDefaultStreamAlias ? kDefaultStream : stream;
}

/// Reads the argument `name`: a handle, or an object with `__cuda_stream__` or `cuda_stream`.
uintptr_t ReadStream(nb::handle stream, std::string_view name);

}  // namespace kvtier::python

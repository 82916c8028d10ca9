#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "bindings/interpreter.h"

namespace kvtier::python {

/// Non-negative integers in up to two dimensions.
struct Integers {
  std::vector<uint64_t> values;  ///< In C order.
  std::vector<size_t> shape;     ///< Empty for a single integer.
};

/// Reads the argument `name`: an integer, an integer array, or lists of those.
Integers ReadIntegers(nb::handle object, std::string_view name);

/// Reads a one-dimensional argument with an integer for each of `keys` keys.
std::vector<uint64_t> ReadIntegerPerKey(nb::handle object, std::string_view name, size_t keys);

/// Reads one integer of the argument `name`.
uint64_t ReadInteger(nb::handle object, std::string_view name);

}  // namespace kvtier::python

#pragma once

#include <cstdint>

namespace kvtier {

/// A number that no other process is likely to draw, from 1 to `most`. By default a signed integer
/// holds it.
uint64_t RandomId(uint64_t most = INT64_MAX);

}  // namespace kvtier

#include "base/random.h"

#include <random>

namespace kvtier {

uint64_t RandomId(uint64_t most) {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1, most)(source);
}

}  // namespace kvtier

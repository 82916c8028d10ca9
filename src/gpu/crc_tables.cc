#include "gpu/crc_tables.h"

#include "block/record.h"

namespace kvtier {
namespace {

static_assert(kernel::kMaxChunkBytes == kChunkBytes);

void Fill(kernel::Multiplier& multiplier, uint64_t constant) {
  for (uint64_t row = 0; row < 16; ++row) {
    for (uint64_t bits = 0; bits < 16; ++bits) {
      multiplier.rows[row][bits] = kernel::Multiply(bits << (4 * row), constant);
    }
  }
}

}  // namespace

const kernel::Tables& CrcTables() {
  static const kernel::Tables* const kTables = [] {
    auto* tables = new kernel::Tables;
    uint64_t power = uint64_t{1} << 63;
    for (uint64_t& entry : tables->powers) {
      entry = power;
      for (int bit = 0; bit < 8; ++bit) power = kernel::TimesX(power);
    }
    Fill(tables->multipliers.word, tables->powers[sizeof(uint64_t)]);
    Fill(tables->multipliers.stride, tables->powers[kernel::kLanes * kernel::kVectorBytes]);
    return tables;
  }();
  return *kTables;
}

uint64_t LengthTerm(uint64_t chunk_bytes) {
  // The register starts as all ones, and is inverted at the end.
  return ~kernel::Multiply(UINT64_MAX, CrcTables().powers[chunk_bytes]);
}

}  // namespace kvtier

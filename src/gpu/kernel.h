#pragma once

// The work of the copy kernel, as plain C++ with no headers, so that it compiles for a GPU without
// a toolkit and for the CPU alike. kernel.cu spreads it over a GPU's threads.
//
// A CRC is linear: that of a chunk is the XOR of a term for each word, namely the word times
// x^(8 * the bytes from its start to the chunk's end), and one that depends only on the length. So
// any thread can take any bytes, in any order. Polynomials are bit-reversed: the top bit is x^0.

#if defined(__CUDA__)
#define KVTIER_KERNEL_CODE __attribute__((device, always_inline)) inline
#define KVTIER_UNROLL _Pragma("unroll")
#else
#define KVTIER_KERNEL_CODE inline
#define KVTIER_UNROLL
#endif

namespace kvtier::kernel {

using U8 = __UINT8_TYPE__;
using U32 = __UINT32_TYPE__;
using U64 = __UINT64_TYPE__;

inline constexpr U32 kLanes = 32;  ///< The threads that share a segment.
inline constexpr U32 kBlockThreads = 256;
inline constexpr U32 kMaxChunkBytes = 64 * 1024;

/// Bytes of one chunk that are contiguous on both sides.
struct Segment {
  U64 from;
  U64 to;  ///< 0 to leave them uncopied.
  U32 size;
  U32 to_chunk_end;  ///< From the first of them.
};

/// A constant's products with every value of each four bits of a word. A row fills the banks of
/// shared memory exactly, so look-ups never collide.
struct Multiplier {
  U64 rows[16][16];
};

struct Multipliers {
  Multiplier word;    ///< By x^64.
  Multiplier stride;  ///< By x^(8 * the bytes between one lane's vectors).
};

struct Tables {
  Multipliers multipliers;
  U64 powers[kMaxChunkBytes + 8];  ///< x^(8 * index).
};

struct Arguments {
  const Tables* tables;
  const Segment* segments;
  U64* terms;  ///< Gets each segment's term of its chunk's CRC.
  U32 count;
};

struct alignas(16) Vector {
  U64 low;
  U64 high;
};

inline constexpr U32 kVectorBytes = sizeof(Vector);

KVTIER_KERNEL_CODE U64 TimesX(U64 value) {
  return (value >> 1) ^ ((value & 1) != 0 ? 0xC96C5795D7870F42 : 0);
}

KVTIER_KERNEL_CODE U64 Multiply(U64 left, U64 right) {
  U64 product = 0;
  for (U32 bit = 0; bit < 64; ++bit) product = TimesX(product) ^ ((left >> bit & 1) * right);
  return product;
}

KVTIER_KERNEL_CODE U64 Multiply(const Multiplier& by, U64 value) {
  U64 product = 0;
  for (U32 row = 0; row < 16; ++row) {
    // A GPU's registers have 32 bits.
    const auto half = static_cast<U32>(row < 8 ? value : value >> 32);
    product ^= by.rows[row][half >> (row % 8 * 4) & 15];
  }
  return product;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the addresses are a GPU's.
KVTIER_KERNEL_CODE Vector LoadVector(U64 at) {
  Vector vector;
#if defined(__CUDA__)
  asm volatile("ld.global.v2.u64 {%0, %1}, [%2];" : "=l"(vector.low), "=l"(vector.high) : "l"(at));
#else
  __builtin_memcpy(&vector, reinterpret_cast<const Vector*>(at), sizeof(Vector));
#endif
  return vector;
}

KVTIER_KERNEL_CODE void StoreVector(U64 at, Vector vector) {
#if defined(__CUDA__)
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" : : "l"(at), "l"(vector.low), "l"(vector.high));
#else
  __builtin_memcpy(reinterpret_cast<Vector*>(at), &vector, sizeof(Vector));
#endif
}

KVTIER_KERNEL_CODE U64 CopyByte(const Tables& tables, const Segment& segment, U32 at) {
  const U8 byte = *reinterpret_cast<const U8*>(segment.from + at);
  if (segment.to != 0) *reinterpret_cast<U8*>(segment.to + at) = byte;
  return Multiply(U64{byte} << 56, tables.powers[segment.to_chunk_end - at + 7]);
}
// NOLINTEND(performance-no-int-to-ptr)

/// Loads from `skew` bytes past an aligned address, which takes two aligned loads.
KVTIER_KERNEL_CODE Vector LoadSkewed(U64 at, U32 skew) {
  const Vector first = LoadVector(at - skew);
  const Vector second = LoadVector(at - skew + kVectorBytes);
  const U64 low = skew < 8 ? first.low : first.high;
  const U64 middle = skew < 8 ? first.high : second.low;
  const U64 high = skew < 8 ? second.low : second.high;
  const U32 bits = skew % 8 * 8;
  return {low >> bits | middle << 1 << (63 - bits), middle >> bits | high << 1 << (63 - bits)};
}

/// Copies every kLanes-th vector from `at` until `end`, and returns their term.
template <bool kSkewed>
KVTIER_KERNEL_CODE U64 CopyVectors(const Tables& tables, const Multipliers& by,
                                   const Segment& segment, U32 at, U32 end) {
  constexpr U32 kStride = kLanes * kVectorBytes;
  constexpr U32 kInFlight = kSkewed ? 1 : 4;  // Loads that wait for the bus together.
  const auto skew = static_cast<U32>((segment.from + at) % kVectorBytes);
  Vector sum{0, 0};
  U32 last = at;
  while (at < end) {
    Vector vectors[kInFlight] = {};
    KVTIER_UNROLL
    for (U32 i = 0; i < kInFlight; ++i) {
      const U64 from = segment.from + at + i * kStride;
      if (at + i * kStride < end) vectors[i] = kSkewed ? LoadSkewed(from, skew) : LoadVector(from);
    }
    KVTIER_UNROLL
    for (U32 i = 0; i < kInFlight; ++i, at += kStride) {
      if (at >= end) continue;
      if (segment.to != 0) StoreVector(segment.to + at, vectors[i]);
      sum = {Multiply(by.stride, sum.low) ^ vectors[i].low,
             Multiply(by.stride, sum.high) ^ vectors[i].high};
      last = at;
    }
  }
  return Multiply(Multiply(by.word, sum.low) ^ sum.high,
                  tables.powers[segment.to_chunk_end - last - 8]);
}

/// Does one lane's share of a segment. The XOR of all lanes' results is the segment's term.
/// It touches no byte outside the segment.
KVTIER_KERNEL_CODE U64 CopyLane(const Tables& tables, const Multipliers& by, const Segment& segment,
                                U32 lane) {
  // Stores are aligned. Fewer than kLanes bytes are left over at each end.
  auto begin = static_cast<U32>(-(segment.to != 0 ? segment.to : segment.from) % kVectorBytes);
  const auto skew = static_cast<U32>((segment.from + begin) % kVectorBytes);
  if (begin < skew) begin += kVectorBytes;
  if (begin > segment.size) begin = segment.size;
  const U32 overhang = (kVectorBytes - skew) % kVectorBytes;
  const U32 rest = segment.size - begin;
  const U32 end = begin + (rest > overhang ? (rest - overhang) / kVectorBytes * kVectorBytes : 0);

  U64 term = 0;
  if (const U32 at = begin + lane * kVectorBytes; at < end) {
    term = skew == 0 ? CopyVectors<false>(tables, by, segment, at, end)
                     : CopyVectors<true>(tables, by, segment, at, end);
  }
  if (lane < begin) term ^= CopyByte(tables, segment, lane);
  if (end + lane < segment.size) term ^= CopyByte(tables, segment, end + lane);
  return term;
}

}  // namespace kvtier::kernel

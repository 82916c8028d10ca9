#include "block/crc_copy.h"

#include <isa-l/crc64.h>

#include <algorithm>
#include <array>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace kvtier {
namespace {

/// Short enough that the second pass finds the bytes in the first-level cache.
constexpr size_t kStepBytes = 1024;

uint64_t CopyPortably(uint64_t crc, std::byte* to, const std::byte* from, size_t size,
                      CopyMode /*mode*/, const std::byte* /*upcoming*/ = nullptr) {
  for (size_t done = 0; done < size; done += 8 * kStepBytes) {
    const size_t step = std::min(8 * kStepBytes, size - done);
    std::memcpy(to + done, from + done, step);
    crc = Crc64(crc, {from + done, step});
  }
  return crc;
}

#if defined(__x86_64__)

constexpr size_t kLineBytes = 64;

/// Copies the whole cache lines of the destination with `CopyLines`, and both ends portably.
template <auto CopyLines>
uint64_t CopyAligned(uint64_t crc, std::byte* to, const std::byte* from, size_t size, CopyMode mode,
                     const std::byte* upcoming) {
  if (size < 8 * kLineBytes) return CopyPortably(crc, to, from, size, mode);
  const size_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
  const size_t tail = (size - head) % kLineBytes;
  crc = CopyPortably(crc, to, from, head, mode);
  crc = CopyLines(crc, to + head, from + head, size - head - tail, mode, upcoming);
  return CopyPortably(crc, to + size - tail, from + size - tail, tail, mode);
}

__attribute__((target("avx2"))) uint64_t CopyLinesAvx2(uint64_t crc, std::byte* to,
                                                       const std::byte* from, size_t size,
                                                       CopyMode mode,
                                                       const std::byte* /*upcoming*/) {
  if (mode == CopyMode::kCached) return CopyPortably(crc, to, from, size, mode);
  for (size_t done = 0; done < size; done += kStepBytes) {
    const size_t step = std::min(kStepBytes, size - done);
    for (size_t at = done; at < done + step; at += sizeof(__m256i)) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
    }
    crc = Crc64(crc, {from + done, step});
  }
  return crc;
}

// The fused kernel keeps four lines of remainders. Folding one forward multiplies it by a power of
// x, which leaves the message's remainder unchanged, and adds the line that is being copied. What
// is left at the end is a 64-byte message with the same CRC, which ISA-L finishes.

/// x to the power `exponent`, modulo the polynomial, with its bits reversed.
consteval int64_t PowerOfX(size_t exponent) {
  constexpr uint64_t kPolynomial = 0xC96C5795D7870F42;
  uint64_t value = uint64_t{1} << 63;
  for (size_t i = 0; i < exponent; ++i) value = (value >> 1) ^ ((value & 1) * kPolynomial);
  return static_cast<int64_t>(value);
}

#define KVTIER_AVX512 __attribute__((target("avx512f,vpclmulqdq")))

/// Moves `sum` forward by `kBytes` and adds `line`. The exponents are one short, since a product
/// of bit-reversed values comes out shifted by one.
template <size_t kBytes>
KVTIER_AVX512 inline __m512i Fold(__m512i sum, __m512i line) {
  constexpr int64_t kLow = PowerOfX(8 * kBytes + 63);
  constexpr int64_t kHigh = PowerOfX(8 * kBytes - 1);
  constexpr int kXorOfThree = 0x96;
  const __m512i factors = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                   _mm512_clmulepi64_epi128(sum, factors, 0x11), line, kXorOfThree);
}

template <CopyMode kMode>
KVTIER_AVX512 inline __m512i MoveLine(std::byte* to, const std::byte* from, size_t at) {
  const __m512i line = _mm512_loadu_si512(from + at);
  if constexpr (kMode == CopyMode::kStreaming) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), line);
  } else {
    _mm512_store_si512(to + at, line);
  }
  return line;
}

template <CopyMode kMode>
KVTIER_AVX512 uint64_t FoldLines(uint64_t crc, std::byte* to, const std::byte* from, size_t size,
                                 const std::byte* upcoming) {
  constexpr size_t kStride = 4 * kLineBytes;
  const __m512i start = _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, static_cast<int64_t>(~crc));
  __m512i a = _mm512_xor_si512(MoveLine<kMode>(to, from, 0), start);
  __m512i b = MoveLine<kMode>(to, from, kLineBytes);
  __m512i c = MoveLine<kMode>(to, from, 2 * kLineBytes);
  __m512i d = MoveLine<kMode>(to, from, 3 * kLineBytes);
  size_t at = kStride;
  for (; at + kStride <= size; at += kStride) {
    if (upcoming != nullptr) {
      for (size_t line = at - kStride; line < at; line += kLineBytes) {
        __builtin_prefetch(upcoming + line, /*rw=*/0, /*locality=*/2);
      }
    }
    a = Fold<kStride>(a, MoveLine<kMode>(to, from, at));
    b = Fold<kStride>(b, MoveLine<kMode>(to, from, at + kLineBytes));
    c = Fold<kStride>(c, MoveLine<kMode>(to, from, at + 2 * kLineBytes));
    d = Fold<kStride>(d, MoveLine<kMode>(to, from, at + 3 * kLineBytes));
  }
  a = Fold<kLineBytes>(Fold<2 * kLineBytes>(a, c), Fold<2 * kLineBytes>(b, d));
  for (; at < size; at += kLineBytes) a = Fold<kLineBytes>(a, MoveLine<kMode>(to, from, at));
  alignas(kLineBytes) std::array<std::byte, kLineBytes> rest;
  _mm512_store_si512(rest.data(), a);
  return Crc64(~uint64_t{0}, rest);
}

uint64_t CopyLinesAvx512(uint64_t crc, std::byte* to, const std::byte* from, size_t size,
                         CopyMode mode, const std::byte* upcoming) {
  return mode == CopyMode::kStreaming
             ? FoldLines<CopyMode::kStreaming>(crc, to, from, size, upcoming)
             : FoldLines<CopyMode::kCached>(crc, to, from, size, upcoming);
}

#endif

}  // namespace

uint64_t Crc64(uint64_t crc, std::span<const std::byte> bytes) {
  return crc64_ecma_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::vector<CopyKernel> CopyKernels() {
  std::vector<CopyKernel> kernels;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) {
    kernels.push_back({"avx512", CopyAligned<CopyLinesAvx512>});
  }
  if (__builtin_cpu_supports("avx2")) kernels.push_back({"avx2", CopyAligned<CopyLinesAvx2>});
#endif
  kernels.push_back({"portable", CopyPortably});
  return kernels;
}

uint64_t CopyWithCrc64(uint64_t crc, std::byte* to, const std::byte* from, size_t size,
                       CopyMode mode, const std::byte* upcoming) {
  static const auto kFastest = CopyKernels().front().run;
  return kFastest(crc, to, from, size, mode, upcoming);
}

void FinishStreaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace kvtier

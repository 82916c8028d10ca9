#include "block/codec.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "block/record.h"

// A float's sign and exponent take few values, and the rest of it is noise. So the even and the odd
// bytes are coded apart, and only those that shrink. Which is which depends on the data.

namespace kvtier {
namespace {

using PlaneBytes = std::span<const std::byte>;
using PlaneLength = uint16_t;

constexpr size_t kMaxPlaneBytes = kChunkBytes / 2;
static_assert(kMaxPlaneBytes <= UINT16_MAX);

constexpr size_t PlaneSize(size_t chunk_bytes, size_t plane) {
  return (chunk_bytes + 1 - plane) / 2;
}

/// Decoding is not worth a saving of a sixteenth or less.
constexpr size_t WorthwhileBelow(size_t bytes) { return bytes - bytes / 16; }

/// Whether a sample of the plane repeats its values over 1.5 times as often as noise does. If not,
/// a byte holds about 7.4 bits or more, and the plane need not be read in full.
bool LooksSkewed(std::span<const std::byte> raw, size_t plane) {
  constexpr size_t kRuns = 16;
  constexpr size_t kRunBytes = 64;
  // Even, and not a power of two, which would visit the same channels of each token.
  const size_t step = raw.size() / (2 * kRuns) * 2 + kRunBytes;
  std::array<uint16_t, 256> seen{};
  size_t samples = 0;
  size_t equal_pairs = 0;
  for (size_t run = 0; run < raw.size(); run += step) {
    for (size_t i = run + plane; i < std::min(run + kRunBytes, raw.size()); i += 2, ++samples) {
      equal_pairs += seen[static_cast<uint8_t>(raw[i])]++;
    }
  }
  const size_t pairs = samples * (samples - 1) / 2;
  return 2 * seen.size() * equal_pairs > 3 * pairs;
}

void SplitPlanes(std::span<const std::byte> raw, std::byte* even, std::byte* odd) {
  for (size_t i = 0; i < raw.size() / 2; ++i) {
    even[i] = raw[2 * i];
    odd[i] = raw[2 * i + 1];
  }
  if (raw.size() % 2 != 0) even[raw.size() / 2] = raw.back();
}

void JoinPlanes(const std::byte* even, const std::byte* odd, std::span<std::byte> raw) {
  for (size_t i = 0; i < raw.size() / 2; ++i) {
    raw[2 * i] = even[i];
    raw[2 * i + 1] = odd[i];
  }
  if (raw.size() % 2 != 0) raw.back() = even[raw.size() / 2];
}

/// What one thread codes with. It holds no lock and no thread, so fork() does it no harm.
class PlaneCoder {
 public:
  static PlaneCoder& OfThisThread() {
    // On the heap, so that threads that never come here do not pay for it.
    thread_local const auto coder = std::make_unique<PlaneCoder>();
    return *coder;
  }

  std::span<std::byte> Scratch(size_t plane, size_t chunk_bytes) {
    return std::span(scratch_.at(plane)).first(PlaneSize(chunk_bytes, plane));
  }

  /// The frame's size, if it is worthwhile and fits.
  std::optional<size_t> Encode(PlaneBytes plane, std::span<std::byte> into) {
    if (!encoder_ && !MakeEncoder()) return std::nullopt;
    const size_t size =
        ZSTD_compress2(encoder_.get(), into.data(), into.size(), plane.data(), plane.size());
    if (ZSTD_isError(size) != 0 || size >= WorthwhileBelow(plane.size())) return std::nullopt;
    return size;
  }

  bool Decode(PlaneBytes frame, std::span<std::byte> plane) {
    // zstd would also take a series of frames, and its formats from before 1.0.
    if (frame.size() < sizeof(uint32_t) || Load<uint32_t>(frame.data()) != ZSTD_MAGICNUMBER ||
        ZSTD_findFrameCompressedSize(frame.data(), frame.size()) != frame.size())
      return false;
    if (!decoder_) decoder_.reset(ZSTD_createDCtx());
    return decoder_ && ZSTD_decompressDCtx(decoder_.get(), plane.data(), plane.size(), frame.data(),
                                           frame.size()) == plane.size();
  }

 private:
  bool MakeEncoder() {
    encoder_.reset(ZSTD_createCCtx());
    if (!encoder_) return false;
    // Chance matches cost space and time, so find little but long runs, and leave it to Huffman.
    ZSTD_CCtx_setParameter(encoder_.get(), ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(encoder_.get(), ZSTD_c_minMatch, 7);
    ZSTD_CCtx_setParameter(encoder_.get(), ZSTD_c_hashLog, 6);
    return true;
  }

  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> encoder_{nullptr, ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decoder_{nullptr, ZSTD_freeDCtx};
  std::array<std::array<std::byte, kMaxPlaneBytes>, 2> scratch_{};
};

}  // namespace

size_t CompressChunk(std::span<const std::byte> raw, std::span<std::byte> into) {
  if (raw.size() <= sizeof(PlaneLength) || raw.size() > kChunkBytes || into.size() < raw.size())
    return 0;
  const std::array skewed = {LooksSkewed(raw, 0), LooksSkewed(raw, 1)};
  if (!skewed[0] && !skewed[1]) return 0;

  PlaneCoder& coder = PlaneCoder::OfThisThread();
  const std::array planes = {coder.Scratch(0, raw.size()), coder.Scratch(1, raw.size())};
  SplitPlanes(raw, planes[0].data(), planes[1].data());
  size_t used = sizeof(PlaneLength);
  for (const size_t i : {0, 1}) {
    const std::span<std::byte> room = into.first(raw.size()).subspan(used);
    std::optional<size_t> size = skewed.at(i) ? coder.Encode(planes.at(i), room) : std::nullopt;
    if (!size) {
      size = planes.at(i).size();
      if (*size > room.size()) return 0;
      std::memcpy(room.data(), planes.at(i).data(), *size);
    }
    if (i == 0) Emit(into.data(), static_cast<PlaneLength>(*size));
    used += *size;
  }
  return used < WorthwhileBelow(raw.size()) ? used : 0;
}

bool ExpandChunk(std::span<const std::byte> stored, std::span<std::byte> raw) {
  if (stored.size() < sizeof(PlaneLength) || raw.size() > kChunkBytes) return false;
  const auto length = Load<PlaneLength>(stored.data());
  stored = stored.subspan(sizeof length);
  if (length > stored.size()) return false;

  PlaneCoder& coder = PlaneCoder::OfThisThread();
  std::array planes = {stored.first(length), stored.subspan(length)};
  for (const size_t i : {0, 1}) {
    const std::span<std::byte> scratch = coder.Scratch(i, raw.size());
    if (planes.at(i).size() == scratch.size()) continue;
    if (!coder.Decode(planes.at(i), scratch)) return false;
    planes.at(i) = scratch;
  }
  JoinPlanes(planes[0].data(), planes[1].data(), raw);
  return true;
}

}  // namespace kvtier

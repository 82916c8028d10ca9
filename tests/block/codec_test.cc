#include "block/codec.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <random>
#include <thread>
#include <vector>

#include "block/record.h"

namespace kvtier {
namespace {

class Codec : public testing::Test {
 protected:
  using Chunk = std::vector<std::byte>;

  /// The upper `width` bytes of normally distributed floats: 2 is bf16 and 4 is fp32.
  Chunk Floats(size_t size, size_t width = 2) {
    std::normal_distribution<float> normal;
    Chunk chunk;
    while (chunk.size() < size) {
      const auto bits = std::bit_cast<uint32_t>(normal(random_));
      for (size_t i = 4 - width; i < 4; ++i)
        chunk.push_back(static_cast<std::byte>(bits >> (8 * i)));
    }
    return {chunk.begin(), chunk.begin() + static_cast<ptrdiff_t>(size)};
  }

  Chunk Noise(size_t size, unsigned values = 256) {
    Chunk chunk(size);
    for (std::byte& byte : chunk) byte = static_cast<std::byte>(random_() % values);
    return chunk;
  }

  static Chunk Of(std::initializer_list<uint8_t> bytes) {
    const auto view = std::as_bytes(std::span(bytes));
    return {view.begin(), view.end()};
  }

  /// Each buffer has its exact size, for the sanitizer to guard.
  static Chunk Compress(const Chunk& raw) {
    Chunk room(raw.size());
    return {room.begin(), room.begin() + static_cast<ptrdiff_t>(CompressChunk(raw, room))};
  }

  /// The ratio of a round trip, which must be exact: 1 if the chunk is left raw, and 0 if not
  /// exact.
  static double Ratio(const Chunk& raw) {
    const Chunk stored = Compress(raw);
    if (stored.empty()) return 1;
    Chunk back(raw.size(), std::byte{0xa5});
    if (!ExpandChunk(stored, back) || back != raw) return 0;
    return static_cast<double>(raw.size()) / static_cast<double>(stored.size());
  }

  std::mt19937 random_{1};
};

TEST_F(Codec, ShrinksWhatIsSkewedAndLeavesNoise) {
  const Chunk bf16 = Floats(kChunkBytes);
  EXPECT_GT(Ratio(bf16), 1.45);
  EXPECT_GT(Ratio({bf16.begin() + 1, bf16.end()}), 1.45);
  EXPECT_GT(Ratio(Floats(kChunkBytes, 4)), 1.1);
  EXPECT_GT(Ratio(Noise(kChunkBytes, 64)), 1.3);
  EXPECT_GT(Ratio(Chunk(kChunkBytes)), 1000);
  Chunk half_used = Noise(kChunkBytes / 2);
  half_used.resize(kChunkBytes);
  EXPECT_GT(Ratio(half_used), 1.9);
  EXPECT_EQ(Ratio(Noise(kChunkBytes)), 1);
}

TEST_F(Codec, NoiseThatTheSampleMissesIsLeftToo) {
  Chunk chunk = Noise(kChunkBytes);
  std::fill_n(chunk.begin(), 64, std::byte{0});
  EXPECT_EQ(Ratio(chunk), 1);
}

TEST_F(Codec, EveryBf16PatternComesBack) {
  Chunk chunk = Floats(kChunkBytes);
  for (uint32_t pattern = 0; pattern <= UINT16_MAX;) {
    for (size_t at = 0; at < chunk.size(); at += 16, ++pattern)
      std::memcpy(&chunk[at], &pattern, 2);
    EXPECT_GT(Ratio(chunk), 1) << pattern;
  }
}

TEST_F(Codec, EveryLengthComesBack) {
  for (size_t size = 0; size < 600; ++size) {
    EXPECT_GE(Ratio(Floats(size)), 1) << size;
    EXPECT_GE(Ratio(Chunk(size)), size < 100 ? 1 : 2) << size;
  }
}

TEST_F(Codec, ReadsTheDocumentedLayout) {
  // Three even bytes as they are, then a frame whose one block repeats 7 twice.
  const Chunk stored = Of({3, 0, 1, 2, 3, 0x28, 0xb5, 0x2f, 0xfd, 0x20, 2, 0x13, 0, 0, 7});
  Chunk raw(5);
  EXPECT_TRUE(ExpandChunk(stored, raw));
  EXPECT_EQ(raw, Of({1, 7, 2, 7, 3}));
}

TEST_F(Codec, RefusesAnotherLength) {
  for (const Chunk& raw : {Floats(1000), Chunk(1000)}) {
    Chunk stored = Compress(raw);
    for (const size_t size : {0, 998, 999, 1001, 1002, 1 << 20}) {
      Chunk other(size);
      EXPECT_FALSE(ExpandChunk(stored, other)) << size;
    }
    Chunk back(raw.size());
    for (auto end = stored.begin(); end != stored.end(); ++end) {
      EXPECT_FALSE(ExpandChunk(Chunk(stored.begin(), end), back));
    }
    stored.push_back(std::byte{0});
    EXPECT_FALSE(ExpandChunk(stored, back));
  }
}

TEST_F(Codec, SurvivesDamageAndStillWorks) {
  for (const Chunk& raw : {Floats(4001), Noise(4001, 3), Chunk(4001)}) {
    const Chunk intact = Compress(raw);
    ASSERT_FALSE(intact.empty());
    Chunk back(raw.size());
    int refused = 0;
    for (int round = 0; round < 3000; ++round) {
      Chunk stored = intact;
      for (int hit = 0; hit <= round % 4; ++hit)
        stored[random_() % stored.size()] = static_cast<std::byte>(random_());
      refused += ExpandChunk(stored, back) ? 0 : 1;
    }
    EXPECT_GT(refused, 0);
    EXPECT_GT(Ratio(raw), 1);
  }
}

TEST_F(Codec, WorksOnManyThreadsAndAfterFork) {
  const Chunk raw = Floats(kChunkBytes);
  const double ratio = Ratio(raw);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([&] { EXPECT_EQ(Ratio(raw), ratio); });
  threads.clear();
  const pid_t child = fork();
  if (child == 0) _exit(Ratio(raw) == ratio ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace kvtier

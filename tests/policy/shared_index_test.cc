#include <gtest/gtest.h>

#include <algorithm>

#include "tier/shared/object_index.h"

namespace kvtier::shared_index_test {
namespace {

constexpr uint64_t kBytes = 4096;

class SharedIndex {
 public:
  explicit SharedIndex(Eviction kind) : index_(PolicyFactoryFor(kind), {{}, std::nullopt, 0}, {}) {}

  static Digest DigestOf(uint64_t chain, uint64_t depth) {
    return {Hash64("", chain << 8 | depth), 1};
  }

  /// Looks a chain up, and stores the rest. Returns its hits.
  size_t Request(uint64_t chain, size_t length) {
    std::vector<Digest> digests;
    while (digests.size() < length) digests.push_back(DigestOf(chain, digests.size()));
    std::vector<uint8_t> found(length);
    index_.Find(digests, found, Probe::kUse);
    const auto run = static_cast<size_t>(std::ranges::find(found, 0) - found.begin());
    for (size_t i = run; i < length; ++i) {
      const Sighting written{{digests[i], {}}, kBytes, 0, i > 0 ? digests[i - 1] : Digest()};
      index_.Add({&written, 1}, Now(), /*intact=*/true);
    }
    return run;
  }

  std::vector<Sighting> ShrinkTo(uint64_t blocks) {
    index_.FindOrphans(
        [&](auto digests, auto found) { index_.Find(digests, found, Probe::kPeek); });
    return index_.TakeVictims(blocks * kBytes, SIZE_MAX);
  }
  void Lose(Digest digest) { index_.Drop({&digest, 1}, Now(), Doubt::kGone); }

 private:
  ObjectIndex index_;
};

TEST(SharedTierEviction, LearnsALoopThatDoesNotFit) {
  const auto hits = [](Eviction kind) {
    SharedIndex index(kind);
    size_t total = 0;
    for (uint64_t i = 0; i < 1500; ++i) {
      total += index.Request(i % 150, 8);
      index.ShrinkTo(800);
    }
    return total;
  };
  EXPECT_EQ(hits(Eviction::kPrefixAwareLru), 0);
  EXPECT_GT(hits(Eviction::kAdaptive), 1500 * 8 * 3 / 10);
}

TEST(SharedTierEviction, TakesOrphansBeforeOlderBlocks) {
  SharedIndex index(Eviction::kAdaptive);
  index.Request(0, 8);
  index.Request(1, 8);
  index.Lose(SharedIndex::DigestOf(1, 2));
  EXPECT_EQ(index.ShrinkTo(10).size(), 5);
  EXPECT_EQ(index.Request(0, 8), 8);
  EXPECT_EQ(index.Request(1, 8), 2);
}

}  // namespace
}  // namespace kvtier::shared_index_test

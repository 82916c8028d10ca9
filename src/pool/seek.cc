#include "pool/seek.h"

#include <algorithm>
#include <vector>

namespace kvtier {
namespace {

constexpr size_t kAskedPerRound = 128;
constexpr size_t kAskedOfTheMaster = 4096;

/// Which of `unknown` to ask about next, by index and in order. The last is always the furthest
/// block that the answers will settle.
std::vector<size_t> ChooseSample(const Stack& stack, std::span<const Digest> unknown) {
  const size_t stride = CeilDiv(unknown.size(), kAskedPerRound);
  const auto doubted = [&](size_t i) {
    return std::ranges::any_of(stack.shared(), [&](ObjectTier* tier) {
      return tier->index().DoubtOf(unknown[i]) != Doubt::kNone;
    });
  };
  std::vector<size_t> sample;
  for (size_t i = 0; i < unknown.size() && sample.size() < 2 * kAskedPerRound; ++i) {
    if (i % stride == stride - 1 || i + 1 == unknown.size() || doubted(i)) sample.push_back(i);
  }
  return sample;
}

size_t SeekInSharedTiers(const Stack& stack, ScopeStamp stamp, std::span<const Digest> chain,
                         Deadline deadline) {
  // Most often the first is new to everyone, and the rest need not be looked at.
  uint8_t first = 0;
  stack.Inquire(stamp, chain.first(1), {&first, 1}, deadline);
  if (first == 0) return 0;

  std::vector<uint8_t> known(chain.size());
  stack.Find(chain, known, Probe::kUse);
  std::vector<size_t> places;
  std::vector<Digest> unknown;
  for (size_t i = 1; i < chain.size(); ++i) {
    if (known[i] != 0) continue;
    places.push_back(i);
    unknown.push_back(chain[i]);
  }
  size_t present = 0;              // All before this are there.
  size_t absent = unknown.size();  // This one is not.
  while (present < absent && Now() < deadline) {
    const auto open = std::span(unknown).subspan(present, absent - present);
    const std::vector<size_t> sample = ChooseSample(stack, open);
    std::vector<Digest> asked(sample.size());
    std::ranges::transform(sample, asked.begin(), [&](size_t i) { return open[i]; });
    std::vector<uint8_t> found(sample.size());
    stack.Inquire(stamp, asked, found, deadline);
    const auto hits = static_cast<size_t>(std::ranges::find(found, 0) - found.begin());
    if (hits < sample.size()) absent = present + sample[hits];
    if (hits > 0) present += sample[hits - 1] + 1;
  }
  return present < places.size() ? places[present] : chain.size();
}

size_t SeekInCluster(const Stack& stack, std::span<const Digest> chain, Deadline deadline) {
  size_t run = 0;
  for (size_t asked = 0; run == asked && run < chain.size();) {
    const auto some = chain.subspan(run, std::min(kAskedOfTheMaster, chain.size() - run));
    std::vector<uint8_t> found(some.size());
    stack.Find(some, found, Probe::kPeek);
    stack.remote()->Inquire(some, found, false, deadline);
    asked += some.size();
    run += static_cast<size_t>(std::ranges::find(found, 0) - found.begin());
  }
  return run;
}

}  // namespace

size_t SeekRun(const Stack& stack, ScopeStamp stamp, std::span<const Digest> chain,
               Deadline deadline) {
  const size_t run = stack.remote() != nullptr ? SeekInCluster(stack, chain, deadline) : 0;
  if (run == chain.size() || !stack.asks_shared()) return run;
  return run + SeekInSharedTiers(stack, stamp, chain.subspan(run), deadline);
}

}  // namespace kvtier

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "block/identity.h"
#include "policy/eviction_policy.h"

namespace kvtier::workloads_test {
namespace {

constexpr size_t kCapacity = 800;
using Request = std::vector<uint32_t>;
using Trace = std::vector<Request>;

/// A tier of equal blocks. A hit needs every rank's block, and ranks take turns to put batches.
class Cache {
 public:
  Cache(Eviction kind, uint32_t ranks) : policy_(MakePolicy(kind)), ranks_(ranks) {}

  double HitPercent(const Trace& trace) {
    constexpr size_t kBatch = 8;
    double hits = 0;
    double all = 0;
    for (const Request& request : trace) {
      size_t run = request.size();
      for (uint32_t rank = 0; rank < ranks_; ++rank) run = Lookup(request, run, rank);
      hits += static_cast<double>(run);
      all += static_cast<double>(request.size());
      for (size_t first = run; first < request.size(); first += kBatch) {
        for (uint32_t rank = 0; rank < ranks_; ++rank) {
          for (size_t i = first; i < std::min(first + kBatch, request.size()); ++i)
            Put(request[i] * ranks_ + rank, i == 0 ? kNoSlot : At(request[i - 1] * ranks_ + rank));
        }
      }
    }
    return 100 * hits / all;
  }

  /// The same, but each request is one key, and they come in batches.
  double UnrelatedHitPercent(const Trace& trace) {
    constexpr size_t kBatch = 16;
    size_t hits = 0;
    for (size_t first = 0; first + kBatch <= trace.size(); first += kBatch) {
      const auto batch = std::span(trace).subspan(first, kBatch);
      used_.clear();
      for (const Request& request : batch) {
        if (At(request[0]) != kNoSlot) used_.push_back(At(request[0]));
      }
      policy_->Use(used_);
      hits += used_.size();
      for (const Request& request : batch) {
        if (At(request[0]) == kNoSlot) Put(request[0], kNoSlot);
      }
    }
    return 100 * static_cast<double>(hits) / static_cast<double>(trace.size());
  }

  [[nodiscard]] uint64_t MemoryBytes() const { return policy_->MemoryBytes(); }

 private:
  static uint64_t IdOf(uint32_t key) { return Hash64("", key); }

  Slot& At(uint32_t key) {
    if (key >= slots_.size()) slots_.resize(2 * size_t{key} + 1);
    return slots_[key];
  }

  size_t Lookup(const Request& request, size_t most, uint32_t rank) {
    used_.clear();
    while (used_.size() < most && At(request[used_.size()] * ranks_ + rank) != kNoSlot)
      used_.push_back(At(request[used_.size()] * ranks_ + rank));
    policy_->Use(used_);
    return used_.size();
  }

  void Put(uint32_t key, Slot parent) {
    if (At(key) != kNoSlot) return policy_->Use({&At(key), 1});
    auto slot = static_cast<Slot>(keys_.size());
    if (slot <= kCapacity * ranks_) {
      keys_.push_back(0);
    } else {
      slot = policy_->Victim(parent, [](Slot) { return false; });
      policy_->NoteEviction(slot, IdOf(keys_[slot]));
      policy_->Erase(slot);
      At(keys_[slot]) = kNoSlot;
    }
    keys_[slot] = key;
    At(key) = slot;
    policy_->Insert(slot, parent, {IdOf(key), 4096});
  }

  std::unique_ptr<EvictionPolicy> policy_;
  uint32_t ranks_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> keys_{0};
  std::vector<Slot> used_;
};

/// The parameter is the length of a chain: 1 is unrelated keys.
class Workloads : public testing::TestWithParam<size_t> {
 protected:
  /// The adaptive policy's hit ratio less the better LRU's, in points.
  static double Lead(const Trace& trace, uint32_t ranks = 1) {
    const auto hits = [&](Eviction kind) { return Cache(kind, ranks).HitPercent(trace); };
    return hits(Eviction::kAdaptive) -
           std::max(hits(Eviction::kLru), hits(Eviction::kPrefixAwareLru));
  }

  static Trace Then(Trace first, const Trace& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  Request Grown(Request request, size_t blocks) {
    while (blocks-- > 0) request.push_back(next_key_++);
    return request;
  }
  /// New chains that would fill the tier so many times.
  Trace Scan(double fills) {
    Trace chains(static_cast<size_t>(fills * static_cast<double>(fit_)));
    for (Request& chain : chains) chain = Grown({}, GetParam());
    return chains;
  }
  Trace Loop(double fills) {
    const Trace chains = Scan(fills);
    Trace trace;
    while (trace.size() < length_) trace.push_back(chains[trace.size() % chains.size()]);
    return trace;
  }
  Trace Zipf(double fills) {
    const Trace chains = Scan(fills);
    Trace trace;
    while (trace.size() < length_) {
      const double rank = std::pow(static_cast<double>(chains.size()), Uniform());
      trace.push_back(chains[static_cast<size_t>(rank) - 1]);
    }
    return trace;
  }
  Trace Even(double fills) {
    const Trace chains = Scan(fills);
    Trace trace;
    while (trace.size() < length_) trace.push_back(chains[random_() % chains.size()]);
    return trace;
  }
  /// The more recently a chain was used, the likelier it is to be next. LRU is the best for this.
  Trace Recent() {
    Trace stack;
    Trace trace;
    while (trace.size() < length_) {
      const auto depth = static_cast<size_t>(Wait(static_cast<double>(fit_) / 3));
      if (Uniform() < 0.3 || depth >= stack.size()) {
        stack.push_back(Grown({}, GetParam()));
      } else {
        const auto chosen = stack.end() - 1 - static_cast<ptrdiff_t>(depth);
        std::rotate(chosen, chosen + 1, stack.end());
      }
      trace.push_back(stack.back());
    }
    return trace;
  }
  /// Each chain comes back once, just before LRU would evict it.
  Trace Twice() {
    std::multimap<double, Request> calendar;
    for (double time = 0; calendar.size() < length_; ++time) {
      const Request chain = Grown({}, GetParam());
      calendar.emplace(time, chain);
      calendar.emplace(time + static_cast<double>(fit_) * (0.25 + 0.2 * Uniform()), chain);
    }
    return InOrder(calendar);
  }
  /// Long prompts that seldom return, among conversations that each have a pace of their own.
  Trace Conversations() {
    const Request system_prompt = Grown({}, 2);
    std::multimap<double, Request> calendar;
    for (double start = 0; calendar.size() < 3000; ++start) {
      const bool chat = Uniform() < 0.3;
      Request chain = Grown(system_prompt, chat ? 4 + random_() % 8 : 20 + random_() % 40);
      const double pace = Uniform() < 0.5 ? 30 : 120;
      double time = start;
      do {
        calendar.emplace(time, chain);
        chain = Grown(chain, 1 + random_() % 3);
        time += pace * (0.5 + Uniform());
      } while (Uniform() < (chat ? 0.8 : 0.05));
    }
    return InOrder(calendar);
  }

  const size_t fit_ = kCapacity / GetParam();
  const size_t length_ = 25 * fit_;

 private:
  static Trace InOrder(const std::multimap<double, Request>& calendar) {
    Trace trace;
    for (const auto& [time, request] : calendar) trace.push_back(request);
    return trace;
  }
  double Uniform() { return static_cast<double>(random_()) / 0x1p32; }
  double Wait(double mean) { return -mean * std::log1p(-Uniform()); }

  std::mt19937 random_{1};
  uint32_t next_key_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Chains, Workloads, testing::Values(1, 8));

TEST_P(Workloads, KeepsPartOfALoopThatDoesNotFit) { EXPECT_GT(Lead(Loop(1.5)), 30); }

TEST_P(Workloads, KeepsAWorkingSetThroughScans) {
  const Trace hot = Scan(0.6);
  Trace trace;
  for (int round = 0; round < 10; ++round) trace = Then(Then(Then(trace, hot), hot), Scan(1.5));
  EXPECT_GT(Lead(trace), 5);
}

TEST_P(Workloads, KeepsPopularChains) { EXPECT_GT(Lead(Zipf(20)), 1); }

TEST_P(Workloads, MatchesLruWhereLruIsBest) {
  EXPECT_GT(Lead(Recent()), -0.5);
  EXPECT_GT(Lead(Twice()), -0.5);
}

TEST_P(Workloads, MatchesLruThroughAChangeHalfway) {
  EXPECT_GT(Lead(Then(Twice(), Recent())), -0.5);
  EXPECT_GT(Lead(Then(Recent(), Twice())), -0.5);
  EXPECT_GT(Lead(Then(Zipf(4), Zipf(4))), -0.5);
  EXPECT_GT(Lead(Then(Loop(0.9), Loop(0.9))), -0.5);
}

TEST_P(Workloads, DoesNotTakeANewWorkingSetForAScan) {
  const Trace first = Even(1.2);
  EXPECT_GT(Lead(Then(first, Loop(0.9))), -0.5);
}

TEST_P(Workloads, ForgetsWhatItLearnedOfALoop) {
  const Trace first = Loop(1.5);
  const Trace both = Then(first, Recent());
  EXPECT_GT(2 * Lead(both) - Lead(first), -5) << "in the second half";
}

TEST_P(Workloads, StopsGrowingItsMetadata) {
  Cache cache(Eviction::kAdaptive, 1);
  cache.HitPercent(Scan(100));
  EXPECT_LT(cache.MemoryBytes(), 1500 * kCapacity);
}

class Chats : public Workloads {};
INSTANTIATE_TEST_SUITE_P(Any, Chats, testing::Values(1));

TEST_P(Chats, BeatsLruOnConversationsWithOneRankOrSeveral) {
  const Trace trace = Conversations();
  const double alone = Lead(trace);
  EXPECT_GT(alone, 8);
  EXPECT_GT(Lead(trace, 4), 0.75 * alone);
}

class Unrelated : public Workloads {
 protected:
  static double BatchedLead(const Trace& trace) {
    return Cache(Eviction::kAdaptive, 1).UnrelatedHitPercent(trace) -
           Cache(Eviction::kLru, 1).UnrelatedHitPercent(trace);
  }
};
INSTANTIATE_TEST_SUITE_P(Keys, Unrelated, testing::Values(1));

TEST_P(Unrelated, KeepsUpWithLruInBatches) {
  EXPECT_GT(BatchedLead(Loop(1.5)), 30);
  EXPECT_GT(BatchedLead(Zipf(20)), -0.5);
  EXPECT_GT(BatchedLead(Even(1.2)), -0.5);
  EXPECT_GT(BatchedLead(Then(Recent(), Twice())), -0.5);
}

TEST_P(Unrelated, TakesLittleMemoryForEachKey) {
  constexpr Slot kKeys = 100'000;
  const auto policy = MakePolicy(Eviction::kAdaptive);
  for (Slot slot = 1; slot <= kKeys; ++slot) policy->Insert(slot, kNoSlot, {Hash64("", slot), 1});
  EXPECT_LT(policy->MemoryBytes(), 40 * kKeys);
}

}  // namespace
}  // namespace kvtier::workloads_test

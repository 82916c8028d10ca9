// Real stores on both sides of the socket, in one process so that the sanitizers see both, while
// owners come and go.

#include <random>
#include <set>
#include <thread>

#include "support/rig.h"

namespace kvtier {
namespace {

/// The parameter says whether the clients may take over.
class HandoverStress : public Rig, public testing::WithParamInterface<bool> {
 protected:
  /// Stores with equal configs would share the pool directly.
  Store OpenStore(uint32_t number, bool attach_only) {
    Config config = config_;
    config.timeouts.flush_s += number;
    config.host.attach_only = attach_only;
    return Store::Open(config).value();
  }

  /// Returns the hits.
  static size_t Step(Store& store, std::mt19937& random, std::vector<View>& kept,
                     std::string& copy) {
    const size_t chain = random() % 20;
    const size_t size = 1 + chain * 7919 % 100000;
    const Names names = Chain("k", 1 + random() % 6, chain * 10);
    const std::vector<std::string_view> keys = Views(names);
    const unsigned verb = random() % 100;
    Names bytes;
    bytes.reserve(keys.size());
    BufferList buffers;
    for (const std::string_view key : keys) {
      bytes.push_back(verb < 35 ? Payload(key, size) : std::string(size, '?'));
      buffers.Add(bytes.back().data(), size);
    }
    size_t hits = 0;
    if (verb < 35) {
      EXPECT_TRUE(store.Put(keys, buffers));
    } else if (verb < 75) {
      const Statuses statuses = store.Get(keys, buffers).value();
      for (size_t i = 0; i < keys.size(); ++i) {
        if (statuses[i] != Status::kOk) continue;
        EXPECT_TRUE(bytes[i] == Payload(keys[i], size)) << keys[i];
        ++hits;
      }
    } else if (verb < 83) {
      // The last view may have outlived its owner.
      EXPECT_TRUE(kept.empty() ||
                  std::ranges::equal(kept[0].bytes(), std::as_bytes(std::span(copy))));
      kept = store.Pin(keys).value();
      copy = kept[0].status() == Status::kOk ? Payload(keys[0], size) : "";
    } else if (verb < 91) {
      auto rooms = store.Reserve({keys.data(), 1}, std::vector<uint64_t>{size}).value();
      if (rooms[0].status() != Status::kOk) return 0;
      std::memcpy(rooms[0].bytes().data(), Payload(keys[0], size).data(), size);
      EXPECT_TRUE(store.Commit(rooms));
    } else if (verb < 97) {
      EXPECT_TRUE(store.Prefetch(keys));
      EXPECT_LE(store.Lookup(keys).value(), keys.size());
    } else if (verb < 99) {
      EXPECT_TRUE(store.Remove(keys));
    } else {
      (void)store.Flush();  // It may report the owner's leaving.
    }
    return hits;
  }

  void RunClient(uint32_t number, const std::stop_token& stop) {
    std::mt19937 random(number);
    std::vector<View> kept;
    std::string copy;
    while (!stop.stop_requested()) {
      Store store = OpenStore(number, !GetParam());
      for (int step = 0; step < 100 && !stop.stop_requested(); ++step) {
        const size_t hits = Step(store, random, kept, copy);
        const Stats stats = store.GetStats().value();
        if (stats.role != "attached") continue;
        attached_hits_ += hits;
        const std::scoped_lock lock(mutex_);
        epochs_.insert(stats.epoch);
      }
    }
  }

  size_t Epochs() {
    const std::scoped_lock lock(mutex_);
    return epochs_.size();
  }

  std::atomic<size_t> attached_hits_ = 0;
  std::mutex mutex_;
  std::set<uint64_t> epochs_;
};

INSTANTIATE_TEST_SUITE_P(, HandoverStress, testing::Bool(),
                         [](const auto& test) { return test.param ? "takeover" : "attach_only"; });

TEST_P(HandoverStress, GivesOnlyRightBytesAndLeaksNoPin) {
  config_.tiers = {MemoryTier(2 * kMiB), Disk(5 * kMiB)};
  std::vector<std::jthread> clients;
  for (uint32_t number = 1; number <= 3; ++number) {
    clients.emplace_back([this, number](const std::stop_token& stop) { RunClient(number, stop); });
  }
  while (Epochs() < 5) {
    const Store store = OpenStore(0, false);
    const size_t enough = attached_hits_ + 60;
    ASSERT_TRUE(Eventually([&] { return attached_hits_ >= enough; }));
  }
  const Store last = OpenStore(0, false);
  clients.clear();
  EXPECT_TRUE(Eventually([&] {
    const Stats stats = last.GetStats().value();
    return stats.role == "owner" && stats.clients == 0 &&
           stats.tiers[0].pinned_bytes + stats.tiers[1].pinned_bytes == 0;
  }));
}

}  // namespace
}  // namespace kvtier

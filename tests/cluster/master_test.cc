#include "cluster/master/master.h"

#include <gtest/gtest.h>

#include <random>

#include "cluster/master/directory.h"
#include "cluster/master/placement.h"

namespace kvtier::cluster::master_test {

constexpr Deadline kNever = Deadline::max();

Receipt::Standing Fill(Master& master, const Peer& peer, uint64_t blocks) {
  EXPECT_TRUE(master.Join({peer}, {}, /*displace=*/true, kNever));
  std::optional<std::vector<Holding>> part(std::in_place);
  for (uint64_t i = 0; i < blocks; ++i) part->push_back({{i, 1}, kInMemory});
  return master.Resync(peer, 0, [&] { return std::exchange(part, {}); }, kNever)->standing;
}

TEST(BlockDirectoryTest, AgreesWithAMapAsItGrowsShrinksAndIsSwept) {
  constexpr uint64_t kBlocks = 1500;
  BlockDirectory directory(2);
  std::map<std::pair<uint64_t, Holder>, uint8_t> model;
  std::vector<Digest> digests;
  digests.reserve(kBlocks);
  for (uint64_t i = 0; i < kBlocks; ++i) digests.push_back({i, 0});
  std::mt19937_64 random(1);
  for (int round = 0; round < 60; ++round) {
    const Holder holder = 1 + random() % 4;
    std::vector<Holding> changes;
    for (int i = 0; i < 1000; ++i) {
      const bool adds = random() % 10 < (round / 15 % 2 == 0 ? 8U : 1U);
      changes.push_back(
          {digests[random() % kBlocks], static_cast<uint8_t>(adds ? 1 + random() % 7 : 0)});
      model[{changes.back().digest.low, holder}] = changes.back().tiers;
    }
    directory.Apply(holder, changes);
    Holders dead;
    if (round % 7 == 6) dead = {1 + random() % 4, 1 + random() % 4, 1 + random() % 4};
    directory.Sweep(dead, {});
    std::erase_if(model, [&](const auto& entry) {
      return entry.second == 0 || dead.contains(entry.first.second);
    });

    decltype(model) found;
    Census census;
    const Spots spots = directory.Find(digests);
    for (uint64_t i = 0; i < kBlocks; ++i) {
      for (const Spot spot : spots.of(i)) {
        found[{i, spot.holder()}] = spot.tiers();
        ++census[spot.holder()];
      }
    }
    ASSERT_TRUE(found == model && spots.all.size() == model.size()) << round;
    ASSERT_TRUE(directory.Count() == census) << round;
  }
}

TEST(PlacerTest, ABlockByItselfGoesWhereThereIsRoomWhileThereIsAny) {
  std::mt19937_64 random(1);
  for (const PutPlacement placement : {PutPlacement::kMostAvailable, PutPlacement::kRandom}) {
    std::vector<Candidate> nodes(20);
    for (Candidate& node : nodes) node = {.capacity_bytes = 2000, .room_bytes = random() % 2000};
    std::vector<uint64_t> rooms;
    rooms.reserve(nodes.size());
    for (const Candidate& node : nodes) rooms.push_back(node.room_bytes);
    PutRequest request{.placement = placement, .affinity = PutAffinity::kNone};
    for (uint64_t i = 0; i < 1000; ++i) {
      request.digests.push_back({i, 1});
      request.sizes.push_back(1 + random() % 100);
    }
    const Placer::Plan plan = Placer(request, nodes).Route({}, std::vector<Placer::Group>(1000));
    for (size_t i = 0; i < request.sizes.size(); ++i) {
      const uint64_t size = request.sizes[i];
      const uint64_t most = std::ranges::max(rooms);
      uint64_t& room = rooms.at(plan.blocks.at(i).value());
      const uint64_t least = placement == PutPlacement::kRandom ? size : most;
      ASSERT_TRUE(most < size || room >= least) << i;
      room -= std::min(room, size);
    }
    EXPECT_EQ(std::ranges::max(rooms), 0U);
  }
}

TEST(MasterTest, ASilentNodeComesBackWithItsBlocksAndTheHashIsThatOfTheGenerations) {
  std::atomic<int> seconds = 0;
  const auto clock = [&] { return TimePoint(std::chrono::seconds(seconds)); };
  const auto master = Master::Start({}, MakeMemoryState(4, clock)).value();
  const Peer peer{"a", 1, "127.0.0.1:1"};
  Fill(*master, peer, 1);
  const std::array<Digest, 1> block{{{0, 1}}};
  seconds = 3;
  EXPECT_TRUE(master->Locate({}, block, kNever)->peers.empty());
  ASSERT_TRUE(master->MergeGenerations({{1, 2}, {3, 0}}, kNever));
  const Generations merged = master->MergeGenerations({{1, 5}}, kNever).value();
  const Receipt receipt = master->Report(peer, 0, {}, {}, kNever).value();
  EXPECT_EQ(receipt.standing, Receipt::Standing::kInStep);
  EXPECT_EQ(receipt.generations_hash, HashOf(merged));
  EXPECT_TRUE(master->Locate({}, block, kNever)->peers == std::vector{peer});
}

TEST(MasterTest, LookupsStayRightWhileNodesComeAndGoAndNothingIsLeftBehind) {
  constexpr uint64_t kBlocks = 500;
  const auto master = Master::Start({.silence = std::chrono::hours(1),
                                     .expiry = std::chrono::hours(1),
                                     .reaper_interval = std::chrono::milliseconds(1),
                                     .index_shards = 4})
                          .value();
  const Peer steady{"steady", 1, "127.0.0.1:1"};
  Fill(*master, steady, kBlocks);
  const auto churn = [&](const char* id) {
    for (uint64_t run = 1; run <= 20; ++run) {
      const Peer peer{id, run, "127.0.0.1:2"};
      EXPECT_EQ(Fill(*master, peer, 4 * kBlocks), Receipt::Standing::kInStep);
      EXPECT_TRUE(master->RoutePut(peer, {.digests = {{run, 2}}, .sizes = {1}}, kNever));
      if (run % 2 == 0) std::ignore = master->Leave(peer, kNever);
    }
  };
  std::vector<Digest> digests;
  digests.reserve(kBlocks);
  for (uint64_t i = 0; i < kBlocks; ++i) digests.push_back({i, 1});
  const std::jthread one(churn, "one");
  const std::jthread two(churn, "two");
  const Deadline deadline = Now() + std::chrono::minutes(1);
  while (master->stats().leaves < 20 || master->stats().locations != kBlocks) {
    ASSERT_LT(Now(), deadline);
    const Locations found = master->Locate({}, digests, kNever).value();
    const auto index = std::ranges::find(found.peers, steady) - found.peers.begin();
    for (const auto& replicas : found.blocks) ASSERT_EQ(std::ranges::count(replicas, index), 1);
  }
}

}  // namespace kvtier::cluster::master_test

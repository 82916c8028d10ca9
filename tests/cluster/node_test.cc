#include <fcntl.h>
#include <fmt/format.h>

#include <future>
#include <thread>

#include "cluster/node_rig.h"

namespace kvtier::cluster::node_test {

constexpr size_t kSize = 5000;

class NodeTest : public testing::Test {
 protected:
  NodeTest() { line_->StartMaster(); }

  /// Returns once these nodes have told the new master all that they know.
  void RestartMaster(std::initializer_list<NodeRig*> nodes) {
    line_->StartMaster();
    for (NodeRig* node : nodes) EXPECT_TRUE(node->session_->Flush());
  }

  const std::shared_ptr<MasterLine> line_ = std::make_shared<MasterLine>();
  const Names keys_ = Chain("k", 8);
  const Names tail_ = Chain("k", 4, 4);
};

TEST_F(NodeTest, ARemovalOutlivesTheMastersThatANodeNeverMet) {
  NodeRig away(line_, "away");
  NodeRig stays(line_, "stays");
  away.Share(keys_, kSize);
  away.As("", "other");
  away.Share(keys_, kSize);
  away.Stop();
  stays.Share(Chain("own", 3), kSize);
  EXPECT_THAT(stays.Remove(tail_), AllAre(Status::kMiss));
  RestartMaster({&stays});
  // The only node that was there is replaced, and the one that knows of it then restarts too.
  NodeRig heir(line_, "heir");
  heir.Share(Chain("new", 2), kSize);
  stays.Stop();
  heir.Stop();
  line_->StartMaster();
  heir.Start();
  away.Start();
  EXPECT_EQ(away.Hits(tail_, kSize), 0);
  away.As("", "other");
  EXPECT_EQ(away.Hits(keys_, kSize), 8);

  // Those that missed nothing lose nothing, and it is not made up for twice.
  away.As("");
  away.Share(keys_, kSize);
  stays.Start();
  RestartMaster({&heir, &stays, &away});
  away.Start();
  EXPECT_EQ(away.Hits(keys_, kSize) + stays.Blocks() + heir.Blocks(), 8 + 3 + 2);
}

TEST_F(NodeTest, ANodeDropsANamespaceWhoseRemovalsTheLogHasForgotten) {
  line_->StartMaster(/*removal_log_bytes=*/100);
  NodeRig away(line_, "away");
  NodeRig stays(line_, "stays");
  away.Share(keys_, kSize);
  away.Stop();
  stays.Remove(tail_);
  stays.Remove(Chain("absent", 4));
  away.Start();
  EXPECT_EQ(away.Hits(tail_, kSize) + stays.Hits(tail_, kSize), 0);
}

TEST_F(NodeTest, ANodeDoesNotStartBeforeItHasCaughtUpHoweverLongThatTakes) {
  NodeRig away(line_, "away");
  away.Share(keys_, kSize);
  away.Stop();
  NodeRig(line_, "remover").Remove(tail_);
  line_->log_reads.Close();
  auto started = std::async(std::launch::async, [&] { away.Start(); });
  line_->log_reads.AwaitArrival();
  EXPECT_EQ(started.wait_for(std::chrono::milliseconds(3200)), std::future_status::timeout);
  line_->log_reads.Open();
  started.get();
  EXPECT_EQ(away.Hits(keys_, kSize), 4);
}

TEST_F(NodeTest, ADriveThatComesLateLosesWhatWasRemovedThoughNothingCouldKeepANote) {
  NodeRig node(line_, "a");
  node.Share(keys_, kSize);
  node.Stop();
  NodeRig(line_, "remover").Remove(tail_);
  const std::filesystem::path aside = node.Drive().native() + ".aside";
  rename(node.Drive(), aside);
  WriteAll(node.Drive(), "not a folder");
  node.Start();
  ASSERT_EQ(node.Hits(keys_, kSize), 0);
  ASSERT_EQ(renameat2(AT_FDCWD, aside.c_str(), AT_FDCWD, node.Drive().c_str(), RENAME_EXCHANGE), 0);
  EXPECT_TRUE(Eventually([&] { return node.Lookup(keys_) == 4; }));
  node.Start();
  EXPECT_EQ(node.Hits(keys_, kSize), 4);
}

TEST_F(NodeTest, ARemovalFindsTheBlocksThatItsEntryInTheLogTookFirst) {
  NodeRig holder(line_, "holder");
  NodeRig remover(line_, "remover");
  holder.Share(keys_, kSize);
  line_->node_lists.Close();
  auto removed = std::async(std::launch::async, [&] { return remover.Remove(tail_); });
  EXPECT_TRUE(Eventually([&] { return holder.Blocks() == 4; }));
  line_->node_lists.Open();
  EXPECT_THAT(removed.get(), AllAre(Status::kOk));
  EXPECT_THAT(remover.Remove(tail_), AllAre(Status::kMiss));
}

TEST_F(NodeTest, ANodeServesNoMoreByTheTimeThatItLeaves) {
  NodeRig leaver(line_, "leaver");
  NodeRig reader(line_, "reader");
  leaver.Share(keys_, kSize);
  line_->leaves.Close();
  const std::jthread stopper([&] { leaver.Stop(); });
  line_->leaves.AwaitArrival();
  EXPECT_EQ(reader.Hits(keys_, kSize), 0);
  line_->leaves.Open();
}

TEST_F(NodeTest, APeerThatWasLeftOutGetsReplicasAsSoonAsItHasRestarted) {
  NodeRig writer(line_, "writer", {.replicas = 2});
  NodeRig peer(line_, "peer");
  peer.Share(Chain("theirs", 1), kSize);
  ASSERT_EQ(writer.Lookup(Chain("theirs", 1)), 1);
  peer.Stop();
  ASSERT_EQ(writer.Hits(Chain("theirs", 1), kSize), 0);
  ASSERT_EQ(writer.network().Stats().silent_peers, 1);
  peer.Start();
  writer.Share(keys_, kSize);
  EXPECT_EQ(peer.Blocks(), 1 + 8);
}

TEST_F(NodeTest, ReplicasWaitForAMasterAndAFlushDoesNot) {
  NodeRig writer(line_, "writer", {.replicas = 2});
  NodeRig peer(line_, "peer");
  line_->StopMaster();
  writer.Share(keys_, kSize);
  RestartMaster({&peer, &writer});
  EXPECT_TRUE(Eventually([&] { return peer.Blocks() == 8; }));
}

TEST_F(NodeTest, ADrainDoesNotCountWhatItCouldNotRead) {
  NodeRig node(line_, "a");
  const NodeRig peer(line_, "b");
  node.Share(keys_, kSize);
  Faults& faults = node.FaultsOf();
  node.Start();
  faults.read_errno = EIO;
  const net::DrainReport report = node.network().Drain(net::Ample(), false).value();
  EXPECT_EQ(report.copied + report.elsewhere, 0);
}

TEST_F(NodeTest, NothingRemovedOrClearedIsLeftAfterThreeNodesWorkAndRestartAtOnce) {
  constexpr int kTurns = 18;
  std::deque<NodeRig> nodes;
  nodes.emplace_back(line_, "0", ClusterConfig{.replicas = 2});
  nodes.emplace_back(line_, "1", ClusterConfig{.affinity = PutAffinity::kNone});
  nodes.emplace_back(line_, "2", ClusterConfig{.cache_remote_fetches = false, .replicas = 3});
  const auto keys_of = [](size_t node, int turn) {
    return Chain(fmt::format("{}/{}/", node, turn), 3);
  };
  const auto space_of = [](size_t node, int turn) {
    return turn % 5 == 4 ? fmt::format("{}/{}", node, turn) : "test";
  };
  const auto size_of = [](int turn) { return turn % 3 == 0 ? 100'000 : kSize; };
  std::array<std::atomic<int>, 3> turns{};
  std::array<std::vector<int>, 3> gone;
  const auto work = [&](size_t own) {
    NodeRig& node = nodes[own];
    for (int turn = 0; turn < kTurns; turns[own] = ++turn) {
      node.As("", space_of(own, turn));
      EXPECT_THAT(node.Put(keys_of(own, turn), size_of(turn)), AllAre(Status::kOk));
      if (turn % 2 == 0) std::ignore = node.session_->Flush();
      for (size_t other = 0; other < nodes.size(); ++other) {
        const int theirs = turns[other];
        node.As("", space_of(other, theirs));
        node.Lookup(keys_of(other, theirs));
        node.Hits(keys_of(other, theirs), size_of(theirs));
      }
      node.As("", space_of(own, turn));
      // Either fails if it meets a node that is stopping.
      if (turn % 5 == 4 ? node.Clear().has_value()
                        : node.Remove(keys_of(own, turn)).front() != Status::kIoError)
        gone[own].push_back(turn);
      if (turn == 4 + 5 * static_cast<int>(own)) node.Start();
    }
  };
  {
    const std::array<std::jthread, 3> threads{std::jthread(work, 0), std::jthread(work, 1),
                                              std::jthread(work, 2)};
  }
  for (size_t own = 0; own < nodes.size(); ++own) {
    EXPECT_FALSE(gone[own].empty());
    for (const int turn : gone[own]) {
      for (NodeRig& node : nodes) {
        node.As("", space_of(own, turn));
        EXPECT_EQ(node.Hits(keys_of(own, turn), size_of(turn)), 0) << own << " " << turn;
      }
    }
  }
  for (NodeRig& node : nodes) node.As("");
  for (NodeRig& node : nodes) std::ignore = node.session_->Flush();
  nodes[0].Share(keys_, kSize);
  for (NodeRig& node : nodes)
    EXPECT_TRUE(Eventually([&] { return node.Hits(keys_, kSize) == keys_.size(); }));
}

/// Peers of which the first fails after a block's header, while the test stores that block.
struct TwoReplicas final : Remote {
  void Fetch(std::span<PeerFetch* const> ops, Deadline, const Opened& opened) override {
    PeerFetch& op = *ops.front();
    op.lease.size = kSize;
    op.lease.write_id = 1;
    op.header.resize(HeaderBytes({op.block.scope, op.block.key, kSize}));
    had_room = opened(op) && !op.mirror.empty();
    between();
    kept_room = opened(op) && !op.mirror.empty();
  }
  void Inquire(std::span<const Digest>, std::span<uint8_t>, bool, Deadline) override {}
  void Put(std::span<WriteOp* const>, Deadline) override {}
  void Replicate(std::span<WriteOp* const>) override {}
  Result<> Flush(uint64_t, TimePoint&, Deadline) override { return {}; }
  Result<> Remove(ScopeStamp, std::span<const Digest>, std::span<uint8_t>, Deadline) override {
    return {};
  }
  Result<> Clear(uint64_t, Deadline) override { return {}; }
  void CatchUp(Deadline) override {}
  ClusterStats Stats() override { return {}; }

  std::function<void()> between;
  bool had_room = false;
  bool kept_room = false;
};

using ReplicaReadTest = Rig;

TEST_F(ReplicaReadTest, TheNextReplicaIsNotReadIntoRoomThatHasBeenGivenBack) {
  config_.cluster.emplace();
  Open({MemoryTier(kMiB)});
  TwoReplicas peers;
  peers.between = [&] { Put({"k"}, kSize); };
  pool_.lock()->stack().SetRemote(&peers);
  Get({"k"}, kSize);
  EXPECT_TRUE(peers.had_room);
  EXPECT_FALSE(peers.kept_room);
}

}  // namespace kvtier::cluster::node_test

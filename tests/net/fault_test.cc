#include <thread>

#include "net/net_rig.h"

namespace kvtier::net {
namespace {

using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

size_t CountIn(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

RecordHeader HeaderFor(const Scope& scope, std::string_view key, size_t size) {
  const BlockInfo block{&scope, key, size, 1};
  RecordHeader header(HeaderBytes(block));
  StartHeader(header, block, {});
  const std::string bytes = Payload(key, size);
  SetChunkCrc(header, 0, Crc64(0, std::as_bytes(std::span(bytes))));
  SealWithCrc(header);
  return header;
}

Answer Found(const RecordHeader& header) {
  return {Finding::kFound, {reinterpret_cast<const char*>(header.data()), header.size()}};
}

Result<> WriteText(Connection& connection, std::string text) {
  return connection.Write(std::array{iovec{text.data(), text.size()}}, Ample());
}

class NetFaults : public NetRig {
 protected:
  /// The peer is now one that shakes hands, reads a request, follows the script, and waits.
  void Script(std::function<void(Connection&)> script) {
    Dial(credentials_);
    scripted_ = {};
    peer_.address = HostPort{"127.0.0.1", listener_.port()}.Text();
    scripted_ = std::jthread([this, script = std::move(script)] {
      Connection connection(listener_.Accept(Ample()).value().socket);
      EXPECT_TRUE(
          Handshake::For(credentials_, Tls::End::kServer)->Run(connection, "127.0.0.1", Ample()));
      EXPECT_TRUE(connection.Next(Ample()));
      script(connection);
      EXPECT_TRUE(connection.socket().HungUp(Ample()));
    });
  }
  void TearDown() override { transport_ = nullptr; }

  Listener listener_ = Listener::Open({"127.0.0.1", 0}).value();
  std::jthread scripted_;
};

TEST_F(NetFaults, APeerThatRefusesIsAnErrorThatNamesIt) {
  Serve({MemoryTier(kMiB)});
  server_ = nullptr;
  EXPECT_THAT(Fetch({"k"}, 10), AllAre(Status::kIoError));
  EXPECT_THAT(Failure(), HasSubstr("node \"b\" at " + peer_.address + ": cannot connect"));
  EXPECT_THAT(Store({"k"}, 10), Each(WriteState::kFailed));
}

TEST_F(NetFaults, ASilentPeerTimesOut) {
  Dial(credentials_);
  peer_.address = HostPort{"127.0.0.1", listener_.port()}.Text();
  EXPECT_THAT(Fetch(Chain("k", 200), 10, Soon()), AllAre(Status::kTimeout));
  EXPECT_THAT(Store(Chain("k", 4), kMiB, Soon()), Each(WriteState::kTimeout));
  EXPECT_EQ(transport_->Ask(peer_, "?", Soon()).error().code, ErrorCode::kTimeout);
}

TEST_F(NetFaults, APeerThatTricklesTimesOutAndFinishedBlocksStay) {
  const RecordHeader first = HeaderFor(scope_, "a", 60'000);
  const RecordHeader second = HeaderFor(scope_, "b", 60'000);
  Script([&](Connection& connection) {
    connection.Queue(Blocks{{Found(first)}});
    EXPECT_TRUE(WriteText(connection, Payload("a", 60'000)));
    EXPECT_TRUE(connection.Next(Ample()));
    connection.Queue(Blocks{{Found(second)}});
    while (WriteText(connection, "x")) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  });
  EXPECT_THAT(Fetch({"a", "b"}, 60'000, Now() + std::chrono::seconds(1)),
              ElementsAre(Status::kOk, Status::kTimeout));
}

TEST_F(NetFaults, AnotherBlockIsNeverAccepted) {
  const Scope tenant("red", "test", 0);
  const Scope later("", "test", 1);
  for (const auto& [scope, key] :
       {std::pair<const Scope*, std::string>{&scope_, "other"}, {&tenant, "k"}, {&later, "k"}}) {
    Script([header = HeaderFor(*scope, key, 100), key = key](Connection& connection) {
      connection.Queue(Blocks{{Found(header)}});
      (void)WriteText(connection, Payload(key, 100));
    });
    EXPECT_THAT(Fetch({"k"}, 100), AllAre(Status::kCorrupt));
  }
  Script([header = HeaderFor(scope_, "k", 100)](Connection& connection) {
    connection.Queue(Blocks{{Found(header)}});
    (void)WriteText(connection, Payload("other", 100));
    Doubt doubt;
    EXPECT_TRUE(connection.Expect(doubt, Ample()));
  });
  EXPECT_THAT(Fetch({"k"}, 100), AllAre(Status::kCorrupt));
}

TEST_F(NetFaults, AnswersThatMakeNoSenseAreErrors) {
  for (const size_t answers : {0, 2}) {
    Script([=](Connection& to) { (void)to.Send(Blocks{std::vector<Answer>(answers)}, Ample()); });
    EXPECT_THAT(Fetch({"k"}, 100), AllAre(Status::kIoError));
    EXPECT_THAT(Failure(), HasSubstr("broke the protocol"));
    Script([=](Connection& to) { (void)to.Send(Rooms{std::vector<uint8_t>(answers)}, Ample()); });
    EXPECT_THAT(Store({"k"}, 100), Each(WriteState::kFailed));
  }
  Script([](Connection& to) { (void)WriteText(to, "\xff\xff\xff\xff"); });
  EXPECT_FALSE(transport_->Ask(peer_, "?", Ample()));
}

TEST_F(NetFaults, ADamagedBlockIsCorruptAndItsNodeDropsIt) {
  Serve({MemoryTier(16 * kMiB)});
  Put({"a", "b", "c"}, 200'000);
  PayloadOf("b")[150'000] ^= std::byte{1};
  EXPECT_THAT(Fetch({"a", "b", "c"}, 200'000),
              ElementsAre(Status::kOk, Status::kCorrupt, Status::kOk));
  EXPECT_TRUE(outcome_);
  EXPECT_TRUE(Eventually([&] { return TierAt(0).corrupt == 1; }));
  EXPECT_THAT(Fetch({"a", "b"}, 200'000), ElementsAre(Status::kOk, Status::kMiss));
}

TEST_F(NetFaults, AFalseDoubtDropsNothing) {
  Serve({MemoryTier(16 * kMiB), Disk()});
  Put({"k"}, 200'000);
  ASSERT_TRUE(session_->Flush());
  const auto connection = ByHand();
  connection->Queue(Doubt{ScopeName::Of(scope_), {"k", "absent"}});
  Text reply;
  ASSERT_TRUE(connection->Send(Text{}, Ample()) && connection->Expect(reply, Ample()));
  EXPECT_EQ(TierAt(0).blocks + TierAt(1).blocks, 2);
}

TEST_F(NetFaults, FrozenReadersStarveNobodyAndAreNeverSentOtherBytes) {
  constexpr size_t kSize = kMiB;
  config_.host.socket = root_ / "socket";  // Its memory is then a file, whose pages can be lent.
  Serve({MemoryTier(16 * kSize)});
  const Names keys = Chain("k", 10);
  Put(keys, kSize, {.chain = false});
  std::vector<std::unique_ptr<Connection>> readers;
  size_t lent = 0;
  for (const std::string& key : keys) {
    Connection& reader = *readers.emplace_back(ByHand());
    const Want want{.key = key, .runs = {{0, kMaxPartChunks}}};
    Blocks reply;
    ASSERT_TRUE(reader.Send(Query{ScopeName::Of(scope_), BudgetOf(Ample()), {want}}, Ample()));
    ASSERT_TRUE(reader.Expect(reply, Ample()));
    lent += reply.lent ? 1 : 0;
    // The server ends the connection for this, and must keep the pages all the same.
    if (reply.lent && lent % 2 == 0) (void)reader.Send(Rooms{}, Ample());
  }
  EXPECT_EQ(lent, 4);
  Remove(keys);
  for (const char* round : {"a", "b", "c"}) {
    EXPECT_THAT(Put(Chain(round, 8), kSize), AllAre(Status::kOk));
    EXPECT_THAT(Fetch(Chain(round, 8), kSize), AllAre(Status::kOk));
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    std::string bytes(kSize, '-');
    std::array whole = {iovec{bytes.data(), kSize}};
    ASSERT_TRUE(readers[i]->Read(whole, Ample()));
    EXPECT_TRUE(bytes == Payload(keys[i], kSize)) << i;
  }
  EXPECT_GT(TierAt(0).pinned_bytes, 0);
  readers.clear();
  EXPECT_TRUE(Eventually([&] { return TierAt(0).pinned_bytes == 0; }));
}

TEST_F(NetFaults, AStoreThatWasGivenUpDoesNotCommit) {
  Serve({MemoryTier(kMiB)});
  const auto writer = ByHand();
  const Offer offer{ScopeName::Of(scope_), BudgetOf(Now() + Seconds(0.5)), 0, {{"k", 100, 1}}};
  Rooms rooms;
  ASSERT_TRUE(writer->Send(offer, Ample()) && writer->Expect(rooms, Ample()));
  EXPECT_THAT(rooms.wanted, ElementsAre(1));
  EXPECT_TRUE(writer->socket().HungUp(Ample()));
  EXPECT_EQ(TierAt(0).pinned_bytes, 0);
  EXPECT_EQ(Present({"k"}), 0);
}

TEST_F(NetFaults, AStrictNodeSaysStoredOnlyAfterItsSync) {
  config_.durability = Durability::kStrict;
  Faults& faults = FaultsOf();
  Serve({MemoryTier(16 * kMiB), Disk()});
  EXPECT_THAT(Store({"a"}, 1000), Each(WriteState::kStored));
  faults.fail_sync = true;
  EXPECT_THAT(Store({"b"}, 1000), Each(WriteState::kFailed));
}

TEST_F(NetFaults, ARestartedPeerIsReachedWithNoError) {
  Serve({MemoryTier(32 * kMiB)});
  const Names keys = Chain("k", 16);
  EXPECT_THAT(Store(keys, 500'000), Each(WriteState::kStored));
  Serve();
  EXPECT_THAT(Fetch(keys, 500'000), AllAre(Status::kOk)) << Failure();
  Serve();
  EXPECT_THAT(Store(Chain("more", 16), 500'000), Each(WriteState::kStored)) << Failure();
  Serve();
  EXPECT_EQ(transport_->Ask(peer_, "?", Ample()), "re: ?");
}

TEST_F(NetFaults, AServerThatStopsUnderLoadGivesExactBytesOrNone) {
  config_.host.socket = root_ / "socket";
  Serve({MemoryTier(64 * kMiB)});
  const Names keys = Chain("k", 32);
  Put(keys, 500'000);
  const std::jthread stopper([&] {
    Eventually([&] { return Served().served > 40; });
    server_ = nullptr;
  });
  do {
    EXPECT_THAT(Fetch(keys, 500'000), Each(AnyOf(Status::kOk, Status::kIoError)));
  } while (outcome_);
  EXPECT_TRUE(Eventually([&] { return TierAt(0).pinned_bytes == 0; }));
}

TEST_F(NetFaults, ConnectionsLeaveNoDescriptorsOrThreads) {
  Serve({MemoryTier(kMiB)});
  const auto in_use = [] { return CountIn("/proc/self/fd") + CountIn("/proc/self/task"); };
  const size_t before = in_use();
  for (int cycle = 0; cycle < 100; ++cycle) {
    ASSERT_TRUE(transport_->Ask(peer_, "?", Ample()));
    Dial(credentials_);
  }
  EXPECT_TRUE(Eventually([&] { return in_use() <= before; }));
}

TEST_F(NetFaults, SilentStrangersAreBoundedAndShutNobodyOut) {
  Serve({MemoryTier(kMiB)});
  std::vector<std::unique_ptr<Socket>> strangers;
  while (strangers.size() < 140)
    strangers.push_back(Socket::Dial({"127.0.0.1", server_->port()}, Ample()).value());
  EXPECT_TRUE(transport_->Ask(peer_, "?", Ample()));
  EXPECT_TRUE(strangers.front()->HungUp(Now() + Seconds(5)));
  EXPECT_FALSE(strangers.back()->HungUp());
}

}  // namespace
}  // namespace kvtier::net

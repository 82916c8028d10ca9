// Clients that break the protocol.

#include <sys/socket.h>

#include "support/owner_rig.h"

namespace kvtier::malformed_test {
namespace {

constexpr size_t kBlock = 64 * kKiB;
constexpr uint64_t kMemory = 4 * kMiB;

class Malformed : public OwnerRig {
 protected:
  void SetUp() override {
    Serve({MemoryTier(kMemory)});
    Put(keys_, kBlock);
    visitor_.emplace(socket());
    bystander_ = visitor_->Line();
  }

  void TearDown() override {
    EXPECT_TRUE(Unpinned());
    EXPECT_THAT(bystander_->Get(keys_, kBlock), AllAre(Status::kOk));
    EXPECT_EQ(TierAt(0).used_bytes, keys_.size() * kBlock);
    OwnerRig::TearDown();
  }

  /// Sends it on a new connection that has a buffer of one huge page.
  template <typename Message>
  bool Ends(const Message& message) {
    RawClient line = visitor_->Line();
    line.NewBuffer(1);
    line.Send(message);
    return line.HungUp();
  }

  bool BytesEnd(std::string_view bytes) {
    RawClient line = visitor_->Line();
    line.SendBytes(bytes);
    return line.HungUp();
  }

  /// A message as it goes over the socket.
  template <typename Message>
  static std::string Framed(std::string_view body) {
    std::string bytes(sizeof(uint32_t), '\0');
    Emit(reinterpret_cast<std::byte*>(bytes.data()), static_cast<uint32_t>(body.size() + 1));
    return (bytes += static_cast<char>(wire::TypeOf<Message>())) += body;
  }

  const Names keys_ = Chain("k", 2);
  std::optional<Visitor> visitor_;
  std::optional<RawClient> bystander_;
};

TEST_F(Malformed, AnotherReleaseIsRefusedBeforeAnyDescriptorIsPassed) {
  for (const wire::Versions& versions :
       {wire::Versions{.magic = 1}, wire::Versions{.protocol = wire::kProtocolVersion + 1},
        wire::Versions{.format = kFormatVersion + 1}}) {
    RawClient peer(socket());
    EXPECT_THAT(peer.Ask<wire::Refusal>(versions).error.message,
                testing::HasSubstr("run the same release"));
    EXPECT_TRUE(peer.HungUp());
    EXPECT_TRUE(peer.channel().TakeDescriptors().empty());
  }
}

TEST_F(Malformed, AGreetingOutOfOrderOrForNobodyGetsNoFurther) {
  RawClient early(socket());
  early.Send(wire::Hello());
  EXPECT_TRUE(early.HungUp());
  RawClient nameless(socket());
  nameless.Send(wire::Versions());
  nameless.Send(wire::GetStats());
  EXPECT_TRUE(nameless.HungUp());
  const std::string name(kMaxNamespaceBytes + 1, 'n');
  for (const wire::Hello& hello :
       {wire::Hello{.guest = visitor_->welcome.guest ^ 1}, wire::Hello{.tenant = "nobody"},
        wire::Hello{.name_space = name}}) {
    RawClient peer(socket());
    peer.Greet<wire::Refusal>(hello);
    EXPECT_TRUE(peer.HungUp());
  }
}

TEST_F(Malformed, BytesThatAreNoMessage) {
  using namespace std::string_view_literals;
  EXPECT_TRUE(BytesEnd("\0\0\0\0"sv));
  EXPECT_TRUE(BytesEnd("\1\0\0\0\xff"sv));
  EXPECT_TRUE(BytesEnd("\1\0\x40\0"sv)) << "a byte too long";
  EXPECT_TRUE(BytesEnd("\xff\xff\xff\xff"sv));
  EXPECT_TRUE(BytesEnd(Framed<wire::GetStats>("?")));
  EXPECT_TRUE(BytesEnd(Framed<wire::Flush>("1234567")));
  EXPECT_TRUE(BytesEnd(Framed<wire::Measure>("\xff\xff\xff\xff"sv)));
  EXPECT_TRUE(BytesEnd(Framed<wire::Measure>("\1\0\0\0\2\0\0\0k"sv)));
  EXPECT_TRUE(BytesEnd(Framed<wire::Find>("\0\0\0\0\3\0\0\0\0\0\0\0\0"sv)));
  EXPECT_FALSE(BytesEnd(Framed<wire::Find>("\0\0\0\0\2\0\0\0\0\0\0\0\0"sv)));

  RawClient line = visitor_->Line();
  line.SendBytes(Framed<wire::Flush>("12345678").substr(0, 9));
  line.channel().Shut(SHUT_WR);
  EXPECT_TRUE(line.HungUp());
}

TEST_F(Malformed, MessagesOutOfOrder) {
  EXPECT_TRUE(Ends(wire::Return()));
  EXPECT_TRUE(Ends(wire::Publish{true}));
  EXPECT_TRUE(Ends(wire::Done()));
  EXPECT_TRUE(Ends(wire::Hello()));
  EXPECT_TRUE(Ends(wire::Loans()));
  visitor_->anchor.Send(BorrowOf(keys_, kBlock));
  EXPECT_TRUE(visitor_->anchor.HungUp());
}

TEST_F(Malformed, KeysAndSizesOutOfRange) {
  const std::string key(kMaxKeyBytes + 1, 'k');
  EXPECT_TRUE(Ends(wire::Lookup{{key}}));
  EXPECT_TRUE(Ends(wire::Lookup{wire::KeyList(wire::kMaxKeysPerMessage + 1)}));
  EXPECT_FALSE(Ends(wire::Lookup{wire::KeyList(wire::kMaxKeysPerMessage)}));
  EXPECT_TRUE(Ends(wire::Reserve{{"a"}, {}}));
  EXPECT_TRUE(Ends(wire::Reserve{{"a"}, {0}}));
  EXPECT_TRUE(Ends(wire::Reserve{{"a"}, {kMaxBlockBytes + 1}}));
  EXPECT_TRUE(Ends(wire::Reserve{{"a"}, {1}, {key}}));
  EXPECT_TRUE(Ends(wire::Reserve{{"a"}, {1}, {"parent", false}}));
  EXPECT_TRUE(Ends(wire::Offer{{"a"}, {1}, {}, 1}));
  EXPECT_TRUE(Ends(OfferOf({"a", "b"}, kMemory / 4)));
  EXPECT_TRUE(Ends(OfferOf(Chain("a", kWindowBlocks + 1), 1)));
  EXPECT_TRUE(Ends(wire::Borrow{{"k0"}, {}}));
  EXPECT_TRUE(Ends(wire::Borrow{{"k0"}, {{1, kBlock}}}));
  EXPECT_TRUE(Ends(wire::Borrow{{"k0"}, {{2, 1}}, ReadMode::kRanges}));
  EXPECT_TRUE(Ends(wire::Borrow{{"k0"}, {{1, UINT64_MAX}}, ReadMode::kRanges}));
  EXPECT_TRUE(Ends(wire::Borrow{{"k0"}, {{1, 1}}, ReadMode::kWarm}));
  EXPECT_TRUE(Ends(wire::Commit{std::vector<uint64_t>(wire::kMaxKeysPerMessage + 1)}));
}

TEST_F(Malformed, PlacesOutsideTheBuffer) {
  const auto get = [](std::vector<Extent> ranges, uint64_t at = 0) {
    return wire::BufferedGet{{"k0"}, {std::move(ranges)}, {0}, ReadMode::kRanges, at, kAmpleNs};
  };
  EXPECT_FALSE(Ends(get({{0, 8}}, kHugePageBytes - 8)));
  EXPECT_TRUE(Ends(get({{0, 8}}, kHugePageBytes - 7)));
  EXPECT_TRUE(Ends(get({{0, 8}}, UINT64_MAX - 3)));
  EXPECT_TRUE(Ends(get({{0, 8}, {8, UINT64_MAX - 7}})));
  EXPECT_TRUE(Ends(get({{UINT64_MAX - 3, 8}})));
  EXPECT_TRUE(Ends(get({{0, 8}, {4, 8}})));
  EXPECT_TRUE(Ends(wire::BufferedGet{{"k0"}, {{{8, 8}}}, {0}}));
  EXPECT_TRUE(Ends(wire::BufferedGet{{"k0"}, {}, {0}}));
  EXPECT_TRUE(Ends(wire::BufferedGet{{"k0"}, {{}}, {}}));
  EXPECT_TRUE(Ends(wire::BufferedPut{{"a", "b"}, {kHugePageBytes, 1}}));
  EXPECT_TRUE(Ends(wire::BufferedPut{{"a"}, {2}, {}, UINT64_MAX}));
  EXPECT_TRUE(Ends(wire::NewBuffer{UINT64_MAX}));
}

TEST_F(Malformed, AWrongReturnKeepsThePinsUntilTheClientCloses) {
  for (const wire::Return& back :
       {wire::Return{{Status::kOk}, {0}}, wire::Return{Statuses(3), {0}},
        wire::Return{Statuses(2), {}}, wire::Return{Statuses(2, Status{99}), {0}}}) {
    RawClient line = visitor_->Line();
    line.Ask<wire::Loans>(BorrowOf(keys_, kBlock));
    line.Send(back);
    EXPECT_TRUE(line.HungUp());
    const Deadline deadline = session_->deadlines().Call();
    EXPECT_THAT(Put({"all"}, kMemory), AllAre(Status::kRejected));
    EXPECT_LT(Now(), deadline);
    EXPECT_EQ(Pinned(), 2 * kBlock);
    line.Close();
    EXPECT_TRUE(Unpinned());
  }
}

TEST_F(Malformed, OneWrongHeaderStoresNothingOfItsBatch) {
  RawClient line = visitor_->Line();
  visitor_->Fill(line.Ask<wire::Rooms>(OfferOf({"a", "b"}, kBlock)), {"a", "c"});
  line.Send(wire::Publish{true});
  EXPECT_TRUE(line.HungUp());
  EXPECT_EQ(Present({"a", "b", "c"}), 0);
  EXPECT_EQ(Pinned(), 2 * kBlock);
}

TEST_F(Malformed, AHeaderThatIsScribbledOnAfterItsPublicationCostsOneBlock) {
  RawClient line = visitor_->Line();
  const auto rooms = line.Ask<wire::Rooms>(OfferOf({"a"}, kBlock));
  visitor_->Fill(rooms, {"a"});
  line.Ask<wire::Outcomes>(wire::Publish{true});
  visitor_->Fill(rooms, {"b"});
  EXPECT_THAT(Get({"a"}, kBlock), AllAre(Status::kCorrupt));
}

TEST_F(Malformed, AViewCannotBeCommitted) {
  RawClient line = visitor_->Line();
  const auto views = line.Ask<wire::Holds>(wire::View{{"k0"}});
  line.Send(wire::Done());
  line.Send(wire::Commit{{views.holds.at(0).number}, kAmpleNs});
  EXPECT_TRUE(line.HungUp());
}

TEST_F(Malformed, APlaceFromTheOwnerMustLieWithinTheTier) {
  const wire::Place good =
      *visitor_->Line().Ask<wire::Loans>(BorrowOf(keys_, kBlock)).blocks.at(0).place;
  const Scope scope("", "test", 0);
  const auto holds = [&](const std::function<void(wire::Place&)>& change) {
    wire::Place place = good;
    change(place);
    Lease lease;
    wire::FillIn(lease, place);
    return visitor_->ports[0]->Holds(lease, {&scope, "k0", lease.size, lease.write_id});
  };
  EXPECT_TRUE(holds([](auto&) {}));
  EXPECT_FALSE(holds([](auto& place) { place.first.offset = 2 * kMemory; }));
  EXPECT_FALSE(holds([](auto& place) { place.first.offset = UINT64_MAX - 7; }));
  EXPECT_FALSE(holds([](auto& place) { place.first.size -= 1; }));
  EXPECT_FALSE(holds([](auto& place) { place.header_at = UINT64_MAX - 7; }));
  EXPECT_FALSE(holds([](auto& place) { place.header_bytes -= 1; }));
  EXPECT_FALSE(holds([](auto& place) { place.volume = 1; }));
}

}  // namespace
}  // namespace kvtier::malformed_test

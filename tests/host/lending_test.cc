// What an owner lends to a client that copies for itself, and when it takes it back.

#include "support/owner_rig.h"

namespace kvtier::lending_test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;

constexpr size_t kBlock = 64 * kKiB;
constexpr uint64_t kMemory = 64 * kBlock;
/// What one guest's gets and puts may hold.
constexpr size_t kCapBlocks = 16;

class Lending : public OwnerRig {
 protected:
  void ServeWarm(const Names& keys) {
    Serve({MemoryTier(kMemory)});
    ASSERT_THAT(Put(keys, kBlock), AllAre(Status::kOk));
  }

  /// A put that needs the whole tier waits for pins only while their holder is expected to answer.
  void ExpectNoPutWaits(uint64_t capacity = kMemory) {
    const Deadline deadline = session_->deadlines().Call();
    EXPECT_THAT(Put({"all"}, capacity), AllAre(Status::kRejected));
    EXPECT_LT(Now(), deadline);
  }

  /// Replaces every block that can be evicted.
  void Churn() {
    for (const std::string& key : Chain("churn", 128)) {
      ASSERT_THAT(Put({key}, kBlock), AllAre(Status::kOk));
    }
  }

  const Names few_ = Chain("k", 8);
  const Names cap_ = Chain("k", kCapBlocks);
  const Names all_ = Chain("k", 64);
};

TEST_F(Lending, ABatchGetIsOneRequestAndItsReturnGetsNoReply) {
  ServeWarm(few_);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const Names keys = Chain("k", 10);
  const auto loans = line.Ask<wire::Loans>(BorrowOf(keys, kBlock));
  ASSERT_EQ(loans.blocks.size(), 10);
  EXPECT_EQ(Pinned(), 8 * kBlock);
  const wire::Return back = visitor.Read(loans, keys);
  EXPECT_EQ(back.statuses, Statuses(8, Status::kOk));
  line.Send(back);
  const auto stats = line.Ask<Stats>(wire::GetStats());
  EXPECT_EQ(stats.hits, 8);
  EXPECT_EQ(stats.misses, 2);
  EXPECT_EQ(stats.tiers.at(0).read_bytes, 8 * kBlock);
  EXPECT_EQ(stats.tiers.at(0).pinned_bytes, 0);
}

TEST_F(Lending, LendsNothingForAWrongSizeOrAnotherWrite) {
  ServeWarm(few_);
  const Visitor visitor(socket());
  const Names keys = Chain("k", 2);
  wire::Borrow request = BorrowOf(keys, kBlock);
  request.wants = {{kBlock - 1, kBlock - 1}, {kBlock, kBlock, UINT64_MAX}};
  RawClient line = visitor.Line();
  EXPECT_THAT(line.Ask<wire::Loans>(request).blocks,
              ElementsAre(Field(&wire::LentBlock::status, Status::kSizeMismatch),
                          Field(&wire::LentBlock::status, Status::kMiss)));
  EXPECT_EQ(Pinned(), 0);
}

TEST_F(Lending, APinOutlastsAStallAndARemovalAndEndsWithTheConnection) {
  ServeWarm(few_);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const auto loans = line.Ask<wire::Loans>(BorrowOf(few_, kBlock));
  ExpectNoPutWaits();
  Remove(few_);
  Churn();
  EXPECT_EQ(Pinned(), 8 * kBlock);
  EXPECT_THAT(visitor.Read(loans, few_).statuses, AllAre(Status::kOk));
  line.Close();
  EXPECT_TRUE(Unpinned());
}

TEST_F(Lending, AGetOfTheWholeTierGoesInCappedSteps) {
  ServeWarm(all_);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  line.Send(BorrowOf(all_, kBlock));
  for (int step = 0; step < 4; ++step) {
    const wire::Return back = visitor.Read(line.Next<wire::Loans>(), all_);
    EXPECT_EQ(back.statuses, Statuses(kCapBlocks, Status::kOk));
    line.Send(back);
  }
  EXPECT_TRUE(Unpinned());
}

TEST_F(Lending, AStalledGetKeepsOnlyWhatItWasToldOfAndThenGoesOn) {
  ServeWarm(all_);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  line.Send(BorrowOf(all_, kBlock));
  line.AwaitReply();
  EXPECT_THAT(Put({"new"}, 8 * kBlock), AllAre(Status::kOk));
  ASSERT_TRUE(Eventually([&] { return Pinned() == kCapBlocks * kBlock; }));
  Statuses expected(56, Status::kOk);
  expected.resize(64, Status::kMiss);
  EXPECT_EQ(visitor.ReadAll(line, all_), expected);
}

TEST_F(Lending, AClientThatLetsItsSocketFillHoldsUpNoPut) {
  const Names keys = Chain("k", 6 * kWindowBlocks);
  Serve({MemoryTier(kMemory)});
  Put(keys, 64);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  line.Send(BorrowOf(keys, 64));
  line.AwaitReply();
  ExpectNoPutWaits();
  const Statuses statuses = visitor.ReadAll(line, keys);
  EXPECT_THAT(statuses, Each(testing::AnyOf(Status::kOk, Status::kMiss)));
  EXPECT_EQ(statuses.front(), Status::kOk);
}

TEST_F(Lending, TheCapCoversAllOfAGuestsConnectionsAndNoOtherGuest) {
  ServeWarm(all_);
  Visitor greedy(socket());
  RawClient first = greedy.Line();
  const auto held = first.Ask<wire::Loans>(BorrowOf(cap_, kBlock));
  RawClient second = greedy.Line();
  second.Send(BorrowOf(few_, kBlock, 1'000'000));
  EXPECT_THAT(greedy.ReadAll(second, few_), AllAre(Status::kTimeout));
  EXPECT_THAT(second.Ask<wire::Rooms>(OfferOf({"new"}, kBlock, 1'000'000)).rooms,
              ElementsAre(Field(&wire::Room::refused, true)));
  second.Ask<wire::Outcomes>(wire::Publish{true});

  Visitor other(socket());
  RawClient line = other.Line();
  line.Send(BorrowOf(all_, kBlock));
  EXPECT_THAT(other.ReadAll(line, all_), AllAre(Status::kOk));

  second.Send(BorrowOf(all_, kBlock));
  EXPECT_THAT(Put({"new"}, kBlock), AllAre(Status::kOk));
  first.Send(greedy.Read(held, cap_));
  EXPECT_EQ(std::ranges::count(greedy.ReadAll(second, all_), Status::kOk), 63);
}

TEST_F(Lending, APutIsVisibleOnceItIsPublishedAndReachesTheDisk) {
  Serve({MemoryTier(kMemory), Disk()});
  Put({"k0"}, kBlock);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const auto rooms = line.Ask<wire::Rooms>(OfferOf(few_, kBlock));
  EXPECT_FALSE(rooms.rooms.at(0).place || rooms.rooms[0].refused);
  visitor.Fill(rooms, few_);
  EXPECT_EQ(Present(few_), 1);
  EXPECT_THAT(line.Ask<wire::Outcomes>(wire::Publish{true}).statuses, AllAre(Status::kOk));
  EXPECT_FALSE(line.Ask<wire::Verdict>(wire::Flush()).error);
  owner_ = nullptr;
  Open();
  EXPECT_EQ(Hits(few_, kBlock), 8);
}

TEST_F(Lending, AStalledWriterKeepsItsRoomButNotItsKeys) {
  Serve({MemoryTier(kMemory)});
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const auto rooms = line.Ask<wire::Rooms>(OfferOf(few_, kBlock));
  ExpectNoPutWaits();
  Churn();
  EXPECT_THAT(Put(few_, kBlock, {}, 1), AllAre(Status::kOk));
  EXPECT_EQ(Pinned(), 8 * kBlock);
  visitor.Fill(rooms, few_);
  EXPECT_THAT(line.Ask<wire::Outcomes>(wire::Publish{true}).statuses, AllAre(Status::kOk));
  EXPECT_THAT(Get(few_, kBlock, 1), AllAre(Status::kOk));
  EXPECT_EQ(Hits(Chain("churn", 48, 80), kBlock), 48);
  EXPECT_EQ(Pinned(), 0);
}

TEST_F(Lending, RoomThatWasNotWrittenStoresNothing) {
  Serve({MemoryTier(kMemory)});
  const Visitor visitor(socket());
  RawClient line = visitor.Line();
  line.Ask<wire::Rooms>(OfferOf(few_, kBlock));
  EXPECT_THAT(line.Ask<wire::Outcomes>(wire::Publish{false}).statuses, AllAre(Status::kIoError));
  EXPECT_EQ(TierAt(0).used_bytes, 0);
}

TEST_F(Lending, APutThatAClearOvertakesDoesNotAppear) {
  Serve({MemoryTier(kMemory)});
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  visitor.Fill(line.Ask<wire::Rooms>(OfferOf(few_, kBlock)), few_);
  ASSERT_TRUE(Clear());
  line.Ask<wire::Outcomes>(wire::Publish{true});
  EXPECT_EQ(Present(few_), 0);
}

TEST_F(Lending, ViewsAreCappedAndBelongToTheGuestOnceConfirmed) {
  ServeWarm(all_);
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const auto views = line.Ask<wire::Holds>(wire::View{Views(all_)});
  line.Send(wire::Done());
  line.Ask<wire::Numbers>(wire::Lookup());
  line.Close();
  ExpectNoPutWaits();
  EXPECT_EQ(Pinned(), kMemory / 2);

  Visitor other(socket());
  for (Visitor* each : {&other, &visitor}) {
    each->anchor.Send(wire::Drop{{views.holds.at(0).number}});
    each->anchor.Ask<wire::Done>(wire::Ping());
    EXPECT_EQ(Pinned(), kMemory / 2 - (each == &visitor ? kBlock : 0));
  }
  visitor.anchor.Close();
  EXPECT_TRUE(Unpinned());
}

TEST_F(Lending, HoldsThatWereNeverConfirmedEndWithTheirConnection) {
  Serve({MemoryTier(kMemory)});
  const Visitor visitor(socket());
  RawClient line = visitor.Line();
  line.Ask<wire::Holds>(wire::Reserve{{"a"}, {kBlock}});
  ExpectNoPutWaits();
  line.Close();
  EXPECT_TRUE(Unpinned());
}

TEST_F(Lending, AReservationIsCommittedOnceFromAnyConnection) {
  Serve({MemoryTier(kMemory)});
  const Visitor visitor(socket());
  RawClient line = visitor.Line();
  const wire::Held room = line.Ask<wire::Holds>(wire::Reserve{{"a"}, {kBlock}}).holds.at(0);
  line.Send(wire::Done());
  std::memcpy(visitor.ports[0]->HostBytes(room.extent).data(), Payload("a", kBlock).data(), kBlock);
  const wire::Commit twice{{room.number, room.number}, kAmpleNs};
  EXPECT_THAT(visitor.Line().Ask<wire::Outcomes>(twice).statuses,
              ElementsAre(Status::kOk, Status::kRejected));
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
}

TEST_F(Lending, AGatedDiskReadHoldsUpNoHitInMemory) {
  Faults& faults = FaultsOf();
  ServeCold({MemoryTier(kMemory), Disk()}, few_, kBlock);
  const Names hot = {"k0"};
  Get(hot, kBlock);
  faults.reads.Close();
  Visitor slow(socket());
  RawClient waiting = slow.Line();
  const auto first = waiting.Ask<wire::Loans>(BorrowOf(few_, kBlock));
  EXPECT_THAT(slow.Read(first, few_).statuses, ElementsAre(Status::kOk));
  faults.reads.AwaitArrival();

  Visitor quick(socket());
  for (Visitor* each : {&quick, &slow}) {
    RawClient line = each->Line();
    line.Send(BorrowOf(hot, kBlock));
    EXPECT_THAT(each->ReadAll(line, hot), AllAre(Status::kOk));
  }
  faults.reads.Open();
  EXPECT_EQ(slow.Read(waiting.Next<wire::Loans>(), few_).statuses, Statuses(7, Status::kOk));
}

TEST_F(Lending, ClientsThatWantTheSameBlocksShareOneDiskRead) {
  Faults& faults = FaultsOf();
  ServeCold({MemoryTier(kMemory), Disk()}, few_, kBlock);
  faults.reads.Close();
  Visitor stalled(socket());
  RawClient first = stalled.Line();
  first.Send(BorrowOf(few_, kBlock));
  faults.reads.AwaitArrival();
  Visitor visitor(socket());
  RawClient second = visitor.Line();
  second.Send(BorrowOf(few_, kBlock));
  faults.reads.Open();
  EXPECT_THAT(visitor.ReadAll(second, few_), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(1).read_bytes, 8 * kBlock);
}

TEST_F(Lending, AStalledReaderOfTheDiskHoldsUpNoOtherCall) {
  ServeCold({Disk()}, few_, kBlock);
  Visitor stalled(socket());
  RawClient line = stalled.Line();
  const auto loans = line.Ask<wire::Loans>(BorrowOf(few_, kBlock));
  EXPECT_EQ(Hits(few_, kBlock), 8);
  Visitor visitor(socket());
  RawClient other = visitor.Line();
  other.Send(BorrowOf(few_, kBlock));
  EXPECT_THAT(visitor.ReadAll(other, few_), AllAre(Status::kOk));
  EXPECT_THAT(other.Put({"new"}, kBlock), AllAre(Status::kOk));
  EXPECT_THAT(stalled.Read(loans, few_).statuses, AllAre(Status::kOk));
}

TEST_F(Lending, AStalledReaderOfAWholeDiskTierLeavesRoomForPuts) {
  ServeCold({Disk(kMemory)}, all_, kBlock);
  Visitor stalled(socket());
  RawClient line = stalled.Line();
  line.Send(BorrowOf(all_, kBlock));
  line.AwaitReply();
  EXPECT_THAT(Put({"new"}, 8 * kBlock), AllAre(Status::kOk));
  EXPECT_TRUE(Eventually([&] { return Pinned() <= kCapBlocks * kBlock; }));
  const Statuses statuses = stalled.ReadAll(line, all_);
  EXPECT_GE(std::ranges::count(statuses, Status::kOk), 48);
}

TEST_F(Lending, ADamagedBlockIsDroppedOnlyOnTheOwnersReadingAndComesFromTheNextTier) {
  Serve({MemoryTier(kMemory), Disk()});
  const Names keys = Chain("k", 2);
  Put(keys, kBlock);
  ASSERT_TRUE(session_->Flush());
  Visitor visitor(socket());
  RawClient line = visitor.Line();
  const auto loans = line.Ask<wire::Loans>(BorrowOf(keys, kBlock));
  visitor.ports[0]->HostBytes(loans.blocks.at(0).place->first)[99] ^= std::byte{1};
  wire::Return back = visitor.Read(loans, keys);
  EXPECT_THAT(back.statuses, ElementsAre(Status::kCorrupt, Status::kOk));
  back.statuses[1] = Status::kCorrupt;
  line.Send(back);
  EXPECT_THAT(line.Get(keys, kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).corrupt, 1);
  EXPECT_EQ(TierAt(1).hits, 1);
}

TEST_F(Lending, ALossIsReportedUntilTheClientHasSeenIt) {
  FaultsOf().write_errno = EIO;
  Serve({MemoryTier(kMemory), Disk()});
  const Visitor visitor(socket());
  RawClient late = visitor.Line();
  EXPECT_THAT(late.Put(few_, kBlock), AllAre(Status::kOk));
  late.Send(wire::Flush());
  late.AwaitReply();
  late.Close();
  RawClient line = visitor.Line();
  const auto verdict = line.Ask<wire::Verdict>(wire::Flush());
  ASSERT_TRUE(verdict.error);
  EXPECT_THAT(verdict.error->message, testing::HasSubstr("8 acknowledged blocks"));
  EXPECT_FALSE(line.Ask<wire::Verdict>(wire::Flush{verdict.losses}).error);
}

TEST_F(Lending, AnOwnerThatStopsLeavesLentMemoryAsItWasAndSaysHowItsFlushWent) {
  Serve({MemoryTier(kMemory), Disk()});
  Put(cap_, kBlock);
  Visitor reader(socket());
  RawClient reading = reader.Line();
  const auto loans = reading.Ask<wire::Loans>(BorrowOf(cap_, kBlock));
  RawClient waiting = reader.Line();
  waiting.Send(BorrowOf(few_, kBlock, UINT64_MAX));
  RawClient offering = reader.Line();
  offering.Send(OfferOf({"x"}, kBlock, UINT64_MAX));
  Visitor writer(socket());
  RawClient writing = writer.Line();
  const auto rooms = writing.Ask<wire::Rooms>(OfferOf({"new"}, kBlock));

  session_ = nullptr;
  owner_ = nullptr;
  EXPECT_TRUE(pool_.expired());
  EXPECT_FALSE(reader.anchor.Next<wire::Verdict>().error);
  EXPECT_TRUE(reading.HungUp());
  writer.Fill(rooms, {"new"});
  EXPECT_THAT(reader.Read(loans, cap_).statuses, AllAre(Status::kOk));
  Open();
  EXPECT_EQ(Hits(cap_, kBlock), kCapBlocks);
  EXPECT_EQ(Present({"new"}), 0);
}

}  // namespace
}  // namespace kvtier::lending_test

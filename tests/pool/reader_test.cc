#include <future>

#include "support/rig.h"

namespace kvtier::reader_test {
namespace {

constexpr size_t kBlock = 16 * kKiB;

class Reading : public Rig {
 protected:
  /// Leaves the keys on disk only.
  void OpenCold(std::vector<TierConfig> tiers, size_t size = kBlock) {
    Open({Disk()});
    Put(keys_, size);
    config_.tiers = std::move(tiers);
    Reopen();
  }

  /// Four readers ask for the keys while the drive is held. Returns the bytes that it then reads.
  uint64_t BytesReadForConcurrentReaders(std::vector<TierConfig> tiers) {
    drive_.transfer = [this](const IoRequest& request, Device& real) {
      if (request.kind == IoKind::kRead) bytes_read_ += SizeOf(request);
      return real.Transfer(request);
    };
    OpenCold(std::move(tiers));
    drive_.reads.Close();
    std::vector<std::future<size_t>> readers;
    for (size_t i = 0; i < 4; ++i) {
      readers.push_back(std::async([this] { return Hits(keys_, kBlock); }));
      drive_.reads.AwaitArrival();
    }
    EXPECT_TRUE(Eventually([&] { return session_->GetStats().shared_reads == 3 * keys_.size(); }));
    drive_.reads.Open();
    for (auto& reader : readers) EXPECT_EQ(reader.get(), keys_.size());
    return bytes_read_;
  }

  Faults& drive_ = FaultsOf();
  const Names keys_ = Chain("a", 128);
  std::atomic<uint64_t> bytes_read_ = 0;
};

TEST_F(Reading, PromotesWhatItReadsFromDisk) {
  for (const size_t size : {kBlock, size_t{70001}}) {
    remove_all(Drive());
    OpenCold({MemoryTier(16 * kMiB), Disk()}, size);
    EXPECT_EQ(Hits(keys_, size) + Hits(keys_, size), 256);
    EXPECT_EQ(TierAt(0).hits, 128);
    EXPECT_EQ(TierAt(1).hits, 128);
    EXPECT_EQ(TierAt(1).writes, 0);
    session_ = nullptr;
  }
}

TEST_F(Reading, PromotesOnlyTheHeadOfAChainThatMemoryCannotHold) {
  OpenCold({MemoryTier(40 * kBlock), Disk()});
  for (size_t first = 0; first < 128; first += 16)
    EXPECT_EQ(Hits(Chain("a", 16, first), kBlock), 16);
  Get(Chain("a", 40), kBlock);
  EXPECT_EQ(TierAt(0).hits, 40);
}

TEST_F(Reading, PromotesNothingIfToldNotToExceptByPrefetch) {
  config_.promote_on_read = false;
  OpenCold({MemoryTier(16 * kMiB), Disk()});
  EXPECT_EQ(Hits(keys_, kBlock), 128);
  EXPECT_EQ(TierAt(0).blocks, 0);
  session_->Warm(Views(keys_), false);
  EXPECT_EQ(Hits(keys_, kBlock), 128);
  EXPECT_EQ(TierAt(0).hits, 128);
}

TEST_F(Reading, APrefetchThatWaitsForTheDriveLeavesRoomForPuts) {
  OpenCold({MemoryTier(64 * kBlock), Disk()});
  drive_.reads.Close();
  auto warming = std::async([&] { session_->Warm(Views(keys_), false); });
  drive_.reads.AwaitArrival();
  EXPECT_THAT(Put(Chain("b", 8), kBlock), AllAre(Status::kOk));
  drive_.reads.Open();
  warming.get();
}

TEST_F(Reading, DoesNotReviveABlockThatWasRemovedWhileItWasBeingPromoted) {
  OpenCold({MemoryTier(16 * kMiB), Disk()});
  drive_.reads.Close();
  auto reading = std::async([&] { return Get({"a0"}, kBlock); });
  drive_.reads.AwaitArrival();
  drive_.writes.Close();
  auto removing = std::async([&] { return Remove({"a0"}); });
  ASSERT_TRUE(Eventually([&] { return Present({"a0"}) == 0; }));
  drive_.reads.Open();
  EXPECT_THAT(reading.get(), AllAre(Status::kOk));
  drive_.writes.Open();
  EXPECT_THAT(removing.get(), AllAre(Status::kOk));
  EXPECT_EQ(Present({"a0"}), 0);
}

TEST_F(Reading, KeepsABlockThatIsHotInMemoryOnDiskToo) {
  Open({MemoryTier(16 * kMiB), Disk(4 * kBlock)});
  Put({"hot"}, kBlock);
  for (const std::string& key : Chain("cold", 10)) {
    Put({key}, kBlock);
    ASSERT_TRUE(session_->Flush());
    Get({"hot"}, kBlock);
  }
  Reopen();
  EXPECT_EQ(Hits({"hot"}, kBlock), 1);
}

TEST_F(Reading, ReadsAChainOfSmallBlocksInAFewLargeTransfers) {
  OpenCold({Disk()});
  EXPECT_EQ(Hits(keys_, kBlock), 128);
  EXPECT_LE(TierAt(0).device_reads, 17);
}

TEST_F(Reading, ConcurrentReadersShareOneDeviceReadThroughMemory) {
  EXPECT_LT(BytesReadForConcurrentReaders({MemoryTier(16 * kMiB), Disk()}), 132 * kBlock);
}

TEST_F(Reading, ConcurrentReadersShareOneDeviceReadWithoutMemory) {
  EXPECT_LT(BytesReadForConcurrentReaders({Disk()}), 132 * kBlock);
}

TEST_F(Reading, WithoutMemoryUsesThePageCacheForNewBlocksAndRepeatedReads) {
  OpenCold({Disk()});
  Put({"new"}, kBlock);
  Get({"new"}, kBlock);
  EXPECT_EQ(drive_.direct_reads, 0);
  drive_.cached_reads = 0;
  Get(keys_, kBlock);
  EXPECT_EQ(drive_.cached_reads, 0);
  drive_.direct_reads = 0;
  EXPECT_EQ(Hits(keys_, kBlock), 128);
  EXPECT_EQ(drive_.direct_reads, 0);
}

TEST_F(Reading, AFrozenReadersBlockIsNotReusedWhileTheTierChurns) {
  OpenCold({Disk(128 * kBlock)});
  drive_.reads.Close();
  auto frozen = std::async([&] { return Hits({"a7"}, kBlock); });
  drive_.reads.AwaitArrival();
  EXPECT_THAT(Put(Chain("b", 1000), kBlock, {.chain = false}), AllAre(Status::kOk));
  drive_.reads.Open();
  EXPECT_EQ(frozen.get(), 1);
}

}  // namespace
}  // namespace kvtier::reader_test

// Damaged records and lying, failing or stalled drives.

#include <future>
#include <random>

#include "support/rig.h"

namespace kvtier::damage_test {
namespace {

constexpr size_t kBlock = 32 * kKiB;

class Damage : public Rig {
 protected:
  /// Stores the keys, closes, lets `harm` change the data file, and opens again.
  void StoreAndHarm(const std::function<void(std::string&)>& harm) {
    Open({Disk()});
    Put(keys_, kBlock);
    ASSERT_TRUE(session_->Flush());
    session_ = nullptr;
    std::string file = ReadAll(FileOf("blocks"));
    harm(file);
    WriteAll(FileOf("blocks"), file);
    Open();
  }

  static size_t PayloadAt(const std::string& file, std::string_view key) {
    return file.find(Payload(key, kBlock).substr(0, 64));
  }

  /// Exactly these blocks fail, once, and then are absent and can be stored again.
  void ExpectOnlyLost(const Names& lost, Status status) {
    const Statuses statuses = Get(keys_, kBlock);
    for (size_t i = 0; i < keys_.size(); ++i) {
      EXPECT_EQ(statuses[i], std::ranges::count(lost, keys_[i]) > 0 ? status : Status::kOk) << i;
    }
    EXPECT_EQ(status == Status::kCorrupt ? TierAt(0).corrupt : TierAt(0).io_errors, lost.size());
    EXPECT_EQ(Present(lost), 0);
  }

  const Names keys_ = Chain("key-", 64, 100);
};

TEST_F(Damage, AFlippedPayloadBitCostsOneBlock) {
  StoreAndHarm([](std::string& file) { file[PayloadAt(file, "key-107") + 999] ^= 4; });
  ExpectOnlyLost({"key-107"}, Status::kCorrupt);
  Put({"key-107"}, kBlock);
  EXPECT_EQ(Hits(keys_, kBlock), 64);
}

TEST_F(Damage, AFlippedHeaderBitCostsOneBlock) {
  StoreAndHarm([](std::string& file) { file[file.find("key-120") - 20] ^= 1; });
  ExpectOnlyLost({"key-120"}, Status::kCorrupt);
}

TEST_F(Damage, SwappedRecordsAreBothRefusedThoughEachIsIntact) {
  StoreAndHarm([](std::string& file) {
    const auto swap = [&](size_t a, size_t b, size_t size) {
      std::swap_ranges(&file[a], &file[a + size], &file[b]);
    };
    swap(PayloadAt(file, "key-101"), PayloadAt(file, "key-102"), kBlock);
    const size_t first = file.rfind("KVTR", file.find("key-101"));
    swap(first, file.rfind("KVTR", file.find("key-102")), file.find("KVTF", first) - first);
  });
  ExpectOnlyLost({"key-101", "key-102"}, Status::kCorrupt);
}

TEST_F(Damage, ATruncatedFileCostsTheBlocksPastItsEnd) {
  Open({Disk()});
  for (const std::string& key : keys_) Put({key}, kBlock);
  ASSERT_TRUE(session_->Flush());
  resize_file(FileOf("blocks"), PayloadAt(ReadAll(FileOf("blocks")), "key-162") + 1000);
  Open();
  ExpectOnlyLost({"key-162", "key-163"}, Status::kCorrupt);
}

TEST_F(Damage, AnUnreadableSectorCostsOneBlockOfACoalescedRead) {
  uint64_t bad = UINT64_MAX;
  FaultsOf().transfer = [&](const IoRequest& request, Device& real) {
    return bad - request.offset < SizeOf(request) ? -EIO : real.Transfer(request);
  };
  StoreAndHarm([&](std::string& file) { bad = PayloadAt(file, "key-130") + 5000; });
  ExpectOnlyLost({"key-130"}, Status::kIoError);
  EXPECT_EQ(TierAt(0).state, "ready");
}

TEST_F(Damage, ShortAndInterruptedTransfersCostNothing) {
  std::mt19937 random(1);
  FaultsOf().transfer = [&](IoRequest request, Device& real) -> int64_t {
    if (random() % 4 == 0) return -EINTR;
    iovec part = request.vectors.front();
    part.iov_len = 1 + random() % part.iov_len;
    request.vectors = {&part, 1};
    request.cached = true;
    return real.Transfer(request);
  };
  StoreAndHarm([](std::string&) {});
  EXPECT_EQ(Hits(keys_, kBlock), 64);
}

TEST_F(Damage, ADamagedCopyInMemoryFallsThroughToTheDisk) {
  Open({MemoryTier(8 * kMiB), Disk()});
  Put({"a"}, kBlock);
  ASSERT_TRUE(session_->Flush());
  session_->Pin(Views({"a"})).front().hold->bytes()[77] ^= std::byte{1};
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
  EXPECT_EQ(TierAt(0).corrupt, 1);
  EXPECT_EQ(TierAt(1).hits, 1);
}

TEST_F(Damage, ARangedReadChecksTheChunksThatItTouchesAndReadsNoOthers) {
  constexpr size_t kSize = 8 * kChunkBytes;
  Open({Disk()});
  Put({"a"}, kSize);
  ASSERT_TRUE(session_->Flush());
  std::string file = ReadAll(FileOf("blocks"));
  file[file.find(Payload("a", kSize).substr(0, 64)) + 3 * kChunkBytes] ^= 1;
  WriteAll(FileOf("blocks"), file);
  std::string out(100, '\0');
  const auto read_at = [&](uint64_t offset) {
    BufferList buffers;
    buffers.StartBlock();
    buffers.AppendAt(offset, out.data(), out.size());
    return session_->Get(Views({"a"}), buffers, ReadMode::kRanges, {},
                         session_->deadlines().Call())[0];
  };
  EXPECT_EQ(read_at(5 * kChunkBytes - 50), Status::kOk);
  EXPECT_EQ(out, Payload("a", kSize).substr(5 * kChunkBytes - 50, 100));
  EXPECT_EQ(read_at(4 * kChunkBytes - 100), Status::kCorrupt);
}

TEST_F(Damage, OneBufferForManyKeysDoesNotCondemnTheBlocks) {
  StoreAndHarm([](std::string&) {});
  const Mapping scratch(kBlock);
  BufferList buffers;
  for (size_t i = 0; i < keys_.size(); ++i) buffers.Add(scratch.data(), kBlock);
  config_.tiers[0].queue_depth = 1;
  Open();
  EXPECT_THAT(
      session_->Get(Views(keys_), buffers, ReadMode::kWhole, {}, session_->deadlines().Call()),
      AllAre(Status::kOk));
  EXPECT_EQ(Hits(keys_, kBlock), 64);
}

class LyingDevice : public Rig, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Seed, LyingDevice, testing::Range(0, 6));

TEST_P(LyingDevice, NeverGivesWrongBytesAndMostBlocksSurvive) {
  FaultsOf().transfer = [lies = std::mt19937(GetParam())](IoRequest request,
                                                          Device& real) mutable -> int64_t {
    switch (lies() % 200) {
      case 0:
        return -EIO;
      case 1:  // A lost write, or a read that leaves the buffer as it was.
        return static_cast<int64_t>(SizeOf(request));
      case 2:  // Misdirected.
        request.offset = request.offset / 2 / kPageBytes * kPageBytes;
        return real.Transfer(request);
      case 3: {
        const int64_t moved = real.Transfer(request);
        if (request.kind == IoKind::kRead) static_cast<char*>(request.vectors[0].iov_base)[9] ^= 2;
        return moved;
      }
      default:
        return real.Transfer(request);
    }
  };
  config_.tiers = {Disk(12 * kMiB)};
  if (GetParam() % 2 == 1) config_.tiers.insert(config_.tiers.begin(), MemoryTier(kMiB));
  Open();
  std::mt19937 random(GetParam());
  const auto size_of = [](size_t chain) { return 1 + chain * 7919 % 90000; };
  size_t hits = 0;
  for (size_t chain = 0; chain < 150; ++chain) {
    Put(Chain("k", 6, chain * 6), size_of(chain));
    if (chain % 40 == 39) {
      // A run of errors can use up a write's tries, and then the flush must say so.
      const bool flushed = session_->Flush().has_value();
      EXPECT_EQ(flushed, session_->GetStats().lost_writes == 0);
      Open();
    }
    const size_t recent = chain - random() % std::min<size_t>(chain + 1, 20);
    hits += Hits(Chain("k", 6, recent * 6), size_of(recent));
  }
  EXPECT_GT(hits, 900 * 85 / 100);
}

class Drives : public Rig {
 protected:
  void OpenStriped() {
    FaultsOf(0);
    FaultsOf(1);
    Open({DiskTier({Drive(0), Drive(1)}, 64 * kMiB)});
    ASSERT_THAT(Put(keys_, kBlock, {.chain = false}), AllAre(Status::kOk));
  }

  const Names keys_ = Chain("a", 256);
};

TEST_F(Drives, AFailedOneLosesOnlyItsOwnBlocksAndComesBackByItself) {
  OpenStriped();
  FaultsOf(1).read_errno = FaultsOf(1).write_errno = EIO;
  EXPECT_THAT(Put(Chain("b", 256), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).state, "degraded");
  EXPECT_THAT(TierAt(0).reason, testing::HasSubstr(Drive(1).native()));
  EXPECT_EQ(Hits(Chain("b", 256), kBlock), 256);
  EXPECT_EQ(Hits(keys_, kBlock), 128);

  FaultsOf(1).read_errno = FaultsOf(1).write_errno = 0;
  now_ = now_.load() + std::chrono::seconds(31);
  EXPECT_EQ(Hits(keys_, kBlock), 256);
  EXPECT_EQ(TierAt(0).state, "ready");
}

TEST_F(Drives, AMissingOneLeavesTheOthersBlocks) {
  OpenStriped();
  Reopen();
  EXPECT_EQ(Hits(keys_, kBlock), 256);
  session_ = nullptr;
  remove_all(Drive(0));
  WriteAll(Drive(0), "not a directory");
  Open();
  EXPECT_EQ(TierAt(0).state, "degraded");
  EXPECT_EQ(Hits(keys_, kBlock), 128);
}

TEST_F(Drives, BothWorkOnOneBatchAtOnce) {
  OpenStriped();
  FaultsOf(0).reads.Close();
  FaultsOf(1).reads.Close();
  auto reading = std::async([&] { return Hits(keys_, kBlock); });
  FaultsOf(0).reads.AwaitArrival();
  FaultsOf(1).reads.AwaitArrival();
  FaultsOf(0).reads.Open();
  FaultsOf(1).reads.Open();
  EXPECT_EQ(reading.get(), 256);
}

TEST_F(Drives, AStalledOneHoldsOnlyTheCallWhoseBuffersItCanReach) {
  Faults& faults = FaultsOf();
  Open({Disk()});
  Put(keys_, kBlock);
  config_.timeouts.call_s = 0.5;
  Reopen();
  faults.reads.Close();
  auto stuck = std::async([&] { return Get({"a0"}, kBlock); });
  faults.reads.AwaitArrival();
  ASSERT_TRUE(Eventually([&] { return TierAt(0).state == "degraded"; }));
  EXPECT_THAT(Get({"a1"}, kBlock), AllAre(Status::kMiss));
  EXPECT_THAT(Put({"b"}, kBlock), AllAre(Status::kRejected));
  EXPECT_EQ(stuck.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  faults.reads.Open();
  stuck.get();
  EXPECT_EQ(Present(keys_), 256);
}

}  // namespace
}  // namespace kvtier::damage_test

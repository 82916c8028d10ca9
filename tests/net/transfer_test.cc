#include "net/net_rig.h"

namespace kvtier::net {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class NetTransfer : public NetRig {};

TEST_F(NetTransfer, BlocksOfEverySizeGoThereAndBack) {
  Serve({MemoryTier(128 * kMiB)});
  for (const auto& [count, size] : {std::pair<size_t, size_t>{700, 1},
                                    {300, 5000},
                                    {40, kChunkBytes},
                                    {9, 3 * kChunkBytes + 1},
                                    {1, 2 * kMaxBatchBytes + 7}}) {
    const Names keys = Chain(std::to_string(size) + "-", count);
    EXPECT_THAT(Store(keys, size), Each(WriteState::kStored)) << Failure();
    EXPECT_THAT(Get(keys, size), AllAre(Status::kOk));
    EXPECT_THAT(Fetch(keys, size), AllAre(Status::kOk)) << Failure();
  }
  EXPECT_EQ(Served().received, 1050);
  EXPECT_EQ(Served().served, 1050);
  EXPECT_EQ(Served().served_bytes, Served().received_bytes);
  EXPECT_EQ(TierAt(0).hits, 2100);
  EXPECT_EQ(transport_->Ask(peer_, "hello", Ample()), "re: hello");
}

TEST_F(NetTransfer, AbsentAndDeclinedBlocksAreMissesAmongHits) {
  std::vector<Digest> missed;
  hooks_.missed = [&](auto digests) { missed.assign(digests.begin(), digests.end()); };
  Serve({MemoryTier(16 * kMiB)});
  Put({"a", "d"}, 100'000);
  Put({"other size"}, 200'000);
  EXPECT_THAT(Fetch({"a", "absent", "other size", "d"}, 100'000),
              ElementsAre(Status::kOk, Status::kMiss, Status::kMiss, Status::kOk));
  server_ = nullptr;
  EXPECT_THAT(missed, ElementsAre(scope_.DigestOf("absent")));
}

TEST_F(NetTransfer, OnlyTheHeaderComesOfABlockThatIsNotWanted) {
  Serve({MemoryTier(16 * kMiB)});
  Store(Chain("k", 3), 100'000);
  std::deque<Reception> ops = Receptions(Chain("k", 3), 100'000);
  ops[0].header_only = true;
  ops[1].wanted_size = 5;
  ops[2].wanted_write_id = 5;
  EXPECT_THAT(Fetch(ops), AllAre(Status::kMiss));
  EXPECT_EQ(Served().served_bytes, 0);
  EXPECT_EQ(ops[0].lease.size, 100'000);
  EXPECT_EQ(ops[2].lease.write_id, 1002);
  EXPECT_EQ(ops[2].lease.parent, scope_.DigestOf("k1"));
}

TEST_F(NetTransfer, HundredsOfPiecesAndAMirrorAreFilled) {
  Serve({MemoryTier(16 * kMiB)});
  constexpr size_t kSize = 300'000;
  Put({"plain", "mirrored"}, kSize);
  std::deque<Reception> ops = Receptions({"plain", "mirrored"}, kSize);
  std::string spread(4 * kSize, '-');
  auto* at = reinterpret_cast<std::byte*>(spread.data());
  for (Reception& op : ops) {
    op.pieces.clear();
    for (size_t offset = 0; offset < kSize; offset += 75, at += 76)
      op.pieces.push_back({at, 75, offset});
  }
  const Piece mirror{reinterpret_cast<std::byte*>(ops[1].bytes.data()), kSize, 0};
  ops[1].mirror = {&mirror, 1};
  EXPECT_THAT(Fetch(ops), AllAre(Status::kOk));
  EXPECT_TRUE(ops[1].bytes == Payload("mirrored", kSize));
  for (const Reception& op : ops) {
    std::string joined;
    for (const Piece& piece : op.pieces) joined.append(reinterpret_cast<char*>(piece.data), 75);
    EXPECT_TRUE(joined == Payload(op.key, kSize));
  }
}

TEST_F(NetTransfer, BlocksThatShareABufferAreNotTakenForDamaged) {
  Serve({MemoryTier(16 * kMiB)});
  Put(Chain("k", 8), 1000);
  std::deque<Reception> ops = Receptions(Chain("k", 8), 1000);
  for (Reception& op : ops) op.pieces = ops[0].pieces;
  EXPECT_THAT(Fetch(ops), AllAre(Status::kOk));
}

TEST_F(NetTransfer, ARangedFetchMovesOnlyItsChunks) {
  constexpr size_t kSize = 100 * kChunkBytes + 10;
  for (const TierConfig& tier : {MemoryTier(64 * kMiB), Disk()}) {
    Serve({tier});
    Put({"k"}, kSize);
    std::deque<Reception> ops = Receptions({"k"}, kSize);
    std::byte* base = ops[0].pieces[0].data;
    ops[0].pieces.clear();
    std::string expected(kSize, '-');
    for (const Range range :
         {Range{5, 9}, {70 * kChunkBytes - 1, 71 * kChunkBytes}, {kSize - 1, kSize}}) {
      ops[0].pieces.push_back({base + range.begin, range.size(), range.begin});
      expected.replace(range.begin, range.size(), Payload("k", kSize), range.begin, range.size());
    }
    ops[0].ranges = ops[0].pieces;
    EXPECT_THAT(Fetch(ops), AllAre(Status::kOk)) << Failure();
    EXPECT_TRUE(ops[0].bytes == expected);
    EXPECT_EQ(Served().served_bytes, 3 * kChunkBytes + 10);
    EXPECT_EQ(TierAt(0).read_bytes, 3 * kChunkBytes + 10);
  }
}

TEST_F(NetTransfer, ADiskAloneTakesAndServesBlocks) {
  Serve({Disk()});
  for (const auto& [count, size] :
       {std::pair<size_t, size_t>{50, 30'000}, {1, kMaxBatchBytes + 1}}) {
    const Names keys = Chain(std::to_string(size), count);
    EXPECT_THAT(Store(keys, size), Each(WriteState::kStored)) << Failure();
    EXPECT_THAT(Store(keys, size), Each(WriteState::kExists));
    EXPECT_THAT(Fetch(keys, size), AllAre(Status::kOk)) << Failure();
  }
  EXPECT_EQ(TierAt(0).hits, 51);
}

TEST_F(NetTransfer, StoredBlocksReachTheDiskAndArePromotedByAFetch) {
  Serve({MemoryTier(32 * kMiB), Disk()});
  const Names keys = Chain("k", 20);
  EXPECT_THAT(Store(keys, 100'000), Each(WriteState::kStored));
  server_ = nullptr;
  Reopen();
  Serve();
  EXPECT_THAT(Fetch(keys, 100'000), AllAre(Status::kOk)) << Failure();
  EXPECT_THAT(Fetch(keys, 100'000), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).hits, 20);
  EXPECT_EQ(TierAt(1).hits, 20);
}

TEST_F(NetTransfer, SharedTiersAreNotServed) {
  Serve({Shared()});
  ASSERT_THAT(Put({"k"}, 1000), AllAre(Status::kOk));
  EXPECT_THAT(Fetch({"k"}, 1000), AllAre(Status::kMiss));
}

TEST_F(NetTransfer, TheNodeHearsOfNewBlocksAndCanRefuseThem) {
  std::atomic<bool> open = true;
  std::atomic<size_t> copies = 0;
  hooks_.takes_blocks = [&] { return open.load(); };
  hooks_.received = [&](auto blocks, uint32_t each) { copies += blocks.size() * each; };
  Serve({MemoryTier(kMiB)});
  Store({"a"}, 1000);
  EXPECT_THAT(Store({"a", "b"}, 1000), ElementsAre(WriteState::kExists, WriteState::kStored));
  EXPECT_EQ(copies, 4);
  EXPECT_THAT(Store({"too large"}, 2 * kMiB), ElementsAre(WriteState::kNoRoom));
  open = false;
  EXPECT_THAT(Store({"c"}, 1000), ElementsAre(WriteState::kNoRoom));
}

TEST_F(NetTransfer, ASealedBlockIsCheckedAgainstItsHeader) {
  Serve({MemoryTier(16 * kMiB)});
  const auto seal = [](WriteOp& op) {
    op.header.resize(op.header_bytes);
    StartHeader(op.header, op.block, op.parent);
    SetChunkCrc(op.header, 0, CopyRange({}, op.from, {0, op.block.size}, CopyMode::kCached));
    SealWithCrc(op.header);
    if (op.block.key == "bad bytes") op.from[0].data[7] ^= std::byte{1};
    if (op.block.key == "bad header") op.header[70] ^= std::byte{1};
    op = {.sealed = true, .from = op.from, .header = op.header};
  };
  const Names keys = {"a", "bad bytes", "bad header", "d"};
  EXPECT_THAT(Store(keys, 1000, Ample(), seal),
              ElementsAre(WriteState::kStored, WriteState::kFailed, WriteState::kFailed,
                          WriteState::kStored));
  EXPECT_THAT(Get(keys, 1000), ElementsAre(Status::kOk, Status::kMiss, Status::kMiss, Status::kOk));
}

TEST_F(NetTransfer, AnOlderGenerationIsRefusedAndANewerOneClears) {
  Serve({MemoryTier(16 * kMiB)});
  Put({"old"}, 1000);
  const Scope first = std::exchange(scope_, Scope("", "test", 7));
  EXPECT_THAT(Store({"new"}, 1000), Each(WriteState::kStored));
  EXPECT_THAT(Get({"old", "new"}, 1000), ElementsAre(Status::kMiss, Status::kOk));
  scope_ = first;
  EXPECT_THAT(Store({"late"}, 1000), Each(WriteState::kFailed));
  EXPECT_THAT(Fetch({"old", "new", "late"}, 1000), AllAre(Status::kMiss));
}

TEST_F(NetTransfer, TenantsStayApartAndAnUnknownOneIsRefused) {
  config_.host.tenants = {{.name = "red", .quota_bytes = {{"dram", kMiB}}}};
  Serve({MemoryTier(16 * kMiB)});
  scope_ = Scope("red", "test", 0);
  EXPECT_THAT(Store({"k"}, 1000), Each(WriteState::kStored));
  EXPECT_THAT(Fetch({"k"}, 1000), AllAre(Status::kOk));
  scope_ = Scope("", "test", 0);
  EXPECT_THAT(Fetch({"k"}, 1000), AllAre(Status::kMiss));
  scope_ = Scope("blue", "test", 0);
  EXPECT_THAT(Fetch({"k"}, 1000), AllAre(Status::kIoError));
  EXPECT_THAT(Failure(), HasSubstr("does not list that tenant"));
  EXPECT_THAT(Store({"k"}, 1000), Each(WriteState::kFailed));
}

}  // namespace
}  // namespace kvtier::net

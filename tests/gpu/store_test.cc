#include <thread>

#include "gpu/store_rig.h"
#include "pool/flights.h"

namespace kvtier {
namespace {

using GpuStore = GpuStoreRig;

class GpuStoreTest : public GpuStoreRig, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { OpenStore(GetParam()); }

  /// Leaves the blocks only on disk, if there is one.
  void Cool() {
    if (IsDisk(config_.tiers.back().type)) OpenStore(GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuStoreTest,
                         testing::Values("m", "g", "d", "c", "t", "md", "gm", "gd", "gmd"),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(GpuStoreTest, GivesWhatAGpuPutToGpuAndHostAlike) {
  Save(PagesIn(Memory::kGpu));
  Cool();
  ExpectLoads(PagesIn(Memory::kGpu, 10'007, 3));
  ExpectLoads(PagesIn(Memory::kGpu, kBlock));
  ExpectLoads(PagesIn(Memory::kPageable, 50'000));
}

TEST_P(GpuStoreTest, GivesAGpuWhatTheHostPut) {
  Save(PagesIn(Memory::kPageable, kBlock));
  Cool();
  ExpectLoads(PagesIn(Memory::kGpu));
}

TEST_P(GpuStoreTest, ReadsRanges) {
  Save(PagesIn(Memory::kGpu));
  Cool();
  const Memory target(Memory::kGpu, 80'000);
  BufferList ranges(MemoryKind::kDetect);
  ranges.StartBlock();
  ranges.AppendAt(kBlock - 7, target.data(), 7);
  ranges.AppendAt(60'001, target.data() + 7, 79'990);
  EXPECT_THAT(store_->GetRanges(Views({keys_[2]}), ranges).value(), AllAre(Status::kOk));
  EXPECT_TRUE(target.Read() == blocks_[2].substr(kBlock - 7) + blocks_[2].substr(60'001, 79'990) +
                                   std::string(3, '\0'));
}

TEST_P(GpuStoreTest, ServesManyReadersOfTheSameBlocks) {
  config_.promote_on_read = false;
  Save(PagesIn(Memory::kGpu));
  Cool();
  std::vector<std::jthread> readers;
  readers.reserve(6);
  for (int i = 0; i < 6; ++i) {
    readers.emplace_back(
        [&, i] { ExpectLoads(PagesIn(i % 3 == 0 ? Memory::kPageable : Memory::kGpu)); });
  }
}

TEST_F(GpuStore, MovesABlockLargerThanAllStagingToDiskAndBack) {
  keys_ = {"large"};
  blocks_ = Payloads(keys_, 40 * kMiB + 1);
  OpenStore("d");
  Save(PagesIn(Memory::kGpu, 131'072));
  ExpectLoads(PagesIn(Memory::kGpu, 3 * kMiB));
}

TEST_F(GpuStore, MovesManySmallBlocks) {
  keys_ = Chain("k", 700);
  blocks_ = Payloads(keys_, 3000);
  OpenStore("md");
  Save(PagesIn(Memory::kGpu, 1024));
  OpenStore("d");
  ExpectLoads(PagesIn(Memory::kGpu, 1000));
}

TEST_F(GpuStore, SyncsAStrictPut) {
  config_.durability = Durability::kStrict;
  OpenStore("md");
  Save(PagesIn(Memory::kGpu));
  EXPECT_EQ(StatsOf(1).blocks, keys_.size());
  ExpectLoads(PagesIn(Memory::kGpu));
  OpenStore("d");
  ExpectLoads(PagesIn(Memory::kPageable));
}

TEST_F(GpuStore, SharesADiskReadBetweenGpuAndHostBuffers) {
  const Scope scope("", "test", 0);
  const Digest digest{1, 2};
  const Pages leader = PagesIn(Memory::kGpu);
  leader.Fill(blocks_);
  ReadOp op{.block = {&scope, keys_[0], kBlock, 1},
            .into = leader.buffers[0],
            .gpu = leader.memory.gpu()};
  op.header.resize(HeaderBytes(op.block));
  StartHeader(op.header, op.block, {});
  for (uint64_t chunk = 0; const uint64_t crc : CrcsOf(blocks_[0]))
    SetChunkCrc(op.header, chunk++, crc);
  SealWithCrc(op.header);

  Flights flights;
  flights.Join({&digest, 1});
  const auto flight = flights.Join({&digest, 1}).front();
  ReadOp* const shared = &op;
  flights.Land({&digest, 1}, {&shared, 1});
  for (const auto kind : {Memory::kGpu, Memory::kPageable}) {
    const Pages follower = PagesIn(kind, 5000);
    EXPECT_TRUE(Flights::Serve(*flight, op.block, follower.buffers[0], follower.memory.gpu()));
    EXPECT_TRUE(follower.Hold({blocks_[0]}));
  }
  flight->bytes.back() ^= std::byte{1};
  EXPECT_FALSE(Flights::Serve(*flight, op.block, leader.buffers[1], leader.memory.gpu()));
}

TEST_F(GpuStore, RefusesABlockThatWasDamagedInMemory) {
  OpenStore("m");
  Save(PagesIn(Memory::kGpu));
  {
    const auto views = store_->Pin(Views({keys_[5]})).value();
    const_cast<std::byte&>(views[0].bytes()[kBlock - 1]) ^= std::byte{1};
  }
  const Pages pages = PagesIn(Memory::kGpu);
  Statuses expected(5, Status::kOk);
  expected.push_back(Status::kCorrupt);
  EXPECT_EQ(store_->Get(Views(keys_), pages.buffers), expected);
}

TEST_F(GpuStore, RefusesABlockThatWasDamagedOnDisk) {
  for (const char* tiers : {"d", "md", "gd"}) {
    OpenStore("d");
    Save(PagesIn(Memory::kGpu));
    store_.reset();
    std::string file = ReadAll(FileOf("blocks"));
    const std::string start = blocks_[5].substr(0, 64);
    for (size_t at = 0; (at = file.find(start, at)) != std::string::npos;) file[at] ^= 1;
    WriteAll(FileOf("blocks"), file);
    OpenStore(tiers);
    const Pages pages = PagesIn(Memory::kGpu);
    Statuses expected(5, Status::kOk);
    expected.push_back(Status::kCorrupt);
    EXPECT_EQ(store_->Get(Views(keys_), pages.buffers), expected) << tiers;
  }
}

TEST_F(GpuStore, PutsWhatTheStreamWritesAndGetsAfterIt) {
  OpenStore("m");
  const Memory memory(Memory::kGpu, kBlock);
  void* const stream = MakeStream();
  BufferList buffers(MemoryKind::kGpu);
  buffers.Add(memory.data(), kBlock);
  buffers.set_stream(reinterpret_cast<uintptr_t>(stream));
  const auto after_filling = [&](char value, const auto& submit) {
    Blocker blocker(stream);
    Must(cuda::cuMemsetD8Async(memory.address(), value, kBlock, stream));
    const Ticket ticket = submit().value();
    EXPECT_THAT(store_->Poll(std::chrono::milliseconds(30)).value(), testing::IsEmpty());
    blocker.Release();
    EXPECT_THAT(store_->Wait(ticket).value().statuses, AllAre(Status::kOk));
  };
  after_filling('a', [&] { return store_->SubmitPut(Views({keys_[0]}), buffers); });
  after_filling('b', [&] { return store_->SubmitGet(Views({keys_[0]}), buffers); });
  EXPECT_TRUE(memory.Read() == std::string(kBlock, 'a'));
}

TEST_F(GpuStore, TimesOutBehindAStreamThatIsStuck) {
  config_.timeouts.flush_s = 0.05;
  OpenStore("m");
  Pages pages = PagesIn(Memory::kGpu);
  void* const stream = MakeStream();
  pages.buffers.set_stream(reinterpret_cast<uintptr_t>(stream));
  const Blocker blocker(stream);
  EXPECT_THAT(store_->Put(Views(keys_), pages.buffers).value(), AllAre(Status::kTimeout));
  EXPECT_EQ(store_->Lookup(Views(keys_)), 0);
}

}  // namespace
}  // namespace kvtier

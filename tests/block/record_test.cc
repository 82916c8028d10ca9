#include "block/record.h"

#include "support/rig.h"

namespace kvtier {
namespace {

std::span<const std::byte> BytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }

TEST(Crc64, GivesTheCheckValueOfCrc64Xz) {
  EXPECT_EQ(Crc64(0, BytesOf("123456789")), 0x995DC9BBDF1939FA);
}

TEST(CopyKernels, AllCopyExactlyAndAgreeOnTheCrcAtAnyAlignment) {
  const std::string source = Payload("source", 70000);
  for (const CopyKernel& kernel : CopyKernels()) {
    for (const CopyMode mode : {CopyMode::kCached, CopyMode::kStreaming}) {
      for (size_t size = 0; size < 66000; size += size < 1400 ? 1 : 4099) {
        const size_t from = size % 61;
        const size_t to = size % 67;
        const auto bytes = BytesOf(source).subspan(from, size);
        std::string target(size + 200, '.');
        const uint64_t crc = kernel.run(size, reinterpret_cast<std::byte*>(&target[to]),
                                        bytes.data(), size, mode, bytes.data() + size);
        FinishStreaming();
        ASSERT_EQ(crc, Crc64(size, bytes)) << kernel.name << " " << size;
        ASSERT_EQ(target,
                  std::string(to, '.') + source.substr(from, size) + std::string(200 - to, '.'));
      }
    }
  }
}

TEST(CopyRange, SumsTheWholeRangeAndCopiesOnlyWhatIsAskedFor) {
  std::string head = "abcde";
  std::string tail = "fghij";
  std::string out = "......";
  const auto piece = [](std::string& text, size_t at, uint64_t size, uint64_t offset) {
    return Piece{reinterpret_cast<std::byte*>(&text[at]), size, offset};
  };
  const std::array from = {piece(head, 0, 5, 0), piece(tail, 0, 5, 5)};
  const std::array to = {piece(out, 0, 2, 0), piece(out, 2, 3, 4), piece(out, 5, 1, 9)};
  EXPECT_EQ(CopyRange(to, from, {1, 9}, CopyMode::kCached), Crc64(0, BytesOf("bcdefghi")));
  EXPECT_EQ(out, ".befg.");
}

class Header : public testing::Test {
 protected:
  Header() {
    StartHeader(header_, block_, {1, 2});
    SetChunkCrc(header_, 1, 77);
    SealWithCrc(header_);
  }

  const Scope scope_{"tenant", "space", 3};
  const BlockInfo block_{&scope_, "key", kChunkBytes + 1, 9};
  RecordHeader header_ = RecordHeader(HeaderBytes(block_));
};

TEST_F(Header, HoldsItsChecksumsAndParent) {
  ASSERT_TRUE(HeaderMatches(header_, block_));
  EXPECT_EQ(ChunkCrc(header_, 1), 77);
  EXPECT_EQ(ParentOf(header_), (Digest{1, 2}));
}

TEST_F(Header, MatchesNoBlockThatDiffersInAnyPartOfItsIdentity) {
  for (const Scope& other : {Scope("tenanT", "space", 3), Scope("tenant", "spacE", 3),
                             Scope("tenant", "space", 4), Scope("tenants", "pace", 3)}) {
    EXPECT_FALSE(HeaderMatches(header_, {&other, "key", block_.size, 9}));
    EXPECT_NE(other.DigestOf("key"), scope_.DigestOf("key"));
  }
  EXPECT_FALSE(HeaderMatches(header_, {&scope_, "keY", block_.size, 9}));
  EXPECT_FALSE(HeaderMatches(header_, {&scope_, "key", block_.size + 1, 9}));
  EXPECT_FALSE(HeaderMatches(header_, {&scope_, "key", block_.size, 8}));
}

TEST_F(Header, DoesNotMatchWithAnyBitFlippedOrAnyPartCutOff) {
  RecordHeader bytes = header_;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_FALSE(HeaderMatches(bytes, block_)) << bit;
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_FALSE(HeaderMatches(std::span(bytes).first(bit / 8), block_));
  }
}

}  // namespace
}  // namespace kvtier

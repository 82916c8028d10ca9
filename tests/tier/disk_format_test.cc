#include "tier/disk_format.h"

#include <gtest/gtest.h>

#include <random>

#include "block/record.h"
#include "tier/block_table.h"

namespace kvtier {
namespace {

ManifestRow SampleRow() {
  ManifestRow row{{1, 2}, {3, 4}, {5, 6},
                  7,      9000,   {.header_at = 100, .header_bytes = 300, .sequence = 8}};
  row.location.extents.Add({4096, 8192});
  row.location.extents.Add({40960, 4096});
  return row;
}

TEST(ManifestRow, ReadsBackAsItWasWritten) {
  std::vector<std::byte> blob;
  std::vector<std::byte> again;
  EncodeRow(SampleRow(), blob);
  const auto row = DecodeRow(blob);
  ASSERT_TRUE(row);
  EncodeRow(*row, again);
  EXPECT_EQ(again, blob);
  EXPECT_EQ(row->location.extents.all()[1], (Extent{40960, 4096}));
}

TEST(ManifestRow, NamesOnlySoundSpaceEvenIfItsChecksumIsRight) {
  std::mt19937_64 random(1);
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    std::vector<std::byte> blob;
    EncodeRow(SampleRow(), blob);
    blob[random() % (blob.size() - 8)] ^= static_cast<std::byte>(1 + random() % 255);
    ASSERT_FALSE(DecodeRow(blob));
    SealWithCrc(blob);
    const auto row = DecodeRow(blob);
    refused += row ? 0 : 1;
    if (!row) continue;
    uint64_t total = 0;
    for (const Extent& extent : row->location.extents.all()) {
      ASSERT_TRUE(extent.offset % kPageBytes == 0 && extent.end() <= kAddressLimit);
      total += extent.size;
    }
    ASSERT_EQ(total, RoundUp(row->size, kPageBytes));
    ASSERT_LE(row->location.header_pages().size, kMaxFrameBytes);
  }
  EXPECT_GT(refused, 0);
}

TEST(Frame, OpensOnlyForItsOwnRecordAndNotOnceRemoved) {
  Location location = SampleRow().location;
  const std::vector header(20, std::byte{7});
  std::vector<std::byte> frame(FrameBytes(2, 20));
  WriteFrame(frame.data(), location, header);
  EXPECT_TRUE(std::ranges::equal(OpenFrame(frame, location).value(), header));
  ++location.sequence;
  EXPECT_TRUE(OpenFrame(frame, location).error() == Status::kCorrupt);
  MarkRemoved(frame);
  EXPECT_TRUE(OpenFrame(frame, location).error() == Status::kMiss);
}

}  // namespace
}  // namespace kvtier

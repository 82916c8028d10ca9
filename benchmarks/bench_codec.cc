// Compresses each file that it is given, chunk by chunk on one thread, and checks the way back.
// bench_codec.py makes the files.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "block/codec.h"
#include "block/record.h"

namespace kvtier {
namespace {

constexpr int kPasses = 15;

using Buffer = std::vector<std::byte>;

std::span<std::byte> ChunkOf(Buffer& buffer, uint64_t chunk) {
  const Range range = ChunkRange(chunk, buffer.size());
  return std::span(buffer).subspan(range.begin, range.end - range.begin);
}

/// GB/s, in the median pass of `work` over every chunk.
template <typename Work>
double Speed(uint64_t bytes, Work work) {
  std::vector<std::chrono::duration<double>> times;
  for (int pass = 0; pass < kPasses; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t chunk = 0; chunk < ChunkCount(bytes); ++chunk) work(chunk);
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  return static_cast<double>(bytes) / times[kPasses / 2].count() / 1e9;
}

bool Measure(const std::filesystem::path& file) {
  const uint64_t bytes = file_size(file);
  Buffer raw(bytes);
  Buffer stored(bytes);
  Buffer back(bytes);
  if (!std::ifstream(file).read(reinterpret_cast<char*>(raw.data()), std::ssize(raw))) return false;

  std::vector<size_t> lengths(ChunkCount(bytes));
  const auto copy = [&](uint64_t i) {
    std::ranges::copy(ChunkOf(raw, i), ChunkOf(back, i).data());
  };
  const double copying = Speed(bytes, copy);
  const double encoding = Speed(
      bytes, [&](uint64_t i) { lengths[i] = CompressChunk(ChunkOf(raw, i), ChunkOf(stored, i)); });
  std::ranges::fill(back, std::byte{0xa5});
  bool expanded = true;
  const double decoding = Speed(bytes, [&](uint64_t i) {
    if (lengths[i] == 0) {
      copy(i);
    } else {
      expanded &= ExpandChunk(ChunkOf(stored, i).first(lengths[i]), ChunkOf(back, i));
    }
  });

  uint64_t total = 0;
  for (uint64_t i = 0; i < lengths.size(); ++i)
    total += lengths[i] > 0 ? lengths[i] : ChunkOf(raw, i).size();
  fmt::print("| {} | {:.2f} | {:.1f} | {:.1f} | {:.1f} |\n", file.filename().native(),
             static_cast<double>(bytes) / static_cast<double>(total), encoding, decoding, copying);
  return expanded && back == raw;
}

}  // namespace
}  // namespace kvtier

int main(int argc, char** argv) {
  fmt::print(
      "| Data | Ratio | Encode, GB/s | Decode, GB/s | Copy, GB/s |\n|---|--:|--:|--:|--:|\n");
  for (const char* file : std::span(argv + 1, argc - 1)) {
    if (kvtier::Measure(file)) continue;
    fmt::print(stderr, "{} did not come back as it was\n", file);
    return 1;
  }
}

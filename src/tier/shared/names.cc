#include "tier/shared/names.h"

#include <fmt/format.h>

#include <charconv>

namespace kvtier {
namespace {

constexpr size_t kDigits = 16;

std::string FolderOf(Digest digest) {
  return fmt::format("{}/{:02x}/", kBlocksFolder, digest.high >> 56);
}

}  // namespace

std::string NameOf(BlockId block) {
  return JoinName(FolderOf(block.digest), std::array{block.stamp.id, block.stamp.generation,
                                                     block.digest.high, block.digest.low});
}

std::optional<BlockId> BlockNamed(std::string_view name) {
  const std::string_view folder = name.substr(0, name.rfind('/') + 1);
  std::array<uint64_t, 4> numbers{};
  if (!SplitName(name, folder, numbers)) return std::nullopt;
  const BlockId block{{numbers[3], numbers[2]}, {numbers[0], numbers[1]}};
  return block.digest && folder == FolderOf(block.digest) ? std::optional(block) : std::nullopt;
}

std::string JoinName(std::string_view prefix, std::span<const uint64_t> numbers) {
  return fmt::format("{}{:016x}", prefix, fmt::join(numbers, "-"));
}

bool SplitName(std::string_view name, std::string_view prefix, std::span<uint64_t> numbers) {
  if (name.size() + 1 != prefix.size() + numbers.size() * (kDigits + 1)) return false;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const char* digits = name.data() + prefix.size() + i * (kDigits + 1);
    std::from_chars(digits, digits + kDigits, numbers[i], 16);
  }
  return name == JoinName(prefix, numbers);
}

}  // namespace kvtier

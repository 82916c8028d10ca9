// What libFuzzer calls. Usage: kvtier_fuzz CORPUS [FLAG...], or kvtier_fuzz FILE to repeat a run.

#include <array>
#include <fstream>
#include <random>

#include "base/bytes.h"
#include "fuzz/fuzz.h"

namespace kvtier::fuzz {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);

[[gnu::section("__libfuzzer_extra_counters"), gnu::used]] uint8_t edges[1 << 16];

void WriteSeeds(const std::filesystem::path& corpus) {
  size_t number = 0;
  for (const auto& seeds : {OwnerSeeds(), ClientSeeds(), PeerSeeds()}) {
    for (const std::string& seed : seeds) {
      std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
    }
  }
}

}  // namespace

std::vector<std::string_view> Split(std::string_view stream) {
  std::vector<std::string_view> messages;
  for (; !stream.empty(); stream.remove_prefix(messages.back().size())) {
    const size_t body = stream.size() < kLengthBytes ? 0 : Load<uint32_t>(stream.data());
    messages.push_back(stream.substr(0, kLengthBytes + body));
  }
  return messages;
}

const std::filesystem::path& Scratch() {
  static const struct Folder {
    Folder() {
      std::string pattern = std::filesystem::temp_directory_path() / "kvtier-fuzz-XXXXXX";
      Require(mkdtemp(pattern.data()) != nullptr);
      path = pattern;
    }
    ~Folder() { remove_all(path); }
    std::filesystem::path path;
  } kFolder;
  return kFolder.path;
}

extern "C" {

/// libFuzzer no longer takes the one kind of tracing that GCC has, so it is turned into counters.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
[[gnu::no_sanitize("address", "undefined")]] void __wrap___sanitizer_cov_trace_pc() {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(edges);
  ++edges[offset * 0x9E3779B97F4A7C15 >> 48];
}

/// Only GCC traces comparisons of doubles. No message has one.
void __sanitizer_cov_trace_cmpd(double /*a*/, double /*b*/) {}  // NOLINT(*-reserved-identifier)

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  if (*argc > 1 && std::filesystem::is_directory((*argv)[1])) WriteSeeds((*argv)[1]);
  return 0;
}

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

/// Mostly changes, repeats or drops one message, and keeps its length true.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::mt19937 random(seed);
  if (size <= kPrefixBytes || random() % 5 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string_view> messages = Split(input.substr(kPrefixBytes));
  const std::string_view old = messages[random() % messages.size()];
  std::string fresh(old);
  if (const unsigned verb = random() % 10; verb == 0) {
    fresh += messages[random() % messages.size()];
  } else if (verb == 1 || old.size() <= kLengthBytes) {
    fresh.clear();
  } else {
    // Without room to grow, fewer changes shift the fields that follow.
    fresh.resize(old.size() + (verb < 4 ? 32 : 0));
    const size_t body = LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(fresh.data()) + kLengthBytes,
                                         old.size() - kLengthBytes, fresh.size() - kLengthBytes);
    fresh.resize(kLengthBytes + body);
    Emit(reinterpret_cast<std::byte*>(fresh.data()), static_cast<uint32_t>(body));
  }
  return std::string(input)
      .replace(old.data() - input.data(), old.size(), fresh)
      .copy(reinterpret_cast<char*>(data), max_size);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kPrefixBytes) return 0;
  const std::string_view stream(reinterpret_cast<const char*>(data) + kPrefixBytes,
                                size - kPrefixBytes);
  if (data[0] % kSides == kClient) {
    RunClient(data[1], stream);
  } else if (data[0] % kSides == kPeerServer) {
    RunPeerServer(stream);
  } else if (data[0] % kSides == kPeerClient) {
    RunPeerClient(data[1], stream);
  } else {
    RunOwner(data[0] % kSides == kOwnerOfStranger, data[1], stream);
  }
  return 0;
}

}  // extern "C"

}  // namespace kvtier::fuzz

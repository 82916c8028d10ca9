#include "cli/bench/machine.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "cli/bench/options.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

constexpr uint64_t kHugePageBytes = 2 * kMiB;

/// The value on the first "name: value" line of a /proc file, or "".
std::string ProcField(const char* file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string label, value; std::getline(lines, label, ':') && std::getline(lines, value);) {
    if (label.find(name) != std::string::npos)
      return value.erase(0, value.find_first_not_of(" \t"));
  }
  return "";
}

uint64_t ProcBytes(const char* file, std::string_view name) {
  return std::strtoull(ProcField(file, name).c_str(), nullptr, 10) * kKiB;
}

}  // namespace

uint32_t Cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1U, std::thread::hardware_concurrency());
}

std::string CpuModel() { return ProcField("/proc/cpuinfo", "model name"); }

// On AMD, sysconf() gives the sum over the whole socket, most of which a core cannot use.
uint64_t CpuCacheBytes() {
  uint64_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  return kibibytes * kKiB;
}

uint64_t AvailableMemoryBytes() {
  uint64_t available = ProcBytes("/proc/meminfo", "MemAvailable");
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t limit = 0; std::ifstream(file) >> limit) available = std::min(available, limit);
  }
  return available;
}

uint64_t ResidentBytes() {
  malloc_trim(0);
  uint64_t bytes = 0;
  for (const char* name : {"RssAnon", "RssShmem", "HugetlbPages"}) {
    bytes += ProcBytes("/proc/self/status", name);
  }
  return bytes;
}

void Unmapper::operator()(std::byte* data) const { munmap(data, size); }

Result<Region> MakeRandomRegion(uint64_t size, uint64_t seed) {
  size = RoundUp(size, kHugePageBytes);
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return FailErrno("allocate", fmt::format("{} bytes", size));
  Region region(static_cast<std::byte*>(data), Unmapper{size});
  madvise(data, size, MADV_HUGEPAGE);
  madvise(data, size, MADV_DONTFORK);  // Or each write after a fork would fault.

  constexpr uint64_t kWords = kHugePageBytes / sizeof(uint64_t);
  const uint64_t first = Scramble(seed);
  KVTIER_TRY(TimeItems(Cores(), size / kHugePageBytes, [&](uint64_t page) -> Result<> {
    auto* words = static_cast<uint64_t*>(data);
    for (uint64_t i = page * kWords; i < (page + 1) * kWords; ++i) words[i] = Scramble(first + i);
    return {};
  }));
  return region;
}

}  // namespace kvtier::bench

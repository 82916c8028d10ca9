#include "device/memory_device.h"

#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/filesystem.h"
#include "base/mapping.h"
#include "base/task_queue.h"

namespace kvtier {
namespace {

constexpr uint64_t kMinLeadBytes = 64 * kMiB;
constexpr uint64_t kMaxLeadBytes = kGiB;

class MemoryDevice final : public Device {
 public:
  MemoryDevice(Mapping mapping, std::byte* base, uint64_t size_bytes, std::string description)
      : mapping_(std::move(mapping)),
        base_(base),
        size_(size_bytes),
        description_(std::move(description)) {}
  ~MemoryDevice() override { stopping_ = true; }

  [[nodiscard]] std::byte* memory() const override { return base_; }
  [[nodiscard]] std::string Describe() const override { return description_; }

  Result<> Back(Extent extent) override {
    FaultInTo(extent.end() + std::clamp(extent.end(), kMinLeadBytes, kMaxLeadBytes));
    return {};
  }

  void FaultInTo(uint64_t end) {
    // Without the thread, writers fault their own pages in.
    (void)faulter_.Post([this, end] {
      // Small steps, since each holds the lock that the engine's own mmap calls need.
      for (; faulted_ < std::min(end, size_) && !stopping_; faulted_ += kHugePageBytes) {
        const uint64_t step = std::min(kHugePageBytes, size_ - faulted_);
        if (madvise(base_ + faulted_, step, MADV_POPULATE_WRITE) != 0) return;
      }
    });
  }

 private:
  Mapping mapping_;
  std::byte* const base_;
  const uint64_t size_;
  const std::string description_;
  uint64_t faulted_ = 0;
  std::atomic<bool> stopping_ = false;
  TaskQueue faulter_{"kvtier-fault", 1};
};

/// Sets the NUMA policy, and returns words for it.
Result<std::string> PlaceOnNodes(const Mapping& mapping, std::optional<int> node) {
  if (!node && (numa_available() < 0 || numa_num_configured_nodes() < 2)) return "";
  const std::unique_ptr<bitmask, decltype(&numa_bitmask_free)> nodes(numa_allocate_nodemask(),
                                                                     numa_bitmask_free);
  if (node) {
    numa_bitmask_setbit(nodes.get(), static_cast<unsigned>(*node));
  } else {
    copy_bitmask_to_bitmask(numa_all_nodes_ptr, nodes.get());
  }
  if (mbind(mapping.data(), mapping.size(), node ? MPOL_BIND : MPOL_INTERLEAVE, nodes->maskp,
            nodes->size + 1, 0) == 0) {
    return node ? fmt::format(", on NUMA node {}", *node) : ", spread over NUMA nodes";
  }
  if (!node) return "";
  return Fail(errno == EINVAL ? ErrorCode::kConfig : ErrorCode::kIo,
              "cannot bind memory to numa_node {} ({}); this host's highest node is {}", *node,
              ErrnoText(errno), numa_max_node());
}

bool TransparentHugePagesAreOn() {
  const auto setting = ReadFile("/sys/kernel/mm/transparent_hugepage/enabled");
  return setting && setting->find("[never]") == std::string::npos;
}

}  // namespace

Result<std::unique_ptr<Device>> OpenMemoryDevice(uint64_t size_bytes, const TierConfig& config) {
  size_bytes = RoundUp(size_bytes, kHugePageBytes);
  std::string pages = "reserved huge pages";
  // Reserved pages are counted over all nodes, so one node could run out at a touch: SIGBUS.
  Mapping mapping;
  if (config.huge_pages && !config.numa_node) mapping = Mapping::FromHugePagePool(size_bytes);
  // A container's limit on reserved pages also strikes at a touch, and this one reports it.
  if (mapping.data() != nullptr &&
      madvise(mapping.data(), kHugePageBytes, MADV_POPULATE_WRITE) != 0) {
    mapping = {};
  }
  if (mapping.data() == nullptr) {
    try {
      mapping = Mapping(size_bytes + kHugePageBytes);
    } catch (const std::bad_alloc&) {
      return FailErrno("map", fmt::format("{} bytes of memory", size_bytes), ENOMEM);
    }
    const bool huge = config.huge_pages && mapping.AdviseHugePages() && TransparentHugePagesAreOn();
    pages = huge ? "transparent huge pages" : "small pages";
  }
  const auto nodes = PlaceOnNodes(mapping, config.numa_node);
  KVTIER_TRY(nodes);
  std::byte* base = mapping.data() + -reinterpret_cast<uintptr_t>(mapping.data()) % kHugePageBytes;
  auto device =
      std::make_unique<MemoryDevice>(std::move(mapping), base, size_bytes, pages + *nodes);
  if (config.prefault) device->FaultInTo(size_bytes);
  return device;
}

}  // namespace kvtier

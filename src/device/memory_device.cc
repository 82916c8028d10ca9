#include "device/memory_device.h"

#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/task_queue.h"
#include "gpu/gpu.h"

namespace kvtier {
namespace {

constexpr uint64_t kMinLeadBytes = 64 * kMiB;
constexpr uint64_t kMaxLeadBytes = kGiB;

class MemoryDevice final : public Device {
 public:
  MemoryDevice(Mapping mapping, uint64_t size_bytes, bool collapse, std::string description)
      : mapping_(std::move(mapping)),
        base_(mapping_.data() + -reinterpret_cast<uintptr_t>(mapping_.data()) % kHugePageBytes),
        size_(size_bytes),
        collapse_(collapse),
        description_(std::move(description)) {}
  ~MemoryDevice() override { stopping_ = true; }

  [[nodiscard]] std::byte* memory() const override { return base_; }
  [[nodiscard]] std::string Describe() const override { return description_; }
  [[nodiscard]] std::vector<int> Share() const override {
    return std::vector(mapping_.descriptor() < 0 ? 0 : 1, mapping_.descriptor());
  }

  Result<> Back(Extent extent) override {
    FaultInTo(extent.end() + std::clamp(extent.end(), kMinLeadBytes, kMaxLeadBytes));
    return {};
  }

  void FaultInTo(uint64_t end) {
    // Without the thread, writers fault their own pages in.
    (void)faulter_.Post([this, end] {
      // Small steps, since each holds the lock that the engine's own mmap calls need.
      for (; faulted_ < std::min(end, size_) && !stopping_; faulted_ += kHugePageBytes) {
        if (collapse_) mapping_.Collapse(faulted_);
        if (madvise(base_ + faulted_, kHugePageBytes, MADV_POPULATE_WRITE) != 0) return;
      }
    });
  }

 private:
  /// Another process's progress shows only in how many pages the file has.
  [[nodiscard]] uint64_t ReadyBytes() const {
    struct stat file{};
    if (faulted_ > 0 || fstat(mapping_.descriptor(), &file) != 0) return faulted_;
    return std::min(size_,
                    RoundDown(static_cast<uint64_t>(file.st_blocks) * S_BLKSIZE, kHugePageBytes));
  }

  Mapping mapping_;
  std::byte* const base_;
  const uint64_t size_;
  const bool collapse_;
  const std::string description_;
  std::atomic<uint64_t> faulted_ = 0;
  std::atomic<bool> stopping_ = false;
  HostRegion region_{{base_, size_}, [this] { return ReadyBytes(); }};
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

/// Empty if the administrator's pool has too few.
Mapping TakeReservedPages(uint64_t size_bytes) {
  auto mapping = Mapping::Shareable(size_bytes, true);
  // A container's limit on reserved pages strikes at a touch, and this one reports it.
  if (!mapping || madvise(mapping->data(), kHugePageBytes, MADV_POPULATE_WRITE) != 0) return {};
  return *std::move(mapping);
}

Result<Mapping> TakeOrdinaryPages(uint64_t size_bytes, bool shareable) {
  if (shareable) {
    auto mapping = Mapping::Shareable(size_bytes);
    if (mapping) return mapping;
    Warn("other processes cannot map the memory tier: {}", mapping.error().message);
  }
  try {
    return Mapping(size_bytes + kHugePageBytes);
  } catch (const std::bad_alloc&) {
    return FailErrno("map", fmt::format("{} bytes of memory", size_bytes), ENOMEM);
  }
}

}  // namespace

Result<std::unique_ptr<Device>> OpenMemoryDevice(uint64_t size_bytes, const TierConfig& config,
                                                 bool shareable) {
  size_bytes = RoundUp(size_bytes, kHugePageBytes);
  // Reserved pages are counted over all nodes, so one node could run out at a touch: SIGBUS.
  Result<Mapping> mapping;
  if (config.huge_pages && !config.numa_node) mapping = TakeReservedPages(size_bytes);
  const bool reserved = mapping->data() != nullptr;
  if (!reserved) mapping = TakeOrdinaryPages(size_bytes, shareable);
  KVTIER_TRY(mapping);
  const auto nodes = PlaceOnNodes(*mapping, config.numa_node);
  KVTIER_TRY(nodes);
  const bool shared = mapping->descriptor() >= 0;
  const bool huge = !reserved && config.huge_pages && mapping->AdviseHugePages() &&
                    TransparentHugePagesAreOn() &&
                    // Anything but EINVAL is a shortage that may pass.
                    (!shared || mapping->Collapse(0) || errno != EINVAL);
  const char* pages = reserved ? "reserved huge pages"
                      : huge   ? "transparent huge pages"
                               : "small pages";
  auto device = std::make_unique<MemoryDevice>(*std::move(mapping), size_bytes, huge && shared,
                                               pages + *nodes);
  if (config.prefault) device->FaultInTo(size_bytes);
  return device;
}

Result<std::unique_ptr<Device>> AttachMemoryDevice(uint64_t size_bytes, Descriptor file) {
  auto mapping = Mapping::Attach(std::move(file));
  KVTIER_TRY(mapping);
  const uint64_t mapped = mapping->size();
  if (mapped < size_bytes) return Fail(ErrorCode::kIo, "its memory is smaller than it says");
  return std::make_unique<MemoryDevice>(*std::move(mapping), mapped, false, "attached");
}

}  // namespace kvtier

#include "tier/tier_port.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "device/file_device.h"
#include "device/gpu_device.h"
#include "device/memory_device.h"
#include "kvtier/store.h"
#include "tier/block_table.h"
#include "tier/disk_format.h"

namespace kvtier {
namespace {

Result<std::unique_ptr<Device>> AttachDevice(const TierLayout& layout,
                                             std::vector<Descriptor> descriptors) {
  if (IsDisk(layout.type)) return AttachFileDevice(std::move(descriptors));
  if (layout.type == TierType::kHbm) {
    return AttachGpuDevice(layout.size_bytes, std::move(descriptors));
  }
  return AttachMemoryDevice(layout.size_bytes, std::move(descriptors.front()));
}

}  // namespace

Result<std::unique_ptr<TierPort>> TierPort::Open(const TierLayout& layout,
                                                 std::vector<Descriptor> descriptors,
                                                 std::shared_ptr<WorkerPool> workers,
                                                 std::chrono::nanoseconds stall) {
  const bool on_disk = IsDisk(layout.type);
  const auto& counts = layout.descriptor_counts;
  if (counts.empty() || counts.size() > kMaxVolumes || std::ranges::count(counts, 0) > 0 ||
      std::reduce(counts.begin(), counts.end(), size_t{on_disk ? 0U : 1U}) != descriptors.size()) {
    return Fail(ErrorCode::kIo, "its descriptors did not all arrive; see `ulimit -n`");
  }
  std::unique_ptr<TierPort> port(new TierPort);
  port->size_bytes_ = on_disk ? kAddressLimit : layout.size_bytes;
  port->workers_ = std::move(workers);
  auto next = std::make_move_iterator(descriptors.begin());
  for (const uint8_t count : counts) {
    auto device = AttachDevice(layout, {next, next + count});
    KVTIER_TRY(device);
    next += count;
    port->volumes_.push_back(std::make_unique<Volume>(
        "a drive of the pool's owner", *std::move(device), nullptr, BreakerConfig(), Now));
  }
  if (on_disk) {
    TierConfig config;
    config.page_cache = layout.shares_through_cache;
    config.io_engine = layout.io_engine;
    config.queue_depth = std::clamp(layout.queue_depth, 1U, 256U);
    port->disk_ = std::make_unique<DiskPath>(port->volumes_, config, layout.page_cache,
                                             port->workers_->threads(), stall);
    return port;
  }
  auto arena = Mapping::Attach(*next);
  KVTIER_TRY(arena);
  port->header_arena_ = *std::move(arena);
  const Device& device = *port->volumes_.front()->device;
  port->memory_ = {device.memory(), port->header_arena_.data(), device.gpu()};
  return port;
}

bool TierPort::Holds(const Lease& lease, const BlockInfo& block) const {
  const auto within = [](Extent extent, uint64_t limit) {
    return extent.size <= limit && extent.offset <= limit - extent.size;
  };
  const Location& location = lease.location;
  uint64_t bytes = 0;
  for (const Extent& extent : location.extents.all()) {
    if (!within(extent, size_bytes_)) return false;
    bytes += extent.size;
  }
  if (lease.size == 0 || lease.size > std::min(bytes, kMaxBlockBytes) ||
      location.volume >= volumes_.size())
    return false;
  const Extent header{location.header_at, location.header_bytes};
  if (disk_) return within(header, size_bytes_) && header.size <= kMaxFrameBytes;
  return within(header, header_arena_.size()) && header.size == HeaderBytes(block);
}

void TierPort::Read(std::span<ReadOp* const> ops, Deadline deadline) {
  if (disk_) return disk_->Read(ops, deadline);
  ReadFromMemory(memory_, ops, *workers_);
}

std::span<std::byte> TierPort::HostBytes(Extent extent) const {
  if (disk_ || memory_.gpu != nullptr || extent.size > size_bytes_ ||
      extent.offset > size_bytes_ - extent.size) {
    return {};
  }
  return {memory_.payloads + extent.offset, extent.size};
}

uint64_t TierPort::TakeDeviceReads() {
  if (!disk_) return 0;
  const uint64_t total = disk_->engine().requests(IoKind::kRead);
  uint64_t taken = reads_taken_;
  while (taken < total && !reads_taken_.compare_exchange_weak(taken, total)) {
  }
  return total - std::min(taken, total);
}

}  // namespace kvtier

// The part of `kvtier doctor` that looks at the kernel, the limits and the devices.

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "admin/findings.h"
#include "admin/output.h"
#include "cluster/rdma/rdma.h"
#include "config/memory_limit.h"
#include "config/rules.h"
#include "device/io_queue.h"
#include "gpu/driver.h"

namespace kvtier::admin {
namespace {

Finding ExamineUring(const Config& config) {
  if (MakeUringQueue(1)) return {Grade::kOk, "io_uring", "it works"};
  const auto wants = [](const TierConfig* tier) {
    return IsDisk(tier->type) && tier->io_engine == IoEngine::kAuto;
  };
  if (std::ranges::none_of(config::TiersInUse(config), wants))
    return {Grade::kOk, "io_uring", "it is denied, and no tier would use it"};
  return {Grade::kWarning, "io_uring",
          "it is denied or too old, so drives are read by threads, which takes more CPU",
          "run Linux 5.11 or later with kernel.io_uring_disabled=0, and allow the io_uring calls "
          "in the "
          "container's seccomp profile"};
}

uint64_t MemoryTierBytes(const Config& config) {
  uint64_t bytes = 0;
  for (const TierConfig& tier : config.tiers) {
    if (tier.enabled && tier.type == TierType::kMemory) bytes += tier.capacity_bytes.value_or(0);
  }
  return bytes;
}

Finding ExamineMemoryLimit(const Config& config) {
  const uint64_t limit = config::MemoryLimitBytes("/");
  const uint64_t wanted = MemoryTierBytes(config);
  const Grade grade = wanted >= limit          ? Grade::kError
                      : wanted > limit / 4 * 3 ? Grade::kWarning
                                               : Grade::kOk;
  return {grade, "memory",
          fmt::format("memory tiers take {} of the {} that the machine and this cgroup allow",
                      BytesText(wanted), BytesText(limit)),
          grade == Grade::kOk ? ""
                              : "lower capacity_gb or raise the limit, or the kernel may kill the "
                                "owner as the tier fills"};
}

Finding ExamineGpus() {
  // An hbm tier has had its own probe.
  const Result<int> count = driver::Start();
  if (!count)
    return {Grade::kOk, "GPU", "buffers must be in host memory: " + count.error().message};
  return {Grade::kOk, "GPU", "the driver sees " + CountText(static_cast<uint64_t>(*count), "GPU")};
}

Finding ExamineRdma(const std::optional<ClusterConfig>& configured) {
  const bool has_device = cluster::HasRdmaDevice();
  if (!configured || configured->rdma == RdmaUse::kOff || configured->tls) {
    return {Grade::kOk, "RDMA",
            fmt::format("there is {} device, and this config uses none", has_device ? "a" : "no")};
  }
  ClusterConfig insisting = *configured;
  const bool required = std::exchange(insisting.rdma, RdmaUse::kRequired) == RdmaUse::kRequired;
  if (!required && !has_device && insisting.network_devices.empty())
    return {Grade::kOk, "RDMA", "there is no device, so peers use TCP"};
  const auto opened = cluster::OpenRdma(insisting, {.tokens = std::make_shared<net::Tokens>()});
  if (opened) return {Grade::kOk, "RDMA", "UCX opened the devices, and registered memory"};
  const std::string& message = opened.error().message;
  return {required ? Grade::kError : Grade::kWarning, "RDMA",
          required ? message : "peers use TCP, since " + message.substr(message.find("but ") + 4),
          "install UCX and the adapter's driver, pass /dev/infiniband to the container and check "
          "network_devices; or set \"rdma: off\""};
}

Finding ExamineMemlock(const std::optional<ClusterConfig>& cluster) {
  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  if (memlock.rlim_cur == RLIM_INFINITY) return {Grade::kOk, "memlock", "it is unlimited"};
  const std::string text = "it is " + BytesText(memlock.rlim_cur);
  if (!cluster || cluster->rdma == RdmaUse::kOff || cluster->tls || !cluster::HasRdmaDevice())
    return {Grade::kOk, "memlock", text + ", which matters only to RDMA"};
  return {Grade::kWarning, "memlock", text + ", and RDMA locks memory for each connection",
          "use `ulimit -l unlimited`, LimitMEMLOCK=infinity, or the capability IPC_LOCK"};
}

}  // namespace

void ExamineMachine(const Config& config, Findings& findings) {
  findings.insert(findings.end(), {ExamineMemoryLimit(config), ExamineUring(config), ExamineGpus(),
                                   ExamineRdma(config.cluster), ExamineMemlock(config.cluster)});
}

}  // namespace kvtier::admin

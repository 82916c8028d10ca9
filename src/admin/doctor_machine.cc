// The part of `kvtier doctor` that looks at the kernel, the limits and the devices.

#include <sys/resource.h>

#include <algorithm>

#include "admin/findings.h"
#include "admin/output.h"
#include "config/memory_limit.h"
#include "config/problem.h"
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

void ExamineRdma(const Config& config, Findings& findings) {
  std::vector<std::string> devices;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", error))
    devices.push_back(entry.path().filename());
  const bool reachable = !devices.empty() && std::filesystem::exists("/dev/infiniband", error);
  const bool wanted =
      config.cluster && config.cluster->rdma != RdmaUse::kOff && !config.cluster->tls;
  const bool required = wanted && config.cluster->rdma == RdmaUse::kRequired;
  const std::vector<std::string_view> names(devices.begin(), devices.end());
  if (reachable) {
    findings.push_back({Grade::kOk, "RDMA", "the devices are " + config::Join(names)});
  } else if (required || (wanted && !devices.empty())) {
    findings.push_back({required ? Grade::kError : Grade::kWarning, "RDMA",
                        devices.empty() ? "there is no device" : "/dev/infiniband is missing",
                        required ? "load the adapter's driver and pass /dev/infiniband to the "
                                   "container, or set \"rdma: auto\""
                                 : "load ib_uverbs, and pass /dev/infiniband to the container"});
  } else {
    findings.push_back({Grade::kOk, "RDMA",
                        wanted ? "there is no device, so peers use TCP"
                               : "there is no device, and none is needed"});
  }

  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  const bool unlimited = memlock.rlim_cur == RLIM_INFINITY;
  const bool tight =
      (required || (wanted && reachable)) && memlock.rlim_cur < MemoryTierBytes(config) + kGiB;
  findings.push_back(
      {tight ? Grade::kWarning : Grade::kOk, "memlock",
       unlimited ? "it is unlimited"
                 : fmt::format("it is {}{}", BytesText(memlock.rlim_cur),
                               tight ? ", and RDMA locks the memory that it registers"
                                     : ", and only RDMA needs more"),
       tight ? "use `ulimit -l unlimited`, LimitMEMLOCK=infinity, or the capability IPC_LOCK"
             : ""});
}

}  // namespace

void ExamineMachine(const Config& config, Findings& findings) {
  findings.insert(findings.end(),
                  {ExamineMemoryLimit(config), ExamineUring(config), ExamineGpus()});
  ExamineRdma(config, findings);
}

}  // namespace kvtier::admin

// The part of `kvtier doctor` that probes tiers.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "admin/findings.h"
#include "admin/output.h"
#include "admin/shared_visit.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/mapping.h"
#include "device/gpu_device.h"
#include "device/memory_device.h"
#include "host/open_local.h"
#include "tier/inventory.h"

namespace kvtier::admin {
namespace {

struct DriveFacts {
  bool direct = false;
  bool has_holes = false;
  uint64_t free_bytes = 0;
  uint64_t held_bytes = 0;
};

std::string SubjectOf(const TierConfig& tier) { return "tier " + tier.name; }

Result<DriveFacts> ProbeIn(const std::filesystem::path& scratch, const Drive& drive) {
  KVTIER_TRY(ProbeFolder(scratch));
  const auto device = OpenFileDevice(scratch / "blocks", drive.direct_io);
  KVTIER_TRY(device);
  struct stat blocks{};
  stat((drive.folder() / "blocks").c_str(), &blocks);
  return DriveFacts{(*device)->direct(), (*device)->has_holes(), (*device)->FreeBytes(),
                    static_cast<uint64_t>(blocks.st_blocks) * S_BLKSIZE};
}

/// The store's own checks, in a folder of their own, so that they meet no owner and leave nothing.
Result<DriveFacts> ProbeDrive(const Drive& drive) {
  std::filesystem::path nearest = drive.folder();
  std::error_code error;
  if (IsOnNetworkFilesystem(nearest) || exists(nearest, error)) KVTIER_TRY(Prepare(drive));
  KVTIER_TRY(CheckMounted(drive));
  while (!exists(nearest, error) && nearest.has_relative_path()) nearest = nearest.parent_path();
  std::string scratch = nearest / ".kvtier-doctor-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return FailErrno("write in", nearest.native());
  Result<DriveFacts> facts = ProbeIn(scratch, drive);
  std::filesystem::remove_all(scratch, error);
  return facts;
}

/// `failure` is the grade of a drive that cannot be used.
void JudgeDrives(const TierConfig& tier, std::span<const Result<DriveFacts>> probed, Grade failure,
                 Findings& findings) {
  const auto add = [&](Grade grade, std::string text, std::string fix = "") {
    findings.push_back({grade, SubjectOf(tier), std::move(text), std::move(fix)});
  };
  const std::vector<Drive> drives = DrivesOf(tier);
  uint64_t room = 0;
  bool all_work = true;
  for (size_t i = 0; i < drives.size(); ++i) {
    const std::string& path = drives[i].path.native();
    const Result<DriveFacts>& facts = probed[i];
    const Result<> roomy = facts ? CheckRoom(drives[i], facts->free_bytes) : Result<>();
    all_work &= facts && roomy;
    if (!facts) {
      add(failure, facts.error().message,
          facts.error().code == ErrorCode::kTimeout
              ? "see whether the drive or its mount has hung, as in dmesg"
              : "mount the drive and let this user write there, or change the tier's path");
    } else if (!roomy) {
      add(failure, roomy.error().message, "free some space, or lower min_free_gb");
    } else {
      add(Grade::kOk,
          fmt::format("{} was written and read back{}; {} free", path,
                      facts->direct ? ", and takes O_DIRECT" : "", BytesText(facts->free_bytes)));
      room +=
          facts->held_bytes + facts->free_bytes - std::min(facts->free_bytes, tier.min_free_bytes);
      if (tier.direct_io && !facts->direct) {
        add(Grade::kWarning, path + " refuses O_DIRECT, so its blocks also fill the page cache",
            "use ext4 or XFS there, or set \"direct_io: false\"");
      }
      if (!facts->has_holes) {
        add(Grade::kWarning,
            path + " cannot punch holes, so it gives space back only from the end of its file",
            "use ext4 or XFS there");
      }
    }
  }
  if (all_work && tier.capacity_bytes > room) {
    add(Grade::kWarning,
        fmt::format("it has room for {} above min_free_gb, and capacity_gb is {}", BytesText(room),
                    BytesText(tier.capacity_bytes.value_or(0))),
        "free some space, or lower capacity_gb or min_free_gb");
  }
}

void ExamineShared(const TierConfig& tier, SharedVisit& shared, Findings& findings) {
  if (const Result<> probed = shared.Await(); !probed) {
    findings.push_back(
        {Grade::kError, SubjectOf(tier), probed.error().message,
         tier.type == TierType::kS3
             ? "check the endpoint, the bucket, and that the credentials may put, get, list and "
               "delete"
             : "check that the server answers, and that its export is mounted and writable"});
    return;
  }
  Gateway& gateway = shared.tier().gateway();
  const Deadline deadline = Now() + kProbePatience;
  if (const auto listed = shared.tier().board().List(deadline); !listed) {
    findings.push_back(
        {Grade::kError, SubjectOf(tier), listed.error().message, "allow this user to list it"});
    return;
  }
  findings.push_back({Grade::kOk, SubjectOf(tier),
                      fmt::format("an object was written, read back and deleted ({})",
                                  gateway.store().Describe())});
  const std::optional<VolumeSpace> space =
      gateway
          .Ask<std::optional<VolumeSpace>>(Lane::kControl, deadline,
                                           [](ObjectStore& store) { return store.Space(); })
          .value_or(std::nullopt);
  if (space && space->free_bytes <= tier.min_free_bytes) {
    findings.push_back(
        {Grade::kWarning, SubjectOf(tier),
         fmt::format("it has {} free, so it evicts for every write", BytesText(space->free_bytes)),
         "grow the volume, or lower min_free_gb"});
  }
}

/// `access` is how a running owner has it. Taking as much memory again could starve that owner.
void ExamineMemory(TierConfig tier, const std::string& access, Findings& findings) {
  tier.prefault = false;
  const uint64_t size = access.empty() ? Limits::For(tier).hard_bytes : kHugePageBytes;
  const bool gpu = tier.type == TierType::kHbm;
  const auto device = gpu ? OpenGpuDevice(size, tier) : OpenMemoryDevice(size, tier, true);
  if (!device) {
    findings.push_back(
        {Grade::kError, SubjectOf(tier), device.error().message,
         gpu ? "see that nvidia-smi shows its devices with enough free memory, or disable the tier"
             : "lower capacity_gb, or correct numa_node"});
    return;
  }
  const std::string pages = access.empty() ? (*device)->Describe() : access;
  const bool small = tier.huge_pages && pages.starts_with("small pages");
  findings.push_back({small ? Grade::kWarning : Grade::kOk, SubjectOf(tier),
                      fmt::format("{} in {}", BytesText(tier.capacity_bytes.value_or(0)), pages),
                      small ? "for huge pages, write madvise to "
                              "/sys/kernel/mm/transparent_hugepage/enabled on Linux "
                              "6.1 or later, or reserve them with vm.nr_hugepages"
                            : ""});
}

std::string AccessOf(const TierConfig& tier, const wire::Report* owner) {
  if (owner == nullptr) return "";
  const auto state = std::ranges::find(owner->tiers, tier.name, &wire::TierState::name);
  return state == owner->tiers.end() ? "" : state->access;
}

}  // namespace

Result<> ProbeDirectoryOf(const Drive& drive) {
  return ProbeDrive(drive).map([](const DriveFacts&) {});
}

void ExamineTiers(const Config& config, const wire::Report* owner, Findings& findings) {
  std::vector<const TierConfig*> tiers;
  tiers.reserve(config.tiers.size() + 1);
  for (const TierConfig& tier : config.tiers) tiers.push_back(&tier);
  const TierConfig* fallback =
      config.fallback_local && !IsMemoryOnly(config) ? &*config.fallback_local : nullptr;
  if (fallback != nullptr) tiers.push_back(fallback);

  // They are probed all at once, so that several dead ones cost one wait.
  std::map<const TierConfig*, SharedVisit> shared;
  for (const TierConfig* tier : SharedTiersOf(config)) shared.try_emplace(tier, *tier, config);
  std::vector<Drive> drives;
  for (const TierConfig* tier : tiers) {
    if (tier->enabled && IsDisk(tier->type) && !tier->raw && !shared.contains(tier))
      std::ranges::move(DrivesOf(*tier), std::back_inserter(drives));
  }
  const auto answers = AskDrives(drives, Now() + kProbePatience, &ProbeDrive);

  std::span<const Result<DriveFacts>> probed = answers;
  for (const TierConfig* tier : tiers) {
    if (!tier->enabled) {
      findings.push_back({Grade::kWarning, SubjectOf(*tier), "it is listed but not enabled",
                          "add \"enabled: true\" to use it"});
    } else if (const auto visit = shared.find(tier); visit != shared.end()) {
      ExamineShared(*tier, visit->second, findings);
    } else if (tier->raw) {
      ExamineRaw(*tier, owner, findings);
    } else if (IsDisk(tier->type)) {
      const bool idle = tier == fallback && std::ranges::any_of(config.tiers, &TierConfig::enabled);
      JudgeDrives(*tier, probed, idle ? Grade::kWarning : Grade::kError, findings);
      probed = probed.subspan(tier->paths.size());
    } else {
      ExamineMemory(*tier, AccessOf(*tier, owner), findings);
    }
  }
}

}  // namespace kvtier::admin

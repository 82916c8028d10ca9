// The part of `kvtier doctor` that probes raw drives.

#include <sys/stat.h>

#include <algorithm>

#include "admin/findings.h"
#include "admin/output.h"
#include "host/raw_drive.h"
#include "host/renames.h"
#include "pool/liaison.h"

namespace kvtier::admin {
namespace {

struct RawFacts {
  std::string access;
  uint64_t bytes = 0;
  bool starts_empty = false;
};

/// It writes nothing to the drive. Only with `claim` does it look at the drive's files.
Result<RawFacts> ProbeRaw(const Drive& drive, bool claim) {
  KVTIER_TRY(ProbeDirectoryOf(drive));
  const auto label = OpenFormatted(drive, claim ? RawAccess::kClaim : RawAccess::kRead);
  KVTIER_TRY(label);
  RawFacts facts{(*label)->device()->Describe(), (*label)->addresses().size};
  if (!claim || (*label)->mark() == 0) return facts;
  KVTIER_TRY(Directory::ReadGenerations(drive.folder()));
  const auto folder = FindFilesOf(drive, **label);
  facts.starts_empty = !folder || !CurrencyOf(**label, *folder).manifest;
  return facts;
}

/// Whether the kernel may give the name to another drive at the next boot.
bool HasFleetingName(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return path.parent_path() == "/dev" && (name.starts_with("nvme") || name.starts_with("sd"));
}

}  // namespace

void ExamineRaw(const TierConfig& tier, const wire::Report* owner, Findings& findings) {
  const auto add = [&](Grade grade, std::string text, std::string fix = "") {
    findings.push_back({grade, "tier " + tier.name, std::move(text), std::move(fix)});
  };
  // SPDK gives a drive to one process only, so a running owner speaks for it.
  if (tier.spdk && owner != nullptr) {
    const auto state = std::ranges::find(owner->tiers, tier.name, &wire::TierState::name);
    if (state == owner->tiers.end())
      return add(Grade::kError, "the running owner does not have it",
                 "restart `kvtier serve` with this config");
    if (state->reason.empty())
      return add(Grade::kOk, fmt::format("the owner has it ({})", state->access));
    return add(Grade::kError, state->reason, "see the messages of `kvtier serve`");
  }
  const std::vector<Drive> drives = DrivesOf(tier);
  const auto probed =
      AskDrives(drives, Now() + kProbePatience + StartTimeOf(drives),
                [claim = owner == nullptr](const Drive& drive) { return ProbeRaw(drive, claim); });
  uint64_t room = 0;
  for (size_t i = 0; i < drives.size(); ++i) {
    const std::filesystem::path& path = drives[i].path;
    if (!probed[i]) {
      add(Grade::kError, probed[i].error().message,
          "see that it is the right drive, that this user may write to it and to state_dir, and "
          "that `kvtier format` has prepared it");
      continue;
    }
    room += probed[i]->bytes;
    add(Grade::kOk, fmt::format("{} is formatted, and has {} for blocks ({})", path.native(),
                                BytesText(probed[i]->bytes), probed[i]->access));
    if (probed[i]->starts_empty) {
      add(Grade::kWarning,
          fmt::format("{} will start empty, since {} does not have its latest manifest",
                      path.native(), tier.state_dir.native()),
          "to keep its blocks, use the state_dir that it last had");
    }
    if (HasFleetingName(path)) {
      add(Grade::kWarning, path.native() + " may be another drive's name after a boot",
          "use its link in /dev/disk/by-id");
    }
    if (struct stat node{}; stat(path.c_str(), &node) == 0 && (node.st_mode & S_IRWXO) != 0)
      add(Grade::kWarning, "every user can reach the blocks on " + path.native(), "chmod o-rw it");
  }
  if (std::ranges::all_of(probed, &Result<RawFacts>::has_value) && tier.capacity_bytes > room) {
    add(Grade::kWarning,
        fmt::format("its drives hold {}, and capacity_gb is {}", BytesText(room),
                    BytesText(tier.capacity_bytes.value_or(0))),
        "lower capacity_gb, or leave it out");
  }
}

}  // namespace kvtier::admin

// `kvtier format`.

#include <algorithm>
#include <utility>

#include "admin/admin.h"
#include "admin/output.h"
#include "admin/owner_line.h"
#include "admin/signatures.h"
#include "base/error.h"
#include "host/raw_drive.h"

namespace kvtier::admin {
namespace {

/// A drive that is claimed, and has passed every check.
struct Candidate {
  std::string name;
  std::shared_ptr<Device> device;
  Descriptor lock{};
  bool needs_label = true;
};

Result<std::vector<Drive>> DrivesOfTier(const Options& options, const std::string& name) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  const auto tier = std::ranges::find(config->tiers, name, &TierConfig::name);
  if (tier == config->tiers.end())
    return Fail(ErrorCode::kInvalidArgument, "the config has no tier \"{}\"", name);
  if (!tier->raw || (tier->spdk && tier->spdk->ram_disk_mb > 0))
    return Fail(ErrorCode::kInvalidArgument, "tier \"{}\" has no devices, and needs no format",
                name);
  return DrivesOf(*tier);
}

Result<std::vector<Drive>> DrivesToFormat(const Options& options, const FormatOptions& format) {
  if (format.devices.empty() == format.tier.empty())
    return Fail(ErrorCode::kInvalidArgument, "name either the devices to format, or their --tier");
  if (format.devices.empty()) return DrivesOfTier(options, format.tier);
  std::vector<Drive> drives;
  for (const std::string& path : format.devices) {
    const Result<FileId> id = IdOf(path);
    const auto same = [&](const Drive& other) { return id == IdOf(other.path).value_or(FileId()); };
    if (std::ranges::any_of(drives, same))
      return Fail(ErrorCode::kInvalidArgument, "{} is named twice", path);
    drives.push_back({.path = path});
  }
  return drives;
}

Result<Candidate> Vet(const Drive& drive, bool force) {
  auto device = OpenWholeDrive(drive, RawAccess::kClaim);
  KVTIER_TRY(device);
  Candidate candidate{drive.path, *std::move(device)};
  const std::string& name = candidate.name;
  const auto ends = DriveEnds::Read(*candidate.device, name);
  KVTIER_TRY(ends);
  const auto signature = SignatureOn(*candidate.device, *ends, name);
  KVTIER_TRY(signature);
  if (!signature->empty()) {
    return Fail(ErrorCode::kIo, "{} holds {}; if nobody needs that, erase it with `wipefs --all`",
                name, *signature);
  }
  const std::optional<uint64_t> id = ends->label_id();
  if (id) {
    auto lock = LockLabel(*id, name);
    KVTIER_TRY(lock);
    candidate.lock = *std::move(lock);
  }
  if (force || ends->blank()) return candidate;
  if (!id) {
    return Fail(ErrorCode::kIo, "{} holds data of an unknown kind; if nobody needs it, add --force",
                name);
  }
  if (const auto label = Label::From(*ends, candidate.device, name); !label)
    return Fail(ErrorCode::kIo, "{}; --force would empty it", label.error().message);
  candidate.needs_label = false;
  return candidate;
}

}  // namespace

Result<> Format(const Options& options, const FormatOptions& format) {
  const auto drives = DrivesToFormat(options, format);
  KVTIER_TRY(drives);
  std::vector<Candidate> candidates;
  for (const Drive& drive : *drives) {
    auto vetted = Vet(drive, format.force);
    if (!vetted)
      return Fail(vetted.error().code, "{}. Nothing was formatted", vetted.error().message);
    candidates.push_back(*std::move(vetted));
  }
  Json all = Json::array();
  for (const auto& [name, device, lock, needs_label] : candidates) {
    if (needs_label) KVTIER_TRY(Label::Write(*device, name));
    all.push_back({{"path", name}, {"bytes", device->size_bytes()}, {"formatted", needs_label}});
    if (options.json) continue;
    PrintLine("{} ({}) {}.", name, BytesText(device->size_bytes()),
              needs_label ? "is formatted" : "was formatted already, and keeps its blocks");
  }
  if (options.json) PrintJson({{"devices", all}});
  return {};
}

}  // namespace kvtier::admin

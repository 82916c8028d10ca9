// `kvtier fsck`.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "admin/admin.h"
#include "admin/namespace_text.h"
#include "admin/owner_line.h"
#include "admin/salvage.h"
#include "admin/shared_visit.h"
#include "base/error.h"

namespace kvtier::admin {
namespace {

/// What was found on one drive, or in one shared tier.
struct Checkup {
  void Count(uint64_t scope_id, uint64_t size, Status status) {
    if (status == Status::kMiss) return;
    ++blocks;
    bytes += size;
    if (status == Status::kOk) return;
    ++(status == Status::kCorrupt ? corrupt : unreadable);
    ++damaged_by_scope[scope_id];
  }
  [[nodiscard]] bool sound() const {
    return error.empty() && (repaired || (corrupt + unreadable == 0 && manifest_damage.empty()));
  }

  std::string tier;
  std::string place;
  std::string error{};
  std::string manifest_damage{};
  uint64_t blocks = 0;
  uint64_t bytes = 0;
  uint64_t corrupt = 0;
  uint64_t unreadable = 0;
  std::map<uint64_t, uint64_t> damaged_by_scope{};
  uint64_t recovered = 0;
  Withheld withheld{};
  bool repaired = false;

  std::vector<ManifestRow> listed{};
  std::vector<ManifestRow> unlisted{};
};

/// Leaves the rows that pass.
void Sift(StoredDrive& drive, std::vector<ManifestRow>& rows, Checkup* counts) {
  uint64_t total = 0;
  for (const ManifestRow& row : rows) total += row.size;
  Progress progress("verifying " + drive.drive().path.native(), total);
  std::vector<ManifestRow> intact;
  drive.Verify(rows, [&](const ManifestRow& row, Status status) {
    if (counts != nullptr) counts->Count(row.stamp.id, row.size, status);
    if (status == Status::kOk) intact.push_back(row);
    progress.Advance(row.size);
  });
  rows = std::move(intact);
}

Checkup Survey(const StoredDrives& drives, size_t index, bool scan) {
  StoredDrive& drive = *drives.all()[index];
  Checkup checkup{drive.tier().name, drive.drive().path, drive.problem().value_or(Error{}).message};
  if (!drive.holds_store()) return checkup;
  const auto gone = [&](const ManifestRow& row) { return drives.IsGone(index, row); };
  checkup.listed = drive.ReadManifest(checkup.manifest_damage);
  std::erase_if(checkup.listed, gone);
  const Graveyard graveyard(drive);
  if (const size_t stale =
          std::erase_if(checkup.listed, [&](const auto& row) { return graveyard.Outdates(row); });
      stale > 0)
    checkup.manifest_damage =
        fmt::format("the manifest still lists {}", CountText(stale, "removed block"));
  if (!scan) return checkup;

  std::unordered_set<uint64_t> sequences;
  for (const ManifestRow& row : checkup.listed) sequences.insert(row.location.sequence);
  checkup.unlisted = ScanFrames(drive);
  std::erase_if(checkup.unlisted,
                [&](const auto& row) { return sequences.contains(row.location.sequence); });
  const uint64_t cleared = std::erase_if(checkup.unlisted, gone);
  checkup.withheld = graveyard.Withhold(checkup.unlisted);
  checkup.withheld.removed += cleared;
  return checkup;
}

/// A key that was evicted may have been stored again, with other bytes, on any of the drives.
void DropEarlierWrites(std::span<Checkup> checkups) {
  std::unordered_map<Digest, std::pair<uint64_t, uint64_t>, Digest::Hash> latest;
  for (const Checkup& checkup : checkups) {
    for (const ManifestRow& row : checkup.unlisted)
      latest[row.digest] = std::max(latest[row.digest], {row.location.sequence, row.write_id});
  }
  for (const Checkup& checkup : checkups) {
    for (const ManifestRow& row : checkup.listed) {
      if (const auto known = latest.find(row.digest); known != latest.end())
        known->second.second = row.write_id;
    }
  }
  for (Checkup& checkup : checkups)
    std::erase_if(checkup.unlisted,
                  [&](const auto& row) { return latest[row.digest].second != row.write_id; });
}

void CheckDrive(StoredDrive& drive, const FsckOptions& fsck, Checkup& checkup) {
  if (!drive.holds_store()) return;
  std::vector<ManifestRow> rows = std::move(checkup.listed);
  const bool any_listed = !rows.empty();
  Sift(drive, rows, &checkup);
  Sift(drive, checkup.unlisted, nullptr);
  const std::vector<ManifestRow> found = FitIn(rows, std::exchange(checkup.unlisted, {}));
  // An empty manifest in place of a lost one would only hide that the blocks can be had back.
  if (!fsck.rebuild && !(fsck.repair && any_listed)) return;
  if (checkup.sound() && found.empty()) return;
  rows.insert(rows.end(), found.begin(), found.end());
  std::ranges::sort(rows, {}, [](const ManifestRow& row) { return row.location.sequence; });
  const Result<> written = drive.WriteManifest(rows);
  if (!written) checkup.error = written.error().message;
  checkup.repaired = written.has_value();
  checkup.recovered = written ? found.size() : 0;
}

Result<> CheckObjects(SharedVisit& shared, const Generations& generations, bool repair,
                      Checkup& checkup) {
  KVTIER_TRY(shared.Await());
  const auto blocks = shared.List(generations);
  KVTIER_TRY(blocks);
  uint64_t total = 0;
  for (const Sighting& block : *blocks) total += block.stored_bytes;
  Progress progress("verifying " + checkup.tier, total);
  std::vector<Sighting> damaged;
  const auto size_of = [&](size_t i) { return (*blocks)[i].stored_bytes; };
  ForEachWindow(blocks->size(), kWindowBytes, size_of, [&](size_t first, size_t count) {
    const auto some = std::span(*blocks).subspan(first, count);
    std::vector<FetchOp> ops(count);
    for (size_t i = 0; i < count; ++i) {
      ops[i].id = some[i].id;
      ops[i].eager_bytes = some[i].stored_bytes;
      ops[i].status = Status::kIoError;  // It stays so if the tier has been given up.
    }
    shared.tier().Fetch(PointersTo(ops), Now() + std::chrono::minutes(10),
                        [](FetchOp&) { return true; });
    for (size_t i = 0; i < count; ++i) {
      if (ops[i].status == Status::kOk && !HeaderIsOf(ops[i].header, some[i].id.digest))
        ops[i].status = Status::kCorrupt;
      if (ops[i].status == Status::kCorrupt) damaged.push_back(some[i]);
      checkup.Count(some[i].id.stamp.id, some[i].stored_bytes, ops[i].status);
      progress.Advance(some[i].stored_bytes);
    }
  });
  // The fault of an object that could not be fetched may be the network's.
  if (!repair || damaged.empty()) return {};
  KVTIER_TRY(shared.tier().janitor().Delete(damaged, Now() + std::chrono::minutes(10)));
  checkup.repaired = checkup.unreadable == 0;
  return {};
}

Json CheckupJson(const Checkup& checkup) {
  Json damaged = Json::object();
  for (const auto& [id, count] : checkup.damaged_by_scope) damaged[ShortId(id)] = count;
  return {{"tier", checkup.tier},
          {"path", checkup.place},
          {"error", checkup.error},
          {"manifest_damage", checkup.manifest_damage},
          {"blocks", checkup.blocks},
          {"bytes", checkup.bytes},
          {"corrupt", checkup.corrupt},
          {"unreadable", checkup.unreadable},
          {"damaged_by_namespace", damaged},
          {"repaired", checkup.repaired},
          {"recovered", checkup.recovered},
          {"left_out_as_removed", checkup.withheld.removed},
          {"left_out_as_unknown", checkup.withheld.unknown}};
}

void PrintCheckup(const Checkup& checkup) {
  PrintLine("{} at {}: {} ({}), {} corrupt, {} unreadable", checkup.tier, checkup.place,
            CountText(checkup.blocks, "block"), BytesText(checkup.bytes), checkup.corrupt,
            checkup.unreadable);
  if (!checkup.error.empty()) PrintLine("  {}", checkup.error);
  if (!checkup.manifest_damage.empty()) PrintLine("  {}", checkup.manifest_damage);
  for (const auto& [id, count] : checkup.damaged_by_scope) {
    PrintLine("  {} {} in namespace {}",
              checkup.repaired ? "dropped" : "damaged:", CountText(count, "block"), ShortId(id));
  }
  if (checkup.recovered > 0) PrintLine("  recovered {}", CountText(checkup.recovered, "block"));
  if (checkup.withheld.removed > 0)
    PrintLine("  left out {} of keys that were removed or cleared",
              CountText(checkup.withheld.removed, "record"));
  if (checkup.withheld.unknown > 0) {
    PrintLine("  left out {} from before the drive's list of removals begins",
              CountText(checkup.withheld.unknown, "record"));
  }
}

Result<> CheckNotInUse(const Config& config) {
  const auto asked = AskOwner(config, {});
  KVTIER_TRY(asked);
  const std::optional<OwnerAnswer>& answer = *asked;
  if (!answer) return {};
  return Fail(ErrorCode::kUnavailable,
              "the pool is in use by {}; stop it, and the stores that would take over",
              answer->owner);
}

Result<> Conclude(std::span<const Checkup> checkups) {
  if (std::ranges::all_of(checkups, &Checkup::sound)) return {};
  const auto any = [&](const std::string Checkup::* text) {
    return std::ranges::any_of(
        checkups, [&](const Checkup& one) { return !one.sound() && !(one.*text).empty(); });
  };
  return Fail(ErrorCode::kIo, "{}",
              any(&Checkup::error)             ? "not everything could be checked or mended"
              : any(&Checkup::manifest_damage) ? "a manifest is damaged; --rebuild makes a new one"
                                               : "there are damaged blocks; --repair drops them");
}

}  // namespace

Result<> Fsck(const Options& options, const FsckOptions& fsck) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  if (config->host.IsPureClient())
    return Fail(ErrorCode::kConfig,
                "this config only joins another's pool; give the one with its storage");
  if (fsck.rebuild && !config->host.tenant_socket.empty() && !fsck.trust_tenants) {
    return Fail(ErrorCode::kInvalidArgument,
                "a tenant could have stored bytes that a scan takes for another's records; add "
                "--trust-tenants if none would");
  }
  KVTIER_TRY(CheckNotInUse(*config));
  const StoredDrives drives(*config, /*lock=*/true);
  std::vector<Checkup> checkups;
  for (size_t i = 0; i < drives.all().size(); ++i)
    checkups.push_back(Survey(drives, i, fsck.rebuild));
  DropEarlierWrites(checkups);
  for (size_t i = 0; i < checkups.size(); ++i) CheckDrive(*drives.all()[i], fsck, checkups[i]);
  const std::vector<const TierConfig*> shared_tiers = SharedTiersOf(*config);
  for (const TierConfig* tier : fsck.shared ? shared_tiers : std::vector<const TierConfig*>()) {
    Checkup& checkup = checkups.emplace_back(
        Checkup{tier->name, tier->paths.empty() ? tier->s3.bucket : tier->paths.front().native()});
    SharedVisit shared(*tier, *config);
    if (const Result<> checked =
            CheckObjects(shared, drives.generations(), fsck.repair || fsck.rebuild, checkup);
        !checked)
      checkup.error = checked.error().message;
  }

  if (options.json) {
    Json all = Json::array();
    std::ranges::transform(checkups, std::back_inserter(all), CheckupJson);
    PrintJson({{"places", all}});
  } else {
    std::ranges::for_each(checkups, PrintCheckup);
    if (checkups.empty()) PrintLine("This config has no drives.");
    if (!fsck.shared && !shared_tiers.empty()) PrintLine("--shared checks the shared tiers too.");
  }
  return Conclude(checkups);
}

}  // namespace kvtier::admin

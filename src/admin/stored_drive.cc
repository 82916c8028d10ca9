#include "admin/stored_drive.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/filesystem.h"
#include "device/file_device.h"
#include "host/missed_removals.h"
#include "host/open_pool.h"
#include "host/open_shared.h"
#include "host/renames.h"

namespace kvtier::admin {
namespace {

constexpr size_t kBlocksPerCheck = 8192;
constexpr size_t kRowsPerWrite = 65536;
/// A drive that is slow is waited for, and one that fails is not given up.
constexpr auto kEndlessPatience = std::chrono::hours(24);
constexpr BreakerConfig kNeverTrips{.error_rate = 1};

ReadOp ReadOf(const ManifestRow& row) {
  return {.lease = {.size = row.size, .write_id = row.write_id, .location = row.location},
          .block = {.size = row.size, .write_id = row.write_id}};
}

Result<> Delete(const std::string& file) {
  return unlink(file.c_str()) == 0 || errno == ENOENT ? Result<>() : FailErrno("delete", file);
}

}  // namespace

bool HeaderIsOf(std::span<const std::byte> header, Digest digest) {
  const std::optional<RecordIdentity> identity = IdentityIn(header);
  return identity && identity->scope.DigestOf(identity->key) == digest;
}

uint64_t GenerationIn(const Generations& generations, uint64_t scope_id) {
  const auto found = generations.find(scope_id);
  return found == generations.end() ? 0 : found->second;
}

StoredDrive::StoredDrive(const TierConfig& tier, Drive drive, bool lock)
    : tier_(tier), drive_(std::move(drive)) {
  if (const Result<> opened = Open(lock); !opened) problem_ = opened.error();
}

Result<> StoredDrive::Open(bool lock) {
  const std::filesystem::path folder = drive_.folder();
  const Result<bool> present =
      AskDrive(drive_, Now() + kProbePatience, [](const Drive& its) -> Result<bool> {
        KVTIER_TRY(CheckMounted(its));
        if (access((its.folder() / (its.raw() ? "lock" : "blocks")).c_str(), F_OK) == 0)
          return true;
        return errno == ENOENT ? Result<bool>(false) : FailErrno("reach", its.folder().native());
      });
  KVTIER_TRY(present);
  if (!*present || (drive_.spdk && drive_.spdk->ram_disk_mb > 0)) return {};
  if (lock) {
    auto locked = Directory::Lock(folder);
    KVTIER_TRY(locked);
    lock_.emplace(*std::move(locked));
  }
  const auto read = Directory::ReadGenerations(folder);
  KVTIER_TRY(read);
  const std::optional<Generations>& generations = *read;
  if (!generations) {
    return Fail(
        ErrorCode::kIo,
        "{} has lost its generations, so nothing tells what was cleared; it will start empty",
        folder.native());
  }
  generations_ = *generations;
  KVTIER_TRY(drive_.raw() ? OpenRaw(lock ? RawAccess::kClaim : RawAccess::kRead) : OpenFile());
  path_ = std::make_unique<DiskPath>(volumes_, tier_, false, std::min(UsableCores(), 8U),
                                     kEndlessPatience);
  return {};
}

Result<> StoredDrive::OpenRaw(RawAccess access) {
  const auto label = AskDrive(drive_, Now() + kProbePatience + StartTimeOf({&drive_, 1}),
                              [access](const Drive& its) { return OpenFormatted(its, access); });
  KVTIER_TRY(label);
  const std::filesystem::path folder = drive_.folder();
  current_ = CurrencyOf(**label, folder);
  if ((*label)->mark() != 0 && !current_.any()) {
    if (FindFilesOf(drive_, **label)) {
      return Fail(ErrorCode::kIo, "{} had another path; open the store once, which moves its files",
                  drive_.path.native());
    }
    return Fail(ErrorCode::kIo, "{} does not have the latest files of {}, which will start empty",
                folder.native(), drive_.path.native());
  }
  volumes_.push_back(std::make_unique<Volume>(drive_.path.native(), (*label)->device(), nullptr,
                                              kNeverTrips, Now));
  volumes_.back()->label = *label;
  return {};
}

Result<> StoredDrive::OpenFile() {
  std::vector<Descriptor> files;
  for (const int flags : {0, drive_.direct_io ? O_DIRECT : 0}) {
    auto file = Descriptor::Open(drive_.folder() / "blocks", O_RDONLY | O_NOFOLLOW | flags);
    if (files.empty()) KVTIER_TRY(file);
    if (file && (files.empty() || flags != 0)) files.push_back(*std::move(file));
  }
  auto device = AttachFileDevice(std::move(files));
  KVTIER_TRY(device);
  volumes_.push_back(std::make_unique<Volume>(drive_.path.native(), *std::move(device), nullptr,
                                              kNeverTrips, Now));
  return {};
}

bool StoredDrive::has_records() const {
  if (label() != nullptr) return label()->mark() != 0;
  struct stat file{};
  const int blocks = device().descriptor(true);
  return blocks >= 0 && fstat(blocks, &file) == 0 && file.st_blocks > 0;
}

std::vector<ManifestRow> StoredDrive::ReadManifest(std::string& damage) const {
  const auto manifest = Manifest::OpenToRead(drive_.folder() / "manifest.sqlite3");
  if (!manifest) {
    if (has_records()) damage = manifest.error().message;
    return {};
  }
  if (!current_.manifest) {
    if (has_records()) damage = "the manifest is older than the drive's last removal";
    return {};
  }
  std::vector<ManifestRow> rows;
  for (std::vector<ManifestRow> more; !(more = (*manifest)->ReadMore()).empty();)
    std::ranges::move(more, std::back_inserter(rows));
  if ((*manifest)->damaged()) damage = "some of the manifest's rows cannot be read";
  std::ranges::reverse(rows);
  return rows;
}

void StoredDrive::Verify(std::span<const ManifestRow> rows, const Visitor& visit) {
  while (!rows.empty()) {
    std::vector<ReadOp> ops;
    for (uint64_t bytes = 0;
         ops.size() < std::min(rows.size(), kBlocksPerCheck) && bytes < 2 * kWindowBytes;)
      bytes += ops.emplace_back(ReadOf(rows[ops.size()])).block.size;
    path_->Read(PointersTo(ops), Now() + kEndlessPatience);
    for (size_t i = 0; i < ops.size(); ++i) {
      const bool misplaced =
          ops[i].status == Status::kOk && !HeaderIsOf(ops[i].header, rows[i].digest);
      visit(rows[i], misplaced ? Status::kCorrupt : ops[i].status);
    }
    rows = rows.subspan(ops.size());
  }
}

RecordHeader StoredDrive::ReadHeader(const ManifestRow& row) {
  ReadOp op = ReadOf(row);
  op.ranged = true;
  path_->Read(std::array{&op}, Now() + kProbePatience);
  return std::move(op.header);
}

Result<> StoredDrive::WriteManifest(std::span<const ManifestRow> rows) const {
  const std::string file = drive_.folder() / "manifest.sqlite3";
  const std::string draft = file + ".new";
  KVTIER_TRY(Delete(draft + "-wal"));
  KVTIER_TRY(Delete(draft));
  {
    const auto manifest = Manifest::Open(draft);
    KVTIER_TRY(manifest);
    if (label() != nullptr) (*manifest)->SetMarks({label()->mark(), label()->mark()});
    do {
      const auto some = rows.first(std::min(rows.size(), kRowsPerWrite));
      rows = rows.subspan(some.size());
      KVTIER_TRY((*manifest)->Apply({.added = {some.begin(), some.end()}}, rows.empty()));
    } while (!rows.empty());
  }
  // Closing a manifest moves its log into it, and deletes the log unless that fails.
  if (access((draft + "-wal").c_str(), F_OK) == 0)
    return Fail(ErrorCode::kIo, "cannot finish {}; is the drive full?", draft);
  // The old log must not meet the new file, and until the rename the old file must be whole.
  if (access((file + "-wal").c_str(), F_OK) == 0) KVTIER_TRY(Manifest::Open(file));
  KVTIER_TRY(Delete(file + "-wal"));
  KVTIER_TRY(SyncDirectory(drive_.folder()));
  if (rename(draft.c_str(), file.c_str()) != 0) return FailErrno("replace", file);
  return SyncDirectory(drive_.folder());
}

StoredDrives::StoredDrives(const Config& config, bool lock) {
  bool any_works = false;
  const auto add = [&](const TierConfig& tier) {
    if (!tier.enabled || !IsPersistent(tier.type)) return;
    if (KeepsObjects(tier)) {
      any_works = true;
      return;
    }
    for (Drive& drive : DrivesOf(tier)) {
      drives_.push_back(std::make_unique<StoredDrive>(tier, std::move(drive), lock));
      any_works |= drives_.back()->holds_store();
    }
  };
  std::ranges::for_each(config.tiers, add);
  if (!any_works && config.fallback_local && !IsMemoryOnly(config)) add(*config.fallback_local);

  std::vector<MissedRemovals> missed(drives_.size());
  for (size_t i = 0; i < drives_.size(); ++i) {
    for (const auto& keeper : drives_) {
      // The store applies the notes in any case, so one that cannot be read revives nothing.
      if (keeper->holds_store())
        (void)ReadNotes(keeper->drive().folder(), drives_[i]->drive().folder(), missed[i]);
    }
    Merge(generations_, drives_[i]->generations());
    Merge(generations_, missed[i].cleared);
  }
  for (const MissedRemovals& notes : missed) {
    auto& digests = noted_.emplace_back();
    for (const auto& [id, plain] : notes.removed)
      digests.insert(plain ^ ScopeStamp{id, GenerationIn(generations_, id)}.Salt());
  }
}

bool StoredDrives::IsGone(size_t drive, const ManifestRow& row) const {
  return row.stamp.generation != GenerationIn(generations_, row.stamp.id) ||
         noted_[drive].contains(row.digest);
}

}  // namespace kvtier::admin

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "host/directory.h"
#include "host/drive.h"
#include "host/raw_drive.h"
#include "tier/disk_path.h"
#include "tier/manifest.h"

namespace kvtier::admin {

/// One drive of a store that is not running. Only WriteManifest() changes it.
class StoredDrive {
 public:
  /// The tier's config must outlive it. It has a problem() if the drive cannot be read.
  StoredDrive(const TierConfig& tier, Drive drive, bool lock);

  [[nodiscard]] const TierConfig& tier() const { return tier_; }
  [[nodiscard]] const Drive& drive() const { return drive_; }
  [[nodiscard]] const std::optional<Error>& problem() const { return problem_; }
  [[nodiscard]] bool holds_store() const { return path_ != nullptr; }
  /// Null unless it is raw.
  [[nodiscard]] Label* label() const { return volumes_.front()->label.get(); }
  /// Whether the blocks file has any storage.
  [[nodiscard]] bool has_records() const;
  [[nodiscard]] Device& device() const { return *volumes_.front()->device; }

  /// Whether its list of removals can be believed.
  [[nodiscard]] bool knows_removals() const { return current_.removals; }
  [[nodiscard]] const Generations& generations() const { return generations_; }
  /// The manifest's rows, oldest first, and what is wrong with it.
  std::vector<ManifestRow> ReadManifest(std::string& damage) const;

  /// Reads some blocks whole, and gives kOk, kCorrupt, kIoError, or kMiss for one that was removed.
  using Visitor = std::function<void(const ManifestRow&, Status)>;
  void Verify(std::span<const ManifestRow> rows, const Visitor& visit);
  RecordHeader ReadHeader(const ManifestRow& row);

  /// Replaces the manifest at one stroke. It needs the lock.
  Result<> WriteManifest(std::span<const ManifestRow> rows) const;

 private:
  Result<> Open(bool lock);
  Result<> OpenFile();
  Result<> OpenRaw(RawAccess access);

  const TierConfig& tier_;
  const Drive drive_;
  std::optional<Error> problem_;
  std::optional<Directory> lock_;
  Generations generations_;
  Currency current_{true, true};
  Volumes volumes_;
  std::unique_ptr<DiskPath> path_;
};

/// The drives that a store with this config would open, and what it would hold to be gone.
class StoredDrives {
 public:
  StoredDrives(const Config& config, bool lock);

  [[nodiscard]] std::span<const std::unique_ptr<StoredDrive>> all() const { return drives_; }
  [[nodiscard]] const Generations& generations() const { return generations_; }
  /// Whether a block was cleared, or is in a note of removals that the drive has yet to apply.
  [[nodiscard]] bool IsGone(size_t drive, const ManifestRow& row) const;

 private:
  std::vector<std::unique_ptr<StoredDrive>> drives_;
  Generations generations_;
  std::vector<std::unordered_set<Digest, Digest::Hash>> noted_;
};

/// Whether a header is intact, and its names give this digest.
bool HeaderIsOf(std::span<const std::byte> header, Digest digest);
uint64_t GenerationIn(const Generations& generations, uint64_t scope_id);

}  // namespace kvtier::admin

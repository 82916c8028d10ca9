#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/directory.h"
#include "host/drive.h"
#include "host/election.h"
#include "host/open_pool.h"
#include "tier/volume.h"

namespace kvtier {

/// Writes a file in the folder, reads it back from the device, and deletes it.
Result<> ProbeFolder(const std::filesystem::path& folder);
/// Fails if the drive holds no blocks, and has no room for any above its floor.
Result<> CheckRoom(const Drive& drive, uint64_t free_bytes);

/// A drive that is locked, and has passed its probe.
struct OpenedDrive {
  std::optional<Seat> seat;  ///< Unless this process had it already.
  Directory directory;
  std::shared_ptr<Device> device;
  std::unique_ptr<Manifest> manifest;
  std::filesystem::path path;
  std::shared_ptr<Label> label{};
};

/// The devices of one tier that opened, and why the others did not.
struct TierParts {
  void AddProblem(const Error& error) {
    problems += (problems.empty() ? "" : "; ") + error.message;
  }

  Volumes volumes;
  std::vector<std::filesystem::path> folders;
  std::string problems;
};

/// Makes the memory and disk tiers of one pool, at its start or later. Thread-safe.
class LocalOpener {
 public:
  LocalOpener(Config config, Environment environment);

  /// Fails only for a mistake in the config.
  Result<> OpenMemory(const TierConfig& tier, TierParts& parts) const;
  /// Opens them all at once. With `seated`, it stays out of one whose seat another process has.
  [[nodiscard]] std::vector<Result<OpenedDrive>> OpenDrives(std::span<const Drive> drives,
                                                            bool seated, Deadline deadline) const;
  /// Gives the drive's seat to the owner and its files to `parts`, which the result must outlive.
  Directory Keep(OpenedDrive drive, TierParts& parts) const;

  [[nodiscard]] std::unique_ptr<Tier> MakeTier(const TierConfig& tier, Volumes volumes,
                                               bool behind_memory, RemovalLog& log) const;

  [[nodiscard]] const Config& config() const { return config_; }

 private:
  void AddVolume(const std::string& name, std::shared_ptr<Device> device,
                 std::unique_ptr<Manifest> manifest, TierParts& parts) const;

  const Config config_;
  const Environment environment_;
  const std::shared_ptr<WorkerPool> workers_;
};

}  // namespace kvtier

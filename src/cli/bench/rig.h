#pragma once

#include <memory>

#include "cli/bench/disk_ceiling.h"
#include "cli/bench/file_peer.h"
#include "cli/bench/pass.h"
#include "cli/bench/plan.h"

namespace kvtier::bench {

/// What the cells of a run share, because it is slow to set up.
class Rig {
 public:
  Rig(const Plan& plan, Driver& driver, CallerMemory memory, TempFolders folders);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Driver& driver() const { return driver_; }
  [[nodiscard]] const CallerMemory& memory() const { return memory_; }
  /// The run's own folder on each drive.
  [[nodiscard]] const TempFolders& folders() const { return folders_; }

  // Each is made on first use.
  Result<DiskCeilings*> Ceilings();
  Result<FilePeer*> Peer(const Shape& shape);
  /// Gives their disk space back.
  void DropCeilingsAndPeer();

 private:
  const Plan& plan_;
  Driver& driver_;
  const CallerMemory memory_;
  const TempFolders folders_;
  std::unique_ptr<DiskCeilings> ceilings_;
  std::unique_ptr<FilePeer> peer_;
};

/// The store under test in one cell: the cell's tiers, just large enough for its blocks, in
/// folders of their own. Destroying it closes the store and removes them.
class Subject {
 public:
  /// `page_cache` overrides the disk tier's setting.
  static Result<std::unique_ptr<Subject>> Open(Rig& rig, const Cell& cell,
                                               std::optional<bool> page_cache = {});
  /// The same, with generation 0 put.
  static Result<std::unique_ptr<Subject>> OpenFilled(Rig& rig, const Cell& cell,
                                                     std::optional<bool> page_cache = {});

  Subject(Rig& rig, const Cell& cell, TempFolders folders, std::optional<bool> page_cache);
  ~Subject();

  /// Runs `op` on every block of one generation.
  Result<Sample> Run(Op op, uint64_t generation = 0);
  /// Puts one generation after another into an empty store, until its last tier has had to evict.
  /// Returns the last generation put.
  Result<uint64_t> FillUntilEvicting();

  /// Drops the store's files from the page cache.
  Result<> DropCache();
  /// Closes the store and, if `cold`, drops its files from the page cache.
  Result<> Close(bool cold);
  Result<> Reopen();
  /// Closes and reopens the store, and waits until it finds every block of generation 0.
  Result<> Restart(bool cold);

  /// The nearest tier's state.
  Result<TierStats> Nearest();
  /// How the tiers reach their media.
  Result<std::string> Access();

  [[nodiscard]] const Config& config() const { return config_; }

 private:
  Rig& rig_;
  const Shape shape_;
  const TempFolders folders_;
  Config config_;
};

/// How long a reopened store may take to find its blocks before the run fails.
inline double RecoveryTimeout(const Shape& shape) {
  return 30 + 1e-4 * static_cast<double>(shape.blocks);
}

}  // namespace kvtier::bench

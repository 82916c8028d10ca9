#pragma once

#include <memory>

#include "cli/bench/child.h"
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

/// How a cell's store differs from the plan's.
struct Setup {
  std::optional<bool> page_cache{};  ///< Overrides the disk tier's setting.
  bool attached = false;             ///< Another process owns the pool.
  Driver* driver = nullptr;          ///< In place of the rig's.
};

/// The store under test in one cell: the cell's tiers, just large enough for its blocks, in
/// folders of their own. Destroying it closes the store and removes them.
class Subject {
 public:
  static Result<std::unique_ptr<Subject>> Open(Rig& rig, const Cell& cell, const Setup& setup = {});
  /// The same, with generation 0 put.
  static Result<std::unique_ptr<Subject>> OpenFilled(Rig& rig, const Cell& cell,
                                                     const Setup& setup = {});

  Subject(Rig& rig, const Cell& cell, TempFolders folders, const Setup& setup);
  ~Subject();

  /// Runs `op` on every block of one generation.
  Result<Sample> Run(Op op, uint64_t generation = 0);
  /// Reads back the generation that was put last.
  Result<Sample> GetLatest() { return Run(Op::kGet, latest_); }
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

  /// Kills the pool's owner. The next Reopen() starts another.
  void KillOwner() { owner_ = nullptr; }

  /// The nearest tier's state.
  Result<TierStats> Nearest();
  /// How the tiers reach their media.
  Result<std::string> Access();

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const std::filesystem::path& folder() const { return folders_.paths().front(); }

 private:
  Rig& rig_;
  Driver& driver_;
  const Shape shape_;
  const bool attached_;
  const TempFolders folders_;
  Config config_;
  uint64_t latest_ = 0;
  std::unique_ptr<Child> owner_;
};

/// How long a reopened store may take to find its blocks before the run fails.
inline double RecoveryTimeout(const Shape& shape) {
  return 30 + 1e-4 * static_cast<double>(shape.blocks);
}

}  // namespace kvtier::bench

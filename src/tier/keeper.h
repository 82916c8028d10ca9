#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "tier/inventory.h"
#include "tier/recovery.h"
#include "tier/tombstones.h"
#include "tier/volume.h"

namespace kvtier {

/// The thread that looks after one disk volume, off the data path. It loads the manifest, keeps it
/// up to date, syncs on request and holds the free-space floor. Thread-safe.
class Keeper {
 public:
  Keeper(Inventory& inventory, Recovery& recovery, const Volumes& volumes, size_t index);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  [[nodiscard]] bool HasUnsyncedBlocks();
  /// Asks for the data and then the manifest to be synced. Requests made meanwhile share one sync.
  uint64_t RequestSync();
  Result<> AwaitSync(uint64_t request, Deadline deadline);

  /// Says that the device has changed in a way that the manifest does not show.
  void NoteWrite() { unsynced_ = true; }
  /// Asks for unused storage to go back to the system before the next sync.
  void RequestTrim() { trim_wanted_ = true; }
  /// Asks the next sync to outdate, on a drive with a label, every earlier copy of its files.
  void RequestMark() { mark_wanted_ = volume_.label != nullptr; }
  /// The next sync saves them.
  Tombstones& tombstones() { return tombstones_; }

 private:
  void Run();
  void Load();
  void Tend();
  void ServeSync();
  uint64_t DrawMark();
  Result<> Sync();
  Result<> SyncData();
  Result<> SaveTombstones();
  void DropUnsynced();
  Result<> UpdateManifest(bool durable);
  Result<> RestartManifest();
  void CollectChanges();

  Inventory& inventory_;
  Recovery& recovery_;
  Volume& volume_;
  const size_t index_;
  const size_t volume_count_;
  Tombstones tombstones_;
  ManifestChanges changes_;    // Kept for another try if the manifest refuses them.
  uint64_t synced_below_ = 0;  // Blocks with lower sequences are durable.
  bool loading_ = true;
  bool busy_ = false;
  bool fitted_ = false;
  /// It starts true, since an earlier process may have died with writes in the page cache.
  std::atomic<bool> unsynced_ = true;
  std::atomic<bool> trim_wanted_ = false;
  std::atomic<bool> mark_wanted_ = false;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::condition_variable served_;
  uint64_t syncs_wanted_ = 0;
  uint64_t syncs_served_ = 0;
  Result<> last_sync_;
  std::jthread thread_;
};

}  // namespace kvtier

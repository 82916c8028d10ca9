#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "kvtier/status.h"

namespace kvtier {

struct ObjectInfo {
  uint64_t size = 0;
  uint64_t modified_ns = 0;  ///< Since 1970, by the server's clock.
  /// From Read(): it differs between two objects that have had the same name.
  uint64_t version = 0;
};

/// Empty if there is no such object.
using Found = std::optional<ObjectInfo>;

enum class IfPresent : uint8_t { kKeep, kReplace };

struct VolumeSpace {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};

/// Named objects, each published whole, in a place that other hosts write too. It touches nothing
/// outside its own root. Thread-safe.
///
/// A name is folders and a leaf, joined by "/", each made of [a-z0-9-]. Every call blocks. It fails
/// with kTimeout at its deadline if it can, but one on a hung mount may never return, so callers
/// use threads that they can abandon, and memory that is their own. No error holds a secret.
class ObjectStore {
 public:
  /// Takes a name in full. Returns whether to go on.
  using Visitor = std::function<bool(std::string_view name, const ObjectInfo& info)>;

  ObjectStore() = default;
  ObjectStore(const ObjectStore&) = delete;
  ObjectStore& operator=(const ObjectStore&) = delete;
  virtual ~ObjectStore() = default;

  /// Checks the mount, or gets credentials. It comes before all other I/O, and again after a
  /// failure, perhaps while other calls are under way.
  virtual Result<> Connect(Deadline deadline) = 0;

  /// These two see what another host published before they were called.
  virtual Result<Found> Stat(std::string_view name, Deadline deadline) = 0;
  /// Fills `into` from `offset` on, or as much of it as the object reaches.
  virtual Result<Found> Read(std::string_view name, uint64_t offset, std::span<std::byte> into,
                             Deadline deadline) = 0;
  /// False if it kept an object that was there.
  virtual Result<bool> Write(std::string_view name, std::span<const std::byte> bytes,
                             IfPresent if_present, Deadline deadline) = 0;
  /// An object that is not there is no error.
  virtual Result<> Delete(std::string_view name, Deadline deadline) = 0;
  /// Visits the objects in `folder` and below, in any order, but for those whose names are not
  /// valid. It sees all that were there for the whole of the call.
  virtual Result<> List(std::string_view folder, const Visitor& visit, Deadline deadline) = 0;

  /// Makes the writes and deletions so far durable.
  virtual Result<> Sync(Deadline deadline) = 0;
  /// Deletes what unfinished writes, of any host, left behind more than `age` ago.
  virtual Result<> Tidy(std::chrono::seconds age, Deadline deadline) = 0;
  /// Empty if the store has no end.
  virtual Result<std::optional<VolumeSpace>> Space() = 0;

  // The rest do no I/O, and never block.

  /// Makes calls, those under way and later ones, fail soon if they can.
  virtual void Cancel() = 0;
  /// Whether Read() takes an offset. Otherwise it must be 0.
  [[nodiscard]] virtual bool reads_ranges() const = 0;
  /// What is best read in one request, from an object that is larger.
  [[nodiscard]] virtual uint64_t segment_bytes() const = 0;
  /// For TierStats::access, such as "nfs4, rdma" or "https".
  [[nodiscard]] virtual std::string Describe() const = 0;
};

}  // namespace kvtier

#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "cluster/master/state.h"

namespace kvtier::cluster {

/// Which holders have each block, in memory. Thread-safe. A shard is locked for one block at a
/// time, or while it alone is resized or swept.
class BlockDirectory {
 public:
  explicit BlockDirectory(uint32_t shards);
  ~BlockDirectory();

  void Apply(Holder holder, std::span<const Holding> changes);
  Spots Find(std::span<const Digest> digests);
  Census Count();
  void Sweep(const Holders& dead, const std::stop_token& stop);

 private:
  class Shard;

  Shard& ShardOf(uint64_t hash);
  /// Calls `visit(index, shard, hash)` for each block, with its shard locked.
  template <typename DigestAt, typename Visit>
  void ForEach(size_t count, DigestAt digest_at, Visit visit);
  void Recount(Holder holder, int64_t change);

  const uint64_t seed_;  ///< Secret, since users choose keys and could crowd one run of slots.
  const uint32_t shard_count_;
  const std::unique_ptr<Shard[]> shards_;
  std::mutex census_mutex_;
  Census census_;
};

}  // namespace kvtier::cluster

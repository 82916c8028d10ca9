#pragma once

#include <memory>

#include "cli/bench/files.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

/// The obvious alternative to a disk tier: a file for each block, 16 threads and no checksum.
/// Its puts overwrite existing files, so that like the store's they land on warm space.
class FilePeer {
 public:
  /// The most files. More would only slow the run, since each costs the same.
  static constexpr uint64_t kMaxFiles = 4096;

  static Result<std::unique_ptr<FilePeer>> Make(const Paths& paths, const CallerMemory& memory,
                                                Shape shape, Durability durability);

  FilePeer(TempFolders folders, const CallerMemory& memory, const Shape& shape,
           Durability durability);
  ~FilePeer();

  /// Puts or gets every block, and returns bytes a second. Puts end synced, and gets are verified.
  /// Without `page_cache` it starts cold, and uses O_DIRECT if the buffers are aligned for it.
  Result<double> Run(Op op, bool page_cache) const;

  [[nodiscard]] uint64_t block_bytes() const { return workload_.shape().block_bytes; }

 private:
  const TempFolders folders_;
  const Workload workload_;
  const Durability durability_;
  int direct_flag_ = 0;
  Paths files_;
};

}  // namespace kvtier::bench

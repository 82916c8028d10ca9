#include "cli/bench/budget.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/bench/file_peer.h"

namespace kvtier::bench {
namespace {

// Generous estimates. A block has a key, a header and an index entry, and in Python every key and
// piece is an object too.
constexpr double kBytesPerBlock = 512;
constexpr double kNativeBytesPerPiece = 64;
constexpr double kPythonBytesPerPiece = 512;
/// Headers, the manifest and fragmentation come on top of a disk tier's capacity.
constexpr double kDiskSlack = 1.5;

double MemoryNeeded(const Plan& plan, const Cell& cell) {
  const Shape& shape = cell.shape;
  const auto payload = static_cast<double>(shape.bytes());
  const double per_piece =
      plan.options.api == "python" ? kPythonBytesPerPiece : kNativeBytesPerPiece;
  double bytes = 2.0 * static_cast<double>(plan.working_set_bytes) +
                 static_cast<double>(shape.blocks) * (kBytesPerBlock + shape.pieces * per_piece);
  if (cell.kind->has_memory()) {
    // Only lookups leave part of the capacity untouched.
    const double held =
        cell.kind->op == "lookup" ? payload : static_cast<double>(shape.padded_bytes());
    bytes += held / (cell.kind->has_disk() ? kStackShare : plan.memory_tier.low_watermark);
  }
  if (cell.kind->is_transfer() && !cell.kind->has_disk()) bytes += payload;  // The ceiling's arena.
  // A second store, and Redis or the clients' own buffers.
  if (cell.kind->sharing && cell.kind->is_transfer()) bytes += 3 * payload;
  // The store, the ceiling and the peer each keep their files in the page cache.
  if (cell.kind->variant == "cached") bytes += 3 * payload;
  return bytes;
}

double DiskNeeded(const Plan& plan, const Cell& cell) {
  if (!cell.kind->has_disk()) return 0;
  const Shape& shape = cell.shape;
  const double store =
      kDiskSlack * static_cast<double>(shape.padded_bytes()) / plan.disk_tier.low_watermark;
  if (!cell.kind->is_transfer()) return store;
  if (cell.kind->sharing) return 2 * store;
  const uint64_t peer =
      std::min(shape.blocks, FilePeer::kMaxFiles) * RoundUp(shape.block_bytes, kPageBytes);
  return store + static_cast<double>(plan.working_set_bytes + peer);
}

Result<> CheckFits(const Cell& cell, double needed, uint64_t available, std::string_view what) {
  if (needed <= static_cast<double>(available)) return {};
  const char* remedy = cell.kind->op == "restart" ? "--restart-blocks or --working-set"
                       : cell.kind->is_transfer() ? "--working-set"
                                                  : "--stored-blocks or --working-set";
  return Fail(ErrorCode::kInvalidArgument,
              "{} needs {:.2f} GiB of {}, but {:.2f} GiB are free; lower {}", cell.Title(),
              needed / kGiB, what, static_cast<double>(available) / kGiB, remedy);
}

}  // namespace

Result<> CheckBudget(const Plan& plan) {
  const uint64_t free_memory = AvailableMemoryBytes();
  for (const Cell& cell : plan.cells) {
    KVTIER_TRY(CheckFits(cell, MemoryNeeded(plan, cell), free_memory, "memory"));
  }
  std::map<dev_t, double> shares;  // Several paths may be on one filesystem.
  for (const auto& path : plan.paths) {
    struct stat info{};
    if (stat(path.c_str(), &info) != 0) return FailErrno("inspect", path.native());
    const double share = shares[info.st_dev] += 1.0 / static_cast<double>(plan.paths.size());
    const uint64_t free_space = std::filesystem::space(path).available;
    for (const Cell& cell : plan.cells) {
      KVTIER_TRY(CheckFits(cell, share * DiskNeeded(plan, cell), free_space,
                           "disk space in " + path.native()));
    }
  }
  return {};
}

}  // namespace kvtier::bench

#pragma once

#include <span>
#include <vector>

#include "base/log.h"
#include "block/record.h"
#include "gpu/gpu.h"

namespace kvtier {

/// The copies of one CopyWithGpu(), and the CRCs that it makes.
class GpuBatch {
 public:
  explicit GpuBatch(size_t count) { copies_.reserve(count); }

  /// Its `crcs` are provided here.
  void Add(const GpuCopy& copy) {
    copies_.push_back(copy);
    chunks_ += ChunkCount(copy.range().size());
  }

  /// Logs a failure, and returns false.
  [[nodiscard]] bool Run(Gpu* to, Gpu* from) {
    crcs_.resize(chunks_);
    std::span rest(crcs_);
    for (GpuCopy& copy : copies_) {
      copy.crcs = rest.first(ChunkCount(copy.range().size()));
      rest = rest.subspan(copy.crcs.size());
    }
    const Result<> copied = CopyWithGpu(copies_, to, from);
    if (!copied) Warn("a GPU copy failed: {}", copied.error().message);
    return copied.has_value();
  }

  /// Those of one copy's chunks, after Run().
  [[nodiscard]] std::span<const uint64_t> crcs(size_t copy) const { return copies_[copy].crcs; }

 private:
  std::vector<GpuCopy> copies_;
  std::vector<uint64_t> crcs_;
  uint64_t chunks_ = 0;
};

}  // namespace kvtier

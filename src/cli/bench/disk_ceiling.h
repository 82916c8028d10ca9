#pragma once

#include <map>
#include <memory>

#include "cli/bench/ceiling.h"
#include "cli/bench/files.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

/// What the drives can do with no store in between: transfers between the caller's memory and one
/// file on each drive, already written in full. Together the files are the working set.
class DiskCeilings {
 public:
  /// `memory` must hold a page for each path beyond its working set.
  static Result<std::unique_ptr<DiskCeilings>> Make(const Paths& paths, const CallerMemory& memory,
                                                    bool use_fio);

  DiskCeilings(TempFolders folders, const CallerMemory& memory, bool use_fio);

  /// The fastest transfer that bypasses the page cache; writes include a sync.
  Result<Ceiling> Direct(Op op);

  /// The fastest read from the page cache on `threads` threads.
  Result<Ceiling> Cached(uint32_t threads);

 private:
  struct Pattern {
    Op op;
    uint64_t transfer_bytes;
    uint32_t threads;
    bool cached = false;
  };
  [[nodiscard]] Probe MakeProbe(const Pattern& pattern) const;
  Result<double> Run(const Pattern& pattern) const;

  const TempFolders folders_;
  const CallerMemory& memory_;
  const bool use_fio_;
  const int direct_flag_;
  const uint64_t file_bytes_;
  Paths files_;
  // Each sweep is made once a run.
  std::map<Op, Ceiling> direct_;
  std::map<uint32_t, Ceiling> cached_;
};

}  // namespace kvtier::bench

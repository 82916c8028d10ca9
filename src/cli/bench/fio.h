#pragma once

#include "cli/bench/ceiling.h"
#include "cli/bench/files.h"

namespace kvtier::bench {

/// One sequential pass of fio, with io_uring and O_DIRECT, over files that already exist.
struct FioJob {
  Paths files;
  uint64_t file_bytes;
  Op op;
  uint64_t transfer_bytes;
  uint32_t depth;  ///< For each file.
};

/// The probe leaves fio's output beside the first file.
Probe MakeFioProbe(const FioJob& job);

/// Fails, saying what to do, unless fio can be started.
Result<> CheckFio();

}  // namespace kvtier::bench

#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "pool/spool.h"
#include "pool/umbp_trace_format.h"

namespace kvtier::umbp_trace {

struct Value {
  std::string_view key;  ///< UTF-8.
  uint64_t size;
};

/// Writes one client's calls as a workload trace of UMBP's, in place of an older one. While another
/// writer has `path`, it takes the first that is free of `path`.1, `path`.2 and so on. Whatever
/// goes wrong costs records and a warning, and no call waits. Thread-safe.
class Writer {
 public:
  Writer(std::filesystem::path path, uint32_t client_id, uint64_t seed);

  /// One call's successes.
  void Add(Operation operation, std::span<const Value> values);

 private:
  const uint32_t client_id_;
  const TimePoint start_ = Now();
  Spool spool_;

  std::mutex mutex_;  // UMBP refuses a trace whose times go back.
  uint64_t operations_ = 0;
  uint64_t batches_ = 0;
};

}  // namespace kvtier::umbp_trace

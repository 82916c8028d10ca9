#pragma once

#include <filesystem>
#include <memory>

#include "cli/bench/ceiling.h"
#include "cli/bench/child.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

/// A Redis server of its own, as fast as a client can make it: a Unix socket, no persistence,
/// requests pipelined, and values moved straight between the socket and the caller's buffers.
class RedisPeer {
 public:
  /// Starts `redis-server` in `folder`, and puts every block.
  static Result<std::unique_ptr<RedisPeer>> Make(const std::filesystem::path& folder,
                                                 const CallerMemory& memory, const Shape& shape);

  RedisPeer(std::unique_ptr<Child> server, const CallerMemory& memory, const Shape& shape)
      : server_(std::move(server)), workload_(memory, shape, /*generation=*/0) {}

  /// Puts or gets every block, at the depth of pipelining that a sweep finds fastest. Gets are
  /// verified.
  Result<RateFn> Fastest(Op op) const;

 private:
  Result<double> Run(Op op, size_t depth) const;

  const std::unique_ptr<Child> server_;
  const Workload workload_;
  std::vector<Stream> connections_;  // One for each thread.
};

}  // namespace kvtier::bench

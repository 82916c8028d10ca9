#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu/driver.h"
#include "gpu/place.h"

namespace kvtier {

class CopyLane;

/// What the process keeps on one GPU: the kernel, its tables, and a few lanes. Thread-safe.
class CopyEngine {
 public:
  /// Makes the GPU ready the first time. Fails with kConfig if it does not exist.
  static Result<CopyEngine*> Of(int ordinal);

  explicit CopyEngine(driver::Context context);
  CopyEngine(const CopyEngine&) = delete;
  CopyEngine& operator=(const CopyEngine&) = delete;
  ~CopyEngine();

  struct ReturnLane {
    CopyEngine* engine;
    void operator()(CopyLane* lane) const;
  };
  /// Waits for a lane if all are busy and no more can be made. It needs a driver::Scope.
  std::unique_ptr<CopyLane, ReturnLane> TakeLane();

  Result<> Launch(const kernel::Segment* segments, uint64_t* terms, uint32_t count, uint32_t blocks,
                  void* stream) const;

  [[nodiscard]] driver::Context context() const { return context_; }
  [[nodiscard]] Gpu& gpu() { return gpu_; }

 private:
  Result<> Prepare();

  const driver::Context context_;
  Gpu gpu_;
  void* kernel_ = nullptr;
  driver::Resource tables_;

  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<CopyLane>> idle_lanes_;
  size_t lanes_to_make_;
};

}  // namespace kvtier

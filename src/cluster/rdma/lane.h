#pragma once

#include <array>
#include <memory>

#include "cluster/rdma/ucp.h"
#include "net/stream.h"

namespace kvtier::cluster {

/// A stream over a UCX worker of its own. Each message goes from a slot of this end's to one of the
/// other's, so the network card never touches the pool or a caller's buffer. Not thread-safe.
class UcxLane {
 public:
  static constexpr size_t kSlots = 4;
  static constexpr uint64_t kSlotBytes = 512 * kKiB;
  static constexpr uint64_t kMemoryBytes = 2 * kSlots * kSlotBytes;

  static Result<std::unique_ptr<UcxLane>> Open(ucp_context_h context);

  UcxLane() = default;
  UcxLane(const UcxLane&) = delete;
  UcxLane& operator=(const UcxLane&) = delete;
  /// Once it has been joined, only after Close() has returned true.
  ~UcxLane();

  /// These four are as in net::Bypass.
  [[nodiscard]] const std::string& address() const { return address_; }
  Result<> Join(std::string_view address, int lifeline, Deadline deadline);
  Result<size_t> Read(net::Slices into, Deadline deadline);
  Result<size_t> Write(net::Slices from, Deadline deadline);

  /// Whether UCX has confirmed, by the deadline, that nothing can reach the slots any more.
  bool Close(Deadline deadline);

 private:
  struct Buffer {
    std::byte* data = nullptr;
    void* request = nullptr;  ///< While UCX has it.
    size_t size = 0;          ///< Of what was received,
    size_t taken = 0;         ///< and how much of that has been read.
  };

  [[nodiscard]] ucp_request_param_t ParamsWith(uint32_t attributes) const;
  void Post(Buffer& buffer);
  void Track(Buffer& buffer, ucs_status_ptr_t started);
  /// Whether UCX has given it back.
  bool IsBack(Buffer& buffer, bool received);
  Result<> Await(Buffer& buffer, bool received, Deadline deadline);
  void Note(ucs_status_t status);

  std::unique_ptr<Registered> memory_;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  std::string address_;
  int events_ = -1;
  int lifeline_ = -1;
  ucs_status_t failure_ = UCS_OK;
  // Each is used in turn.
  std::array<Buffer, kSlots> sends_;
  std::array<Buffer, kSlots> receives_;
  uint64_t sent_ = 0;
  uint64_t posted_ = 0;
  uint64_t read_ = 0;
};

}  // namespace kvtier::cluster

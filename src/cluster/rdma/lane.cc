#include "cluster/rdma/lane.h"

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "net/socket.h"

namespace kvtier::cluster {
namespace {

/// About as long as a slot takes to cross a fast fabric, and as a thread takes to wake.
constexpr auto kLaneSpin = std::chrono::microseconds(50);
/// Some of UCX's work, such as its retries while it connects, raises no event.
constexpr auto kLaneNap = std::chrono::milliseconds(100);

/// Calls `copy` with each part of the first `limit` bytes of the slices, and its offset.
template <typename Copy>
size_t ForEachSlice(net::Slices slices, size_t limit, Copy copy) {
  size_t done = 0;
  for (const iovec& slice : slices) {
    if (done == limit) break;
    const size_t size = std::min(slice.iov_len, limit - done);
    copy(slice.iov_base, done, size);
    done += size;
  }
  return done;
}

}  // namespace

Result<std::unique_ptr<UcxLane>> UcxLane::Open(ucp_context_h context) {
  auto lane = std::make_unique<UcxLane>();
  auto memory = Registered::Make(context, kMemoryBytes);
  KVTIER_TRY(memory);
  lane->memory_ = *std::move(memory);
  for (size_t i = 0; i < kSlots; ++i) {
    lane->sends_.at(i).data = lane->memory_->data() + i * kSlotBytes;
    lane->receives_.at(i).data = lane->memory_->data() + (kSlots + i) * kSlotBytes;
  }
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  KVTIER_TRY(CheckUcx(KVTIER_UCX(ucp_worker_create, context, &params, &worker), "open a device"));
  lane->worker_ = worker;
  KVTIER_TRY(CheckUcx(KVTIER_UCX(ucp_worker_get_efd, worker, &lane->events_), "wait for events"));
  ucp_worker_attr_t own{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  KVTIER_TRY(CheckUcx(KVTIER_UCX(ucp_worker_query, worker, &own), "find its address"));
  lane->address_.assign(reinterpret_cast<const char*>(own.address), own.address_length);
  KVTIER_UCX(ucp_worker_release_address, worker, own.address);
  return lane;
}

UcxLane::~UcxLane() {
  if (worker_ != nullptr) KVTIER_UCX(ucp_worker_destroy, worker_);
}

Result<> UcxLane::Join(std::string_view address, int lifeline, Deadline deadline) {
  if (address.empty()) return Fail(ErrorCode::kIo, "it gave no RDMA address");
  lifeline_ = lifeline;
  const auto on_error = [](void* lane, ucp_ep_h /*endpoint*/, ucs_status_t status) {
    static_cast<UcxLane*>(lane)->Note(status);
  };
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_error, this}};
  ucp_ep_h endpoint = nullptr;
  KVTIER_TRY(CheckUcx(KVTIER_UCX(ucp_ep_create, worker_, &params, &endpoint), "reach the peer"));
  endpoint_ = endpoint;
  for (Buffer& buffer : receives_) Post(buffer);
  // A byte each way, so that a fabric that does not lead there fails the connect and not a call.
  char byte = 0;
  const std::array greeting = {iovec{&byte, 1}};
  KVTIER_TRY(Write(greeting, deadline));
  KVTIER_TRY(Read(greeting, deadline));
  return Await(sends_.front(), false, deadline);
}

ucp_request_param_t UcxLane::ParamsWith(uint32_t attributes) const {
  ucp_request_param_t params{.op_attr_mask = attributes | UCP_OP_ATTR_FIELD_MEMH};
  params.memh = memory_->handle();
  return params;
}

void UcxLane::Note(ucs_status_t status) {
  if (failure_ == UCS_OK) failure_ = status;
}

void UcxLane::Track(Buffer& buffer, ucs_status_ptr_t started) {
  if (UCS_PTR_IS_PTR(started)) {
    buffer.request = started;
  } else {
    Note(UCS_PTR_STATUS(started));
  }
}

// A message's tag is its number, so the stream stays in order whichever rail it takes.
void UcxLane::Post(Buffer& buffer) {
  buffer.size = buffer.taken = 0;
  const ucp_request_param_t params = ParamsWith(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  Track(buffer, KVTIER_UCX(ucp_tag_recv_nbx, worker_, buffer.data, kSlotBytes, posted_++,
                           ~ucp_tag_t{0}, &params));
}

bool UcxLane::IsBack(Buffer& buffer, bool received) {
  if (buffer.request == nullptr) return true;
  ucp_tag_recv_info_t info{};
  const ucs_status_t status = received
                                  ? KVTIER_UCX(ucp_tag_recv_request_test, buffer.request, &info)
                                  : KVTIER_UCX(ucp_request_check_status, buffer.request);
  if (status == UCS_INPROGRESS) return false;
  KVTIER_UCX(ucp_request_free, std::exchange(buffer.request, nullptr));
  Note(status);
  if (status == UCS_OK) buffer.size = std::min<size_t>(info.length, kSlotBytes);
  return true;
}

Result<> UcxLane::Await(Buffer& buffer, bool received, Deadline deadline) {
  bool hung_up = false;
  for (TimePoint active = Now(); !IsBack(buffer, received) && failure_ == UCS_OK;) {
    const bool progressed = KVTIER_UCX(ucp_worker_progress, worker_) != 0;
    const TimePoint now = Now();
    if (progressed) active = now;
    if (hung_up && !progressed) return Fail(ErrorCode::kIo, "the connection was closed");
    if (now >= deadline) return Fail(ErrorCode::kTimeout, "no answer in time");
    if (now - active < kLaneSpin) continue;
    const ucs_status_t armed = KVTIER_UCX(ucp_worker_arm, worker_);
    if (armed != UCS_ERR_BUSY) Note(armed);
    std::array watched = {pollfd{events_, POLLIN, 0}, pollfd{lifeline_, POLLRDHUP, 0}};
    poll(watched.data(), watched.size(),
         armed == UCS_OK ? net::MillisecondsUntil(std::min(deadline, now + kLaneNap)) : 0);
    hung_up = watched[1].revents != 0;
  }
  return CheckUcx(failure_, "go on with the peer");
}

Result<size_t> UcxLane::Read(net::Slices into, Deadline deadline) {
  Buffer& buffer = receives_.at(read_ % kSlots);
  KVTIER_TRY(Await(buffer, true, deadline));
  if (buffer.size == 0) return Fail(ErrorCode::kIo, "it sent an empty message");
  const size_t size =
      ForEachSlice(into, buffer.size - buffer.taken, [&](void* to, size_t at, size_t bytes) {
        std::memcpy(to, buffer.data + buffer.taken + at, bytes);
      });
  buffer.taken += size;
  if (buffer.taken == buffer.size) {
    ++read_;
    Post(buffer);
  }
  // This starts the transfers that are waiting, so that they run while the caller works.
  KVTIER_UCX(ucp_worker_progress, worker_);
  return size;
}

Result<size_t> UcxLane::Write(net::Slices from, Deadline deadline) {
  Buffer& buffer = sends_.at(sent_ % kSlots);
  KVTIER_TRY(Await(buffer, false, deadline));
  const size_t size = ForEachSlice(from, kSlotBytes, [&](void* source, size_t at, size_t bytes) {
    std::memcpy(buffer.data + at, source, bytes);
  });
  const ucp_request_param_t params = ParamsWith(0);
  Track(buffer, KVTIER_UCX(ucp_tag_send_nbx, endpoint_, buffer.data, size, sent_++, &params));
  KVTIER_UCX(ucp_worker_progress, worker_);
  return size;
}

bool UcxLane::Close(Deadline deadline) {
  if (endpoint_ == nullptr) return true;
  ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS};
  params.flags = UCP_EP_CLOSE_FLAG_FORCE;
  Buffer closing;
  Track(closing, KVTIER_UCX(ucp_ep_close_nbx, std::exchange(endpoint_, nullptr), &params));
  for (const Buffer& buffer : receives_) {
    if (buffer.request != nullptr) KVTIER_UCX(ucp_request_cancel, worker_, buffer.request);
  }
  const auto is_back = [&](Buffer& buffer) { return IsBack(buffer, false); };
  for (Backoff backoff; !is_back(closing) || !std::ranges::all_of(sends_, is_back) ||
                        !std::ranges::all_of(receives_, is_back);) {
    if (KVTIER_UCX(ucp_worker_progress, worker_) == 0 && !backoff.Wait(deadline)) return false;
  }
  return true;
}

}  // namespace kvtier::cluster

#include "net/responder.h"

#include <sys/socket.h>

#include "base/error.h"

namespace kvtier::net {
namespace {

/// A connection on which nothing moves for this long is ended.
constexpr auto kPatience = std::chrono::seconds(30);

}  // namespace

Responder::Responder(Service& service, Connection& connection)
    : service_(service), connection_(connection) {
  connection_.Watch([this] { StandAside(); }, kPatience);
}

Responder::~Responder() {
  connection_.Watch(nullptr, {});
  intakes_.clear();
  if (std::ranges::none_of(shipments_, &Shipment::lent)) return;
  // On one host, the reader's socket holds those very pages, and nothing here can take them back.
  StandAside();
  const Socket& socket = connection_.socket();
  socket.Shut(SHUT_WR);
  (void)socket.HungUp(Deadline::max());
  socket.DropUnsentOnClose();
}

void Responder::StandAside() {
  for (Shipment& shipment : shipments_) shipment.StandAside();
  for (Intake& intake : intakes_) intake.StandAside();
}

Result<Frame> Responder::Await() {
  return connection_.Next(intakes_.empty() ? Deadline::max() : intakes_.front().deadline());
}

Result<> Responder::Handle(const Frame& frame) {
  Result<> outcome = Dispatch(frame);
  // Such an error comes before any of the answer has been sent.
  if (!outcome && outcome.error().code == ErrorCode::kUnavailable)
    (void)connection_.Send(Refusal{outcome.error().message}, Now() + kPatience);
  return outcome;
}

Result<> Responder::Dispatch(const Frame& frame) {
  const auto as = [&](auto message) { return frame.Parse(message) ? On(message) : FailProtocol(); };
  switch (frame.kind) {
    case Kind::kQuery:
      return as(Query());
    case Kind::kTaken:
      return as(Taken());
    case Kind::kDoubt:
      return as(Doubt());
    case Kind::kOffer:
      return as(Offer());
    case Kind::kDelivery:
      return as(Delivery());
    case Kind::kText:
      return as(Text());
    case Kind::kSwitch:
      return as(Switch());
    default:
      return FailProtocol();
  }
}

Result<> Responder::On(const Query& request) {
  if (shipments_.size() >= kPipelineDepth) return FailProtocol();
  const uint64_t held = shipments_.empty() ? 0 : shipments_.front().pinned_bytes();
  Result<> sent = shipments_.emplace_back(service_).Send(connection_, request, held);
  if (!shipments_.back().lent()) shipments_.pop_back();
  return sent;
}

Result<> Responder::On(const Taken& /*message*/) {
  if (shipments_.empty()) return FailProtocol();
  shipments_.pop_front();
  return {};
}

Result<> Responder::On(const Offer& offer) {
  if (intakes_.size() >= kPipelineDepth) return FailProtocol();
  const uint64_t held = intakes_.empty() ? 0 : intakes_.front().reserved_bytes();
  return intakes_.emplace_back(service_).Open(connection_, offer, held);
}

Result<> Responder::On(const Delivery& /*message*/) {
  if (intakes_.empty()) return FailProtocol();
  Result<> finished = intakes_.front().Finish(connection_);
  intakes_.pop_front();
  return finished;
}

Result<> Responder::On(const Text& request) {
  if (!service_.hooks.answer) return Fail(ErrorCode::kUnavailable, "it answers no questions");
  const std::string answer = service_.hooks.answer(request.text);
  if (answer.size() > kMaxTextBytes) return Fail(ErrorCode::kUnavailable, "its answer is too long");
  return connection_.Send(Text{answer}, Deadline::max());
}

Result<> Responder::On(const Switch& request) {
  if (!idle()) return FailProtocol();
  if (!service_.hooks.bypass) return Fail(ErrorCode::kUnavailable, "it has no RDMA");
  const Deadline deadline = Now() + kPatience;
  auto bypass = service_.hooks.bypass();
  if (!bypass) return Fail(ErrorCode::kUnavailable, "{}", bypass.error().message);
  const std::string theirs(request.address);
  KVTIER_TRY(connection_.Send(Switch{(*bypass)->Address()}, deadline));
  KVTIER_TRY((*bypass)->Join(theirs, connection_.socket().descriptor(), deadline));
  return connection_.Layer(*std::move(bypass)) ? Result<>() : FailProtocol();
}

}  // namespace kvtier::net

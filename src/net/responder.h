#pragma once

#include <deque>

#include "net/intake.h"
#include "net/shipment.h"

namespace kvtier::net {

/// Answers the requests of one authenticated connection, of any kind. Not thread-safe.
class Responder {
 public:
  Responder(Service& service, Connection& connection);
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  /// If the peer was lent pages, this waits until it has closed its end, or the socket is shut.
  ~Responder();

  /// Waits for the next request.
  Result<Frame> Await();
  /// After an error, the connection must end.
  Result<> Handle(const Frame& frame);
  /// Whether it holds nothing for the peer.
  [[nodiscard]] bool idle() const { return shipments_.empty() && intakes_.empty(); }

 private:
  Result<> Dispatch(const Frame& frame);
  Result<> On(const Query& request);
  Result<> On(const Taken& message);
  Result<> On(const Doubt& doubt) { return Recheck(service_, doubt); }
  Result<> On(const Offer& offer);
  Result<> On(const Delivery& message);
  Result<> On(const Text& request);
  Result<> On(const Switch& request);
  void StandAside();

  Service& service_;
  Connection& connection_;
  std::deque<Shipment> shipments_;
  std::deque<Intake> intakes_;
};

}  // namespace kvtier::net

#include "net/transport.h"

#include "base/error.h"
#include "base/stage_timer.h"
#include "net/calls.h"
#include "net/handshake.h"

namespace kvtier::net {
namespace {

constexpr size_t kMaxIdleSockets = 256;
/// Each holds registered memory.
constexpr size_t kMaxIdleBypasses = 32;

Result<> SwitchTo(const MakeBypass& make, Connection& connection, Deadline deadline) {
  auto bypass = make();
  KVTIER_TRY(bypass);
  KVTIER_TRY(connection.Send(Switch{(*bypass)->Address()}, deadline));
  Switch theirs;
  KVTIER_TRY(connection.Expect(theirs, deadline));
  KVTIER_TRY((*bypass)->Join(theirs.address, connection.socket().descriptor(), deadline));
  return connection.Layer(*std::move(bypass)) ? Result<>() : FailProtocol();
}

Result<std::unique_ptr<Connection>> Reach(const Handshake& handshake, const MakeBypass& bypass,
                                          const Peer& peer, Deadline deadline) {
  const std::optional<HostPort> place = HostPort::Parse(peer.address);
  if (!place) return Fail(ErrorCode::kInvalidArgument, "that is not HOST:PORT");
  KVTIER_TRY(handshake.CheckReach(place->host));
  auto socket = Socket::Dial(*place, deadline);
  KVTIER_TRY(socket);
  auto connection = std::make_unique<Connection>(*std::move(socket));
  KVTIER_TRY(handshake.Run(*connection, place->host, deadline));
  if (bypass) KVTIER_TRY(SwitchTo(bypass, *connection, deadline));
  return connection;
}

Result<> About(const Peer& peer, const Result<>& outcome) {
  if (outcome) return {};
  return Fail(outcome.error().code, "node \"{}\" at {}: {}", peer.id, peer.address,
              outcome.error().message);
}

class Client final : public TcpTransport {
 public:
  Client(Dialer::Dial dial, std::shared_ptr<Tokens> tokens, size_t max_idle, uint32_t streams)
      : fleet_(std::move(dial), std::move(tokens), max_idle, std::max(streams, 1U)) {}

  Result<> Fetch(const Peer& peer, std::span<PeerFetch* const> ops, Deadline deadline,
                 const Opened& opened) override {
    const StageTimer stage(Stage::kNetwork);
    return About(peer, FetchFrom(fleet_, peer, ops, deadline, opened));
  }

  Result<> Store(const Peer& peer, std::span<WriteOp* const> ops, uint32_t copies,
                 Deadline deadline) override {
    const StageTimer stage(Stage::kNetwork);
    return About(peer, StoreAt(fleet_, peer, ops, copies, deadline));
  }

  Result<std::string> Ask(const Peer& peer, std::string_view request, Deadline deadline) override {
    if (request.size() > kMaxTextBytes) {
      return Fail(ErrorCode::kInvalidArgument, "a request of {} bytes is over the limit of {}",
                  request.size(), kMaxTextBytes);
    }
    const StageTimer stage(Stage::kNetwork);
    std::string answer;
    const Result<> asked = fleet_.dialer.Use(peer, deadline, [&](Connection& connection) {
      Text reply;
      return connection.Send(Text{request}, deadline)
          .and_then([&] { return connection.Expect(reply, deadline); })
          .map([&] { answer = reply.text; });
    });
    KVTIER_TRY(About(peer, asked));
    return answer;
  }

 private:
  Fleet fleet_;
};

}  // namespace

Result<std::unique_ptr<TcpTransport>> TcpTransport::Open(Credentials credentials, uint32_t streams,
                                                         MakeBypass bypass) {
  auto handshake = Handshake::For(credentials, Tls::End::kClient);
  KVTIER_TRY(handshake);
  const size_t max_idle = bypass ? kMaxIdleBypasses : kMaxIdleSockets;
  return std::make_unique<Client>(std::bind_front(Reach, *std::move(handshake), std::move(bypass)),
                                  std::move(credentials.tokens), max_idle, streams);
}

}  // namespace kvtier::net

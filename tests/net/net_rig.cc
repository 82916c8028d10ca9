#include "net/net_rig.h"

namespace kvtier::net {
namespace {

template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

}  // namespace

Credentials WithToken(std::string token) {
  Credentials credentials{.tokens = std::make_shared<Tokens>()};
  credentials.tokens->Replace(std::move(token));
  return credentials;
}

void NetRig::Serve(std::vector<TierConfig> tiers) {
  server_ = nullptr;
  if (!tiers.empty()) Open(std::move(tiers));
  server_ = Must(PeerServer::Listen({"127.0.0.1", port_}, credentials_, session_->pool(), hooks_));
  port_ = server_->port();
  peer_.address = HostPort{"127.0.0.1", port_}.Text();
  if (!transport_) Dial(credentials_);
}

void NetRig::Dial(Credentials credentials, uint32_t streams) {
  transport_ = Must(TcpTransport::Open(std::move(credentials), streams));
}

std::deque<Reception> NetRig::Receptions(const Names& keys, size_t size) {
  std::deque<Reception> ops;
  for (const std::string& key : keys) {
    Reception& op = ops.emplace_back();
    op.key = key;
    op.block = {&scope_, op.key};
    op.id = {scope_.DigestOf(key), scope_.stamp()};
    op.bytes.assign(size, '-');
    op.pieces = {{reinterpret_cast<std::byte*>(op.bytes.data()), size, 0}};
  }
  return ops;
}

Statuses NetRig::Fetch(std::deque<Reception>& ops, Deadline deadline) {
  std::vector<PeerFetch*> pointers;
  pointers.reserve(ops.size());
  for (Reception& op : ops) pointers.push_back(&op);
  outcome_ = Carrier().Fetch(peer_, pointers, deadline, [](FetchOp& op) {
    auto& own = static_cast<Reception&>(op);
    op.into = own.pieces;
    return op.block.size == own.bytes.size();
  });
  Statuses statuses;
  for (const Reception& op : ops) statuses.push_back(op.status);
  return statuses;
}

Statuses NetRig::Fetch(const Names& keys, size_t size, Deadline deadline) {
  std::deque<Reception> ops = Receptions(keys, size);
  Statuses statuses = Fetch(ops, deadline);
  for (const Reception& op : ops)
    EXPECT_TRUE(op.status != Status::kOk || op.bytes == Payload(op.key, size)) << op.key;
  return statuses;
}

std::vector<WriteState> NetRig::Store(const Names& keys, size_t size, Deadline deadline,
                                      const std::function<void(WriteOp&)>& change) {
  std::deque<Reception> sources = Receptions(keys, size);
  std::vector<WriteOp> ops(keys.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    Payload(keys[i], size).copy(sources[i].bytes.data(), size);
    Writer::Describe(ops[i], {&scope_, keys[i], size, 1000 + i}, sources[i].id.digest,
                     i > 0 ? ops[i - 1].digest : Digest());
    ops[i].from = sources[i].pieces;
    if (change) change(ops[i]);
  }
  outcome_ = Carrier().Store(peer_, PointersTo(ops), 2, deadline);
  std::vector<WriteState> states(ops.size());
  std::ranges::transform(ops, states.begin(), &WriteOp::state);
  return states;
}

std::unique_ptr<Connection> NetRig::ByHand() {
  auto connection = std::make_unique<Connection>(Must(Socket::Dial({"127.0.0.1", port_}, Ample())));
  Must(
      Must(Handshake::For(credentials_, Tls::End::kClient)).Run(*connection, "127.0.0.1", Ample()));
  return connection;
}

std::byte* NetRig::PayloadOf(const std::string& key) {
  Tier& front = *session_->pool().stack().front();
  Lease lease;
  const Leases held(front, {&lease});
  front.PinQuietly(std::array{scope_.DigestOf(key)}, held.all());
  std::vector<Piece> pieces;
  front.Map(lease, pieces);
  return pieces.at(0).data;
}

ClusterStats NetRig::Served() {
  ClusterStats stats;
  server_->FillStats(stats);
  return stats;
}

}  // namespace kvtier::net

#include "host/client/peers.h"

#include <algorithm>

#include "base/log.h"
#include "host/client/link.h"

namespace kvtier {

std::unique_ptr<Peers> Peers::Open(Link& link, const wire::PeerAccess& access) {
  std::unique_ptr<Peers> peers(new Peers(link, std::max(access.replicas, 1U)));
  auto transport = net::TcpTransport::Open({peers->tokens_, access.tls, access.trusted_fabric},
                                           std::max(access.streams, 1U));
  if (!transport) {
    Warn("other nodes cannot be reached from here, so the pool's owner will do the copying: {}",
         transport.error().message);
    return nullptr;
  }
  peers->transport_ = *std::move(transport);
  return peers;
}

bool Peers::Adopt(net::Directions& directions, size_t count) {
  if (directions.blocks.size() != count || directions.peers.size() >= net::Directions::kNone)
    return false;
  for (uint16_t& peer : directions.blocks) {
    if (peer == net::Directions::kNone) continue;
    if (peer >= directions.peers.size()) return false;
    if (directions.peers[peer].rdma) peer = net::Directions::kNone;
  }
  return true;
}

void Peers::Get(Keys keys, Buffers buffers, std::vector<size_t>& which, ReadMode mode,
                std::span<uint64_t> write_ids, std::span<Status> statuses, Deadline deadline) {
  Call call(link_, deadline);
  for (size_t first = 0; first < which.size() && call; first += kWindowBlocks) {
    const auto some =
        std::span(which).subspan(first, std::min(kWindowBlocks, which.size() - first));
    wire::Locate request{.mode = mode, .patience_ns = call.budget_ns()};
    for (const size_t index : some) request.keys.push_back(keys[index]);
    wire::Whereabouts where;
    if (!call.Ask(request, where) || where.directions.empty()) continue;
    if (!Adopt(where.directions, some.size())) {
      call.Fail();
      break;
    }
    tokens_->Replace(where.token);
    const std::shared_ptr<const Scope> scope = link_.ScopeAt(where.generation);
    std::vector<PeerFetch> ops(some.size());
    for (size_t i = 0; i < ops.size(); ++i) {
      PeerFetch& op = ops[i];
      op.id = {scope->DigestOf(keys[some[i]]), scope->stamp()};
      op.block = {scope.get(), keys[some[i]]};
      if (mode == ReadMode::kRanges) op.ranges = buffers[some[i]];
      if (mode == ReadMode::kWhole) op.wanted_size = EndOf(buffers[some[i]]);
      if (!write_ids.empty()) op.wanted_write_id = write_ids[some[i]];
    }
    const Opened opened = [&](FetchOp& fetch) {
      auto& op = static_cast<PeerFetch&>(fetch);
      const Pieces into = buffers[some[static_cast<size_t>(&op - ops.data())]];
      if (!Fits(mode, EndOf(into), op.block.size) ||
          (op.wanted_write_id != 0 && op.wanted_write_id != op.block.write_id))
        return false;
      op.into = into;
      op.ranged = BytesIn(into, {0, op.block.size}) < op.block.size;
      return true;
    };
    const Deadline patience =
        net::PatienceFor(where.directions, wire::DeadlineIn(call.budget_ns()));
    wire::Fetched fetched{
        .sizes = std::vector<uint64_t>(ops.size()),
        .silent = net::ForEachPeer<PeerFetch>(
            *workers_, where.directions, PointersTo(ops), [&](const Peer& peer, const auto& own) {
              return transport_->Fetch(peer, own, patience, opened);
            })};
    for (size_t i = 0; i < ops.size(); ++i) {
      if (ops[i].status != Status::kOk) continue;
      statuses[some[i]] = Status::kOk;
      if (!write_ids.empty()) write_ids[some[i]] = ops[i].block.write_id;
      fetched.sizes[i] = ops[i].block.size;
      fetched.bytes += net::BytesRead(ops[i]);
    }
    call.Send(fetched);
  }
  std::erase_if(which, [&](size_t index) { return statuses[index] == Status::kOk; });
}

void Peers::Put(const wire::Rooms& rooms, std::span<WriteOp> ops, wire::Publish& publish,
                Deadline deadline) {
  net::Directions directions = rooms.directions;
  if (!Adopt(directions, ops.size())) return;
  tokens_->Replace(rooms.token);
  const Deadline patience = net::PatienceFor(directions, deadline);
  publish.silent = net::ForEachPeer<WriteOp>(
      *workers_, directions, PointersTo(ops), [&](const Peer& peer, const auto& own) {
        return transport_->Store(peer, own, replicas_ - 1, patience);
      });
  for (uint32_t i = 0; i < ops.size(); ++i) {
    if (IsSettled(&ops[i])) publish.sent.push_back(i);
  }
}

}  // namespace kvtier

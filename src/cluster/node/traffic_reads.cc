// The part of Traffic that finds blocks on peers, and reads them.

#include <algorithm>
#include <utility>

#include "cluster/node/traffic.h"

namespace kvtier::cluster {

Traffic::Traffic(const Context& context, Announcer& announcer, const Gauge& gauge)
    : context_(context), announcer_(announcer), gauge_(gauge), atlas_(context) {}

Peer Traffic::Reach(Peer peer) const {
  peer.rdma = peer.rdma && context_.self.rdma;
  return peer;
}

net::Transport& Traffic::TransportTo(const Peer& peer) {
  if (peer.rdma && context_.rdma) return *context_.rdma;
  return *context_.tcp;
}

std::vector<Atlas::Replicas> Traffic::Locate(std::span<const Digest> digests, bool afresh,
                                             Deadline deadline) {
  if (!afresh || digests.empty() || !announcer_.reachable() || Now() >= deadline)
    return atlas_.Recall(digests);
  const Result<Locations> locations =
      context_.master->Locate(context_.self, digests, MasterPatience(deadline));
  if (locations) return atlas_.Learn(digests, *locations);
  announcer_.Suspect();
  return atlas_.Recall(digests);
}

std::vector<Atlas::Replicas> Traffic::LocateForRead(std::span<const Digest> digests,
                                                    Deadline deadline) {
  std::vector<Atlas::Replicas> known = atlas_.Recall(digests);
  const bool all =
      std::ranges::all_of(known, [](const auto& replicas) { return bool(replicas.front()); });
  return all ? known : Locate(digests, true, deadline);
}

void Traffic::Inquire(std::span<const Digest> digests, std::span<uint8_t> found, bool to_read,
                      Deadline deadline) {
  std::vector<Digest> open;
  for (size_t i = 0; i < digests.size(); ++i) {
    if (found[i] == 0) open.push_back(digests[i]);
  }
  const auto replicas = to_read ? LocateForRead(open, deadline) : Locate(open, true, deadline);
  for (size_t i = 0, next = 0; i < digests.size(); ++i) {
    if (found[i] == 0) found[i] = replicas[next++].front() ? 1 : 0;
  }
}

net::Directions Traffic::DirectionsTo(std::span<const Atlas::Replicas> replicas) const {
  net::Directions directions{.blocks = std::vector(replicas.size(), net::Directions::kNone),
                             .has_spare = !context_.pool.stack().shared().empty()};
  std::vector<const Atlas::Contact*> contacts;
  for (size_t i = 0; i < replicas.size(); ++i) {
    const Atlas::Contact* best = replicas[i].front().get();
    if (best == nullptr) continue;
    const auto index = std::ranges::find(contacts, best) - contacts.begin();
    if (index == std::ssize(contacts)) {
      contacts.push_back(best);
      directions.peers.push_back(Reach(best->peer));
    }
    directions.blocks[i] = static_cast<uint16_t>(index);
    directions.has_spare |= replicas[i][1] != nullptr;
  }
  return contacts.empty() ? net::Directions() : directions;
}

net::Directions Traffic::DirectReads(std::span<const Digest> digests, Deadline deadline) {
  return DirectionsTo(LocateForRead(digests, deadline));
}

void Traffic::Fetch(std::span<PeerFetch* const> ops, Deadline deadline, const Opened& opened) {
  using Contacts = std::vector<std::shared_ptr<Atlas::Contact>>;
  struct Attempts {
    Contacts tried;
    bool declined = false;  // Another replica would be too.
  };
  std::map<const FetchOp*, Attempts> attempts;
  for (const PeerFetch* op : ops) attempts[op];
  const Opened note_and_open = [&](FetchOp& op) {
    const uint64_t wanted = static_cast<PeerFetch&>(op).wanted_write_id;
    const bool reads = opened(op);
    attempts.find(&op)->second.declined = !reads && (wanted == 0 || wanted == op.block.write_id);
    return reads;
  };
  std::vector<PeerFetch*> pending(ops.begin(), ops.end());
  const auto digests_of_pending = [&] {
    std::vector<Digest> digests(pending.size());
    std::ranges::transform(pending, digests.begin(),
                           [](const PeerFetch* op) { return op->id.digest; });
    return digests;
  };
  // First what was last heard, and then the master's word.
  for (bool asked = false, asks = false; !pending.empty() && Now() < deadline;) {
    std::vector<Atlas::Replicas> replicas = Locate(digests_of_pending(), asks, deadline);
    asked |= std::exchange(asks, false);
    for (size_t i = 0; i < pending.size(); ++i) {
      Contacts& tried = attempts[pending[i]].tried;
      Atlas::Replicas untried;
      std::ranges::copy_if(replicas[i], untried.begin(), [&](const auto& contact) {
        return contact && std::ranges::count(tried, contact) == 0;
      });
      if (untried.front()) tried.push_back(untried.front());
      replicas[i] = std::move(untried);
    }
    const net::Directions directions = DirectionsTo(replicas);
    if (directions.empty() && asked) break;
    asks = directions.empty();
    const Deadline patience = net::PatienceFor(directions, deadline);
    NoteSilent(directions,
               net::ForEachPeer<PeerFetch>(
                   *context_.workers, directions, pending, [&](const Peer& peer, const auto& own) {
                     Result<> reached = TransportTo(peer).Fetch(peer, own, patience, note_and_open);
                     corrupt_.Add(std::ranges::count(own, Status::kCorrupt, &PeerFetch::status));
                     return reached;
                   }));
    std::erase_if(pending, [&](const PeerFetch* op) {
      return op->status == Status::kOk || attempts[op].declined;
    });
  }

  std::erase_if(pending, [&](const PeerFetch* op) { return attempts[op].tried.empty(); });
  misses_.Add(pending.size());
  atlas_.Forget(digests_of_pending());
  for (PeerFetch* op : pending) {
    if (op->status != Status::kCorrupt) op->status = Status::kMiss;
  }
  uint64_t bytes = 0;
  for (const PeerFetch* op : ops) bytes += op->status == Status::kOk ? net::BytesRead(*op) : 0;
  NoteReads(std::ranges::count(ops, Status::kOk, &PeerFetch::status), bytes);
}

void Traffic::NoteReads(uint64_t blocks, uint64_t bytes) {
  hits_.Add(blocks);
  read_bytes_.Add(bytes);
}

void Traffic::NoteSilent(const net::Directions& directions, std::span<const uint16_t> peers) {
  for (const uint16_t index : peers) atlas_.NoteSilent(directions.peers[index]);
}

void Traffic::FillStats(ClusterStats& stats) {
  stats.silent_peers = atlas_.SilentIds().size();
  stats.hits = hits_.value();
  stats.misses = misses_.value();
  stats.corrupt = corrupt_.value();
  stats.read_bytes = read_bytes_.value();
  stats.writes = writes_.value();
  stats.written_bytes = written_bytes_.value();
}

}  // namespace kvtier::cluster

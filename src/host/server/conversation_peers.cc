// The part of Conversation that sends the client to other nodes.

#include <algorithm>

#include "host/server/conversation.h"

namespace kvtier {
namespace {

bool AllBelow(const auto& indices, size_t limit) {
  return std::ranges::all_of(indices, [&](size_t index) { return index < limit; });
}

}  // namespace

bool Conversation::Handle(const wire::Locate& request) {
  net::Network* network = reception_.network();
  if (network == nullptr) return false;
  const auto scope = session().CurrentScope();
  wire::Whereabouts where{scope->stamp().generation, network->credentials().tokens->Current()};
  // Without a memory tier, a copy can be kept only of what passes through the owner.
  if (request.mode == ReadMode::kRanges || stack().peers().promote_after == 0 || stack().front()) {
    std::vector<Digest> digests(request.keys.size());
    stack().DigestAll(*scope, request.keys, digests);
    where.directions = network->DirectReads(digests, wire::DeadlineIn(request.patience_ns));
  }
  if (!Reply(where)) return false;
  if (where.directions.empty()) return true;
  wire::Fetched fetched;
  if (!channel_.Receive(fetched, Deadline::max()) || fetched.sizes.size() != request.keys.size() ||
      !AllBelow(fetched.silent, where.directions.peers.size())) {
    return false;
  }
  network->NoteSilent(where.directions, fetched.silent);
  std::vector<Wanted> read = session().WantAll(*scope, request.keys);
  std::vector<Piece> shapes(read.size());
  for (size_t i = 0; i < read.size(); ++i) {
    shapes[i] = {nullptr, fetched.sizes[i], 0};
    read[i].into = {&shapes[i], 1};
    read[i].status = Status::kOk;
  }
  std::erase_if(read, [](const Wanted& block) { return EndOf(block.into) == 0; });
  network->NoteReads(read.size(), fetched.bytes);
  session().tally().CountReads(Statuses(read.size(), Status::kOk), fetched.bytes);
  session().pool().observers().Get(*scope, read, request.mode);
  return true;
}

std::vector<WriteOp*> Conversation::DirectOffer(wire::Rooms& rooms, Deadline deadline) {
  std::vector<WriteOp*> ops = PointersTo(offered_->ops);
  net::Network* network = reception_.network();
  if (network == nullptr) return ops;
  rooms.directions = network->DirectPut(ops, deadline);
  if (rooms.directions.empty()) return ops;
  rooms.token = network->credentials().tokens->Current();
  rooms.first_write_id = ops.front()->block.write_id;
  std::erase_if(ops, [&](const WriteOp* op) {
    return rooms.directions.blocks[static_cast<size_t>(op - offered_->ops.data())] !=
           net::Directions::kNone;
  });
  return ops;
}

bool Conversation::NoteSent(const net::Directions& directions, const wire::Publish& publish) {
  if (!AllBelow(publish.sent, directions.blocks.size()) ||
      !AllBelow(publish.silent, directions.peers.size()))
    return false;
  if (directions.empty()) return true;
  std::vector<WriteOp*> sent;
  uint64_t bytes = 0;
  for (const uint32_t index : publish.sent) {
    if (directions.blocks[index] == net::Directions::kNone) return false;
    sent.emplace_back(&offered_->ops[index])->state = WriteState::kStored;
    bytes += sent.back()->block.size;
  }
  reception_.network()->NoteSilent(directions, publish.silent);
  reception_.network()->NotePut(directions, PointersTo(offered_->ops));
  session().tally().CountWrites(Statuses(sent.size(), Status::kOk), bytes);
  session().pool().observers().Put(*session().CurrentScope(), sent, Status::kOk);
  return true;
}

}  // namespace kvtier

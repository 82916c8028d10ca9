// The part of Conversation that lends room for the client to write in.

#include <algorithm>
#include <numeric>

#include "host/server/conversation.h"

namespace kvtier {

bool Conversation::Handle(const wire::Offer& request) {
  const uint64_t bytes = std::reduce(request.sizes.begin(), request.sizes.end());
  if (reception_.offer_bytes() == 0 || request.tier >= stack().memory_depth() ||
      request.keys.size() > kWindowBlocks ||
      (request.keys.size() > 1 && bytes > reception_.offer_bytes())) {
    return false;
  }
  const Histogram::Timer timer(&session().pool().times().put);
  const Deadline deadline = wire::DeadlineIn(request.budget_ns);
  const auto scope = session().CurrentScope();
  Writer& writer = session().pool().writer();
  Offered& offered = offered_.emplace();
  Tier& tier = *(offered.tier = stack().tiers()[request.tier].get());
  offered.ops = session().NewWrites(*scope, request.keys, request.sizes, request.lineage);
  offered.leases.emplace(tier, PointersTo(offered.ops, &WriteOp::lease));
  // The guest's other calls will soon give theirs back. If not, the owner can do the copying.
  const Deadline patience = Now() + (deadline - Now()) / 2;
  offered.share = pass_.guest->transfers().Await(
      bytes, [&] { return !reception_.stopping() && Now() < patience; });
  wire::Rooms rooms{scope->stamp().generation, std::vector<wire::Room>(offered.ops.size())};
  const std::vector<WriteOp*> staying = DirectOffer(rooms, deadline);
  if (offered.share) writer.Offer(tier, staying, deadline);

  std::vector<WriteOp*> accepted;
  accepted.reserve(offered.ops.size());
  for (size_t i = 0; i < offered.ops.size(); ++i) {
    WriteOp& op = offered.ops[i];
    if (op.state == WriteState::kReserved) rooms.rooms[i].place = wire::PlaceOf(op.lease);
    rooms.rooms[i].refused = op.state != WriteState::kReserved && op.state != WriteState::kExists;
    if (!rooms.rooms[i].refused) accepted.push_back(&op);
  }
  if (!Reply(rooms)) return false;
  const std::optional<wire::Packet> packet = AwaitClient(Deadline::max());
  wire::Publish publish;
  if (!packet || !packet->Parse(publish) || !channel_.Attended() ||
      !NoteSent(rooms.directions, publish))
    return false;

  Status status = publish.written ? Status::kOk : Status::kIoError;
  for (const WriteOp* op : accepted) {
    if (op->state != WriteState::kReserved) continue;
    const std::span<const std::byte> header = tier.HeaderOf(op->lease);
    for (size_t at = 0; at < std::min<size_t>(header.size(), 256); at += 64) Preload(&header[at]);
  }
  for (WriteOp* op : accepted) {
    if (op->state != WriteState::kReserved || !publish.written) continue;
    // The payload is checked against this header by whoever reads it.
    if (!HeaderMatches(tier.HeaderOf(op->lease), op->block)) return false;
    op->state = WriteState::kWritten;
  }
  if (publish.write_ns > 0) tier.CountPortTime(IoKind::kWrite, publish.write_ns);
  if (publish.written && !writer.Publish(tier, accepted, deadline)) {
    status = Status::kRejected;
    writer.CountRejected(&Rejections::busy, accepted.size());
  }
  uint64_t accepted_bytes = 0;
  for (const WriteOp* op : accepted) accepted_bytes += op->block.size;
  if (Remote* remote = stack().remote(); remote != nullptr) remote->Replicate(accepted);
  Statuses statuses(accepted.size(), status);
  session().pool().observers().Put(*scope, accepted, status);
  offered_.reset();
  session().FinishPut(statuses, 0, deadline);
  session().tally().CountWrites(statuses,
                                std::ranges::count(statuses, Status::kOk) > 0 ? accepted_bytes : 0);
  return Reply(wire::Outcomes{{status}});
}

}  // namespace kvtier

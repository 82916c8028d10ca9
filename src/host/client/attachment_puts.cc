// The part of Attachment that writes blocks into room which the owner lends.

#include <algorithm>
#include <utility>

#include "base/histogram.h"
#include "host/client/attachment.h"
#include "host/client/buffered.h"
#include "pool/writer.h"

namespace kvtier {
namespace {

/// Stands for a block that has found no room in memory, until the owner has tried.
constexpr Status kRefused = Status::kMiss;

/// Blocks [first, first + count) of a put.
struct Window {
  Keys keys;
  Buffers buffers;
  Lineage lineage;
  size_t first;
  size_t count;
};

/// Gives an op block `i` of the window.
void Describe(WriteOp& op, const Scope& scope, const Window& window, size_t i, uint64_t write_id) {
  const size_t index = window.first + i;
  op.from = window.buffers[index];
  op.gpu = window.buffers.gpu;
  op.block = {&scope, window.keys[index], EndOf(op.from), write_id};
  if (const auto parent = LineageAt(window.keys, window.lineage, index).parent)
    op.parent = scope.DigestOf(*parent);
}

/// Fills the rooms, and their headers. False if they make no sense, or a GPU failed.
bool Fill(Link& link, TierPort& port, const Window& window, const wire::Rooms& rooms) {
  const std::shared_ptr<const Scope> scope = link.ScopeAt(rooms.generation);
  std::vector<WriteOp> ops;
  ops.reserve(window.count);
  for (size_t i = 0; i < window.count; ++i) {
    const std::optional<wire::Place>& place = rooms.rooms[i].place;
    if (!place) continue;
    WriteOp& op = ops.emplace_back();
    wire::FillIn(op.lease, *place);
    Describe(op, *scope, window, i, op.lease.write_id);
    op.state = WriteState::kReserved;
    if (op.lease.size != op.block.size || !port.Holds(op.lease, op.block)) return false;
  }
  port.Write(PointersTo(ops));
  return std::ranges::all_of(ops,
                             [](const WriteOp& op) { return op.state == WriteState::kWritten; });
}

void SendToPeers(Link& link, const Window& window, const wire::Rooms& rooms, wire::Publish& publish,
                 Deadline deadline) {
  Peers* peers = rooms.directions.empty() || window.buffers.gpu != nullptr ? nullptr : link.peers();
  if (peers == nullptr) return;
  const std::shared_ptr<const Scope> scope = link.ScopeAt(rooms.generation);
  std::vector<WriteOp> ops(window.count);
  for (size_t i = 0; i < ops.size(); ++i) {
    WriteOp& op = ops[i];
    Describe(op, *scope, window, i, rooms.first_write_id + i);
    Writer::Describe(op, op.block, scope->DigestOf(op.block.key), op.parent);
  }
  peers->Put(rooms, ops, publish, deadline);
}

void Offer(Link& link, uint8_t tier, const Window& window, std::span<Status> statuses,
           Deadline deadline) {
  Call call(link, deadline);
  wire::Offer offer{ListOf(window.keys, window.first, window.count),
                    std::vector<uint64_t>(window.count),
                    LineageAt(window.keys, window.lineage, window.first), tier, call.budget_ns()};
  for (size_t i = 0; i < window.count; ++i)
    offer.sizes[i] = EndOf(window.buffers[window.first + i]);
  wire::Rooms rooms;
  wire::Outcomes outcome;
  wire::Publish publish;
  const auto fill = [&] {
    TierPort& port = *link.Port(tier, window.buffers.gpu);
    const TimePoint start = Now();
    publish = {Fill(link, port, window, rooms), Histogram::NanosecondsSince(start)};
    SendToPeers(link, window, rooms, publish, deadline);
    return publish;
  };
  if (call.Ask(offer, rooms) && (rooms.rooms.size() == window.count || call.Fail()) &&
      call.Ask(fill(), outcome) && (outcome.statuses.size() == 1 || call.Fail())) {
    for (size_t i = 0; i < window.count; ++i)
      statuses[i] = rooms.rooms[i].refused ? kRefused : outcome.statuses.front();
    for (const uint32_t sent : publish.sent) statuses[sent] = Status::kOk;
  } else {
    std::ranges::fill(statuses, call.Unanswered(Status::kRejected));
  }
}

}  // namespace

Statuses Attachment::Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) {
  Statuses statuses(keys.size(), kRefused);
  const wire::Welcome& terms = link_->welcome();
  std::optional<uint8_t> tier;
  if (terms.offer_bytes > 0 && link_->Port(0, buffers.gpu) != nullptr) {
    tier = 0;
  } else if (terms.offer_bytes > 0 && Front() != nullptr) {
    tier = terms.front_tier;
  }
  const auto put_refused = [&](size_t first, size_t end) {
    for (size_t last = first; first < end; first = ++last) {
      while (last < end && statuses[last] == kRefused) ++last;
      if (last > first)
        PutBuffered(*link_, keys, buffers, first, last - first, lineage, statuses, deadline);
    }
  };
  size_t done = 0;
  const auto size_of = [&](size_t i) { return EndOf(buffers[i]); };
  ForEachWindow(tier ? keys.size() : 0, terms.offer_bytes, size_of,
                [&](size_t first, size_t count) {
                  if (done < first) return;
                  const std::span<Status> own = std::span(statuses).subspan(first, count);
                  Offer(*link_, *tier, {keys, buffers, lineage, first, count}, own, deadline);
                  // A chain that has filled the memory goes on to the disk, and does so best in one
                  // piece.
                  if (lineage.chain && std::cmp_equal(std::ranges::count(own, kRefused), count))
                    return;
                  put_refused(first, done = first + count);
                });
  put_refused(done, keys.size());
  NotePuts(statuses);
  return statuses;
}

}  // namespace kvtier

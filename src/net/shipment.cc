#include "net/shipment.h"

#include "base/error.h"
#include "kvtier/store.h"

namespace kvtier::net {
namespace {

/// Leaves room in a frame for one more header, of the largest block.
constexpr uint64_t kMaxHeaderBytesPerReply = kMaxFrameBytes / 2;
/// A larger block is sent from the disk as it is read, since promoting it would keep the reader
/// waiting.
constexpr uint64_t kMaxPromotedBytes = 128 * kMiB;
/// Below these, in all and for the average run of memory, a copy is cheaper than lending pages.
constexpr uint64_t kMinLentBytes = 256 * kKiB;
constexpr uint64_t kMinLentRunBytes = 32 * kKiB;

bool IsValid(const Want& want) {
  uint64_t chunks = 0;
  uint32_t reached = 0;
  for (const auto& [first, end] : want.runs) {
    if (first < reached || end <= first) return false;
    chunks += end - first;
    reached = end;
  }
  return chunks <= kMaxPartChunks && want.key.size() <= kMaxKeyBytes &&
         (want.intent != Intent::kMore || (want.size > 0 && want.size <= kMaxBlockBytes &&
                                           want.write_id != 0 && reached <= ChunkCount(want.size)));
}

Finding FindingOf(Status status) {
  switch (status) {
    case Status::kOk:
      return Finding::kFound;
    case Status::kMiss:
    case Status::kSizeMismatch:
      return Finding::kAbsent;
    case Status::kCorrupt:
      return Finding::kDamaged;
    case Status::kTimeout:
      return Finding::kLate;
    default:
      return Finding::kUnreadable;
  }
}

bool InHostMemory(const Tier& tier) { return !tier.persistent() && tier.gpu() == nullptr; }

}  // namespace

Result<> Shipment::Send(Connection& connection, const Query& request, uint64_t held_bytes) {
  if (request.wants.empty() || request.wants.size() > kMaxBatchBlocks ||
      !std::ranges::all_of(request.wants, IsValid)) {
    return FailProtocol();
  }
  const Result<Scope> scope = service_.ScopeOf(request.scope);
  KVTIER_TRY(scope);
  const Deadline deadline = DeadlineOf(request.budget_ns);
  Survey(*scope, request);
  Pin(*scope, deadline);
  uint64_t bytes = 0;
  for (const Lent& pin : pins_.blocks) {
    if (pin.lease && InHostMemory(*pin.tier)) bytes += pin.lease.size;
  }
  share_ = ShareFor(service_.pins, held_bytes, bytes);
  if (share_) pinned_bytes_ = bytes;
  Stage(*scope, deadline);
  Report();
  Result<> sent = Transmit(connection, deadline);
  items_ = {};
  buffer_.reset();
  return sent;
}

/// Chooses how many wants to answer, by the sizes of their blocks. It leaves kMore blocks pinned,
/// since their first parts have counted as the use of them.
void Shipment::Survey(const Scope& scope, const Query& request) {
  Pool& pool = service_.pool;
  items_.resize(request.wants.size());
  pins_.blocks.resize(items_.size());
  for (size_t i = 0; i < items_.size(); ++i) {
    items_[i].want = &request.wants[i];
    items_[i].digest = scope.DigestOf(request.wants[i].key);
  }
  if (scope.stamp().generation < pool.log().Generation(scope.stamp().id)) return;
  for (const auto& tier : pool.stack().tiers()) {
    std::vector<size_t> open;
    std::vector<Digest> digests;
    for (size_t i = 0; i < items_.size(); ++i) {
      if (items_[i].size != 0) continue;
      open.push_back(i);
      digests.push_back(items_[i].digest);
    }
    std::vector<Lease> found(open.size());
    const Leases leases(*tier, PointersTo(found));
    tier->PinQuietly(digests, leases.all());
    for (size_t j = 0; j < open.size(); ++j) {
      Item& item = items_[open[j]];
      const bool more = item.want->intent == Intent::kMore;
      if (!found[j]) continue;
      if (more && (found[j].write_id != item.want->write_id || found[j].size != item.want->size))
        continue;
      item.size = found[j].size;
      item.runs = item.want->RunsIn(item.size, found[j].write_id);
      if (more) pins_.blocks[open[j]] = {tier.get(), std::exchange(found[j], {})};
    }
  }
  uint64_t payload = 0;
  uint64_t headers = 0;
  size_t count = 0;
  for (; count < items_.size() && headers < kMaxHeaderBytesPerReply; ++count) {
    const Item& item = items_[count];
    payload += BytesOfRuns(item.runs, item.size);
    if (payload > kMaxBatchBytes) break;
    if (item.size != 0) headers += HeaderBytes({&scope, item.want->key, item.size});
  }
  for (Lent& pin : std::span(pins_.blocks).subspan(count)) {
    if (pin.lease) pin.tier->Release(std::array{&pin.lease});
  }
  items_.resize(count);
  pins_.blocks.resize(count);
}

void Shipment::Pin(const Scope& scope, Deadline deadline) {
  const uint64_t promotable = std::min(kMaxPromotedBytes, service_.pins.cap());
  std::vector<Wanted> blocks;
  std::vector<Piece> shapes(items_.size());
  for (size_t i = 0; i < items_.size(); ++i) {
    const Item& item = items_[i];
    if (item.size == 0 || item.want->intent == Intent::kMore) continue;
    // The reader promotes a block only if its shape is the whole of it.
    if (item.want->intent == Intent::kWhole && !item.runs.empty() && item.size <= promotable)
      shapes[i].size = item.size;
    blocks.push_back({.key = item.want->key,
                      .digest = item.digest,
                      .into = {&shapes[i], 1},
                      .lent = &pins_.blocks[i]});
  }

  service_.pool.reader().Read(
      scope, blocks, {.mode = ReadMode::kRanges, .deadline = deadline, .own_tiers_only = true});
  for (const Wanted& block : blocks) {
    if (block.status != Status::kOk)
      items_[block.lent - pins_.blocks.data()].finding = FindingOf(block.status);
  }
  for (size_t i = 0; i < items_.size(); ++i) {
    Item& item = items_[i];
    Lent& pin = pins_.blocks[i];
    if (!pin.lease) continue;
    // The key may have been stored anew since the survey.
    if (pin.lease.size == item.size &&
        item.want->RunsIn(item.size, pin.lease.write_id) == item.runs) {
      item.finding = Finding::kFound;
    } else {
      pin.tier->Release(std::array{&pin.lease});
    }
  }
}

/// Copies out, and unpins, all that is not to be sent from where it lies.
void Shipment::Stage(const Scope& scope, Deadline deadline) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < items_.size(); ++i) {
    Item& item = items_[i];
    const Lent& pin = pins_.blocks[i];
    if (!pin.lease) continue;
    item.read.block = {&scope, item.want->key, item.size, pin.lease.write_id};
    // A damaged header is left for Tier::Read() to find, which drops the block.
    item.staged = !share_ || !InHostMemory(*pin.tier) ||
                  (item.want->intent != Intent::kMore &&
                   !HeaderMatches(pin.tier->HeaderOf(pin.lease), item.read.block));
    if (item.staged) {
      bytes += RoundUp(BytesOfRuns(item.runs, item.size), kPageBytes);
    } else {
      pin.tier->Map(pin.lease, item.pieces);
    }
  }
  if (std::ranges::none_of(items_, &Item::staged)) return;
  std::byte* free = buffer_.emplace(service_.staging, bytes, deadline).bytes().data();
  const bool has_room = free != nullptr;
  for (const auto& tier : service_.pool.stack().tiers()) {
    std::array<std::vector<size_t>, 2>
        reads;  // Those that count as this tier's hits, and the rest.
    std::vector<Lease*> leases;
    for (size_t i = 0; i < items_.size(); ++i) {
      Item& item = items_[i];
      Lent& pin = pins_.blocks[i];
      if (!item.staged || pin.tier != tier.get()) continue;
      leases.push_back(&pin.lease);
      item.finding = Finding::kLate;
      if (!has_room) continue;
      for (const Run& run : item.runs) {
        const Range range = BytesOfRun(run, item.size);
        item.pieces.push_back({free, range.size(), range.begin});
        free += RoundUp(range.size(), kPageBytes);
      }
      reads.at(pin.promoted || item.want->intent == Intent::kMore ? 1 : 0).push_back(i);
    }
    Read(*tier, &scope, reads[0], deadline);
    Read(*tier, nullptr, reads[1], deadline);
    tier->Release(leases);
  }
}

void Shipment::Read(Tier& tier, const Scope* scope, std::span<const size_t> indices,
                    Deadline deadline) {
  if (indices.empty()) return;
  std::vector<ReadOp*> ops;
  for (const size_t i : indices) {
    ReadOp& op = *ops.emplace_back(&items_[i].read);
    op.lease = pins_.blocks[i].lease;
    op.block.scope = scope;
    op.into = items_[i].pieces;
    op.ranged = true;
  }
  tier.Read(ops, deadline);
  for (const size_t i : indices) {
    Item& item = items_[i];
    item.finding = FindingOf(item.read.status);
    if (tier.persistent() || item.want->intent == Intent::kMore) continue;
    const auto header = tier.HeaderOf(item.read.lease);
    item.read.header.assign(header.begin(), header.end());
  }
}

void Shipment::Report() {
  std::vector<Digest> missed;
  uint64_t blocks = 0;
  uint64_t bytes = 0;
  for (const Item& item : items_) {
    if (item.finding == Finding::kAbsent && item.want->intent != Intent::kMore)
      missed.push_back(item.digest);
    if (item.finding != Finding::kFound || item.runs.empty()) continue;
    blocks += item.want->intent != Intent::kMore ? 1 : 0;
    bytes += BytesOfRuns(item.runs, item.size);
  }
  service_.served.Add(blocks);
  service_.served_bytes.Add(bytes);
  for (const auto& tier : service_.pool.stack().tiers()) {
    std::vector<Lease*> hits;
    uint64_t read = 0;
    for (size_t i = 0; i < items_.size(); ++i) {
      Lent& pin = pins_.blocks[i];
      if (!pin.lease || pin.tier != tier.get() || pin.promoted || items_[i].runs.empty()) continue;
      if (items_[i].want->intent != Intent::kMore) hits.push_back(&pin.lease);
      read += BytesOfRuns(items_[i].runs, items_[i].size);
    }
    if (read > 0) tier->CountHits(hits, read, 0);
  }
  if (!missed.empty() && service_.hooks.missed) service_.hooks.missed(missed);
}

Result<> Shipment::Transmit(Connection& connection, Deadline deadline) {
  Blocks reply;
  reply.answers.reserve(items_.size());
  std::vector<iovec> slices;
  uint64_t bytes = 0;
  bool in_file = connection.bare();
  const std::byte* file_base = nullptr;
  for (size_t i = 0; i < items_.size(); ++i) {
    const Item& item = items_[i];
    const Lent& pin = pins_.blocks[i];
    Answer& answer = reply.answers.emplace_back(Answer{item.finding});
    if (item.finding != Finding::kFound) continue;
    if (item.want->intent != Intent::kMore) {
      const auto header = item.staged ? std::span(item.read.header) : pin.tier->HeaderOf(pin.lease);
      answer.header = {reinterpret_cast<const char*>(header.data()), header.size()};
    }
    for (const Run& run : item.runs) Append(slices, item.pieces, BytesOfRun(run, item.size));
    bytes += BytesOfRuns(item.runs, item.size);
    in_file = in_file && !item.staged && pin.tier == service_.front_file.tier;
    if (in_file) file_base = item.pieces[0].data - pin.lease.location.extents.all()[0].offset;
  }
  reply.lent = lent_ =
      in_file && bytes >= std::max(kMinLentBytes, slices.size() * kMinLentRunBytes);
  connection.Queue(reply);
  if (!lent_) return connection.Write(slices, deadline);
  for (const iovec& slice : slices) {
    const auto offset = static_cast<uint64_t>(static_cast<std::byte*>(slice.iov_base) - file_base);
    KVTIER_TRY(connection.WriteFile(service_.front_file.descriptor, offset, slice, deadline));
  }
  return {};
}

void Shipment::StandAside() {
  for (Lent& pin : pins_.blocks) {
    if (pin.lease && !pin.lease.lent) pin.tier->Lend(pin.lease);
  }
}

Result<> Recheck(Service& service, const Doubt& doubt) {
  if (doubt.keys.size() > kMaxBatchBlocks) return FailProtocol();
  const Result<Scope> scope = service.ScopeOf(doubt.scope);
  KVTIER_TRY(scope);
  const Deadline deadline = Now() + Seconds(service.pool.timeouts().flush_s);
  for (const std::string_view key : doubt.keys) {
    for (const auto& tier : service.pool.stack().tiers()) {
      ReadOp op;
      const Leases leases(*tier, {&op.lease});
      tier->PinQuietly(std::array{scope->DigestOf(key)}, leases.all());
      op.block = {.size = op.lease.size, .write_id = op.lease.write_id};
      if (op.lease) tier->Read(std::array{&op}, deadline);
    }
  }
  return {};
}

}  // namespace kvtier::net

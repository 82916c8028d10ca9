#include "cluster/master/registry.h"

#include <mutex>

#include "base/bytes.h"
#include "base/error.h"
#include "base/wire.h"
#include "cluster/master/mix.h"
#include "cluster/master/packing.h"

namespace kvtier::cluster {
namespace {

constexpr char kRegistrantKey = 'n';
/// Each lost race is another's progress, so only a broken state uses these up.
constexpr int kMaxSwaps = 256;

using TagList = std::vector<std::pair<std::string, std::string>>;

/// A later release may add fields at the end, which this one ignores.
template <typename Visit>
void VisitFields(Registrant& who, TagList& tags, Visit visit) {
  Peer& peer = who.profile.peer;
  visit(peer.incarnation, peer.address, peer.rdma, tags, who.profile.storage_only, who.stores,
        who.heard_at_ms, who.capacity_bytes, who.used_bytes, who.draining, who.holder,
        who.engine_holders[0], who.engine_holders[1], who.engine_holders[2], who.synced, who.missed,
        who.sequence, who.directory_epoch);
}

std::string EncodeRegistrant(Registrant& who) {
  TagList tags(who.profile.tags.begin(), who.profile.tags.end());
  wire::Encoder encoder;
  VisitFields(who, tags, [&](const auto&... fields) { (encoder.Put(fields), ...); });
  return std::string(Packed(encoder.bytes()));
}

/// A row that cannot be read is one that expired long ago.
Registrant DecodeRegistrant(const State::Row& row) {
  Registrant who;
  TagList tags;
  wire::Decoder decoder(std::as_bytes(std::span(row.value)));
  bool whole = false;
  VisitFields(who, tags, [&](auto&... fields) { whole = (decoder.Take(fields) && ...); });
  who.profile.tags = {tags.begin(), tags.end()};
  if (!whole) who = {};
  who.profile.peer.id = row.key.substr(1);
  return who;
}

tl::unexpected<Error> Contended() {
  return Fail(ErrorCode::kUnavailable, "the master's registry kept changing under a write");
}

}  // namespace

const Roster::Seat* Roster::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &seats_[found->second];
}

const Roster::Numbers& Roster::numbers(Mark mark) const {
  static const Numbers kNoNumbers;
  const auto found = numbers_.find(mark);
  return found == numbers_.end() ? kNoNumbers : found->second;
}

Roster::Number Roster::NumberAt(Mark mark, uint64_t id) const {
  const auto found = numbers(mark).find(id);
  return found == numbers(mark).end() ? Number() : found->second;
}

void Roster::Take(const State::Row& row) {
  if (row.key.starts_with(kRegistrantKey)) return TakeRegistrant(row);
  if (row.key.size() != 1 + sizeof(uint64_t) || row.value.size() != sizeof(uint64_t)) return;
  const auto mark = static_cast<Mark>(row.key[0]);
  const auto id = kvtier::Load<uint64_t>(&row.key[1]);
  Number& number = numbers_[mark][id];
  // Both sums are an exclusive-or over the entries, so the same step takes one out and puts it in.
  const auto toggle = [&] {
    if (number.revision == 0) return;
    if (mark == Mark::kGeneration) generations_hash_ ^= HashOf({{id, number.value}});
    if (mark == Mark::kShardEpoch) directory_epoch_ ^= Mix(number.value + id);
  };
  toggle();
  number = {kvtier::Load<uint64_t>(row.value.data()), row.revision};
  toggle();
}

void Roster::TakeRegistrant(const State::Row& row) {
  Registrant who = DecodeRegistrant(row);
  const auto [entry, is_new] = by_id_.try_emplace(who.profile.peer.id, seats_.size());
  const uint32_t index = entry->second;
  if (is_new) seats_.emplace_back().id_hash = Hash64(who.profile.peer.id);
  Seat& seat = seats_[index];
  const auto reclaim = [&](Holder before, Holder after, std::optional<uint8_t> engine_tier) {
    if (before == after) return;
    claims_.erase(before);
    if (after != 0) claims_[after] = {index, engine_tier};
  };
  reclaim(seat.who.holder, who.holder, std::nullopt);
  for (size_t tier = 0; tier < kTierKinds; ++tier)
    reclaim(seat.who.engine_holders[tier], who.engine_holders[tier], static_cast<uint8_t>(tier));
  nodes_ = nodes_ + who.stores - seat.who.stores;
  if (seat.revision != row.revision) seat.routed_bytes = 0;
  seat.who = std::move(who);
  seat.revision = row.revision;
}

Result<Registry::View> Registry::Read() {
  std::shared_lock lock(mutex_);
  const State::Cursor since = cursor_;
  lock.unlock();
  const Result<State::Changes> changes = state_.Poll(since);
  KVTIER_TRY(changes);
  const State::Cursor& cursor = changes->cursor;
  if (changes->whole || cursor.revision != since.revision) {
    const std::scoped_lock writing(mutex_);
    // Another thread may have brought later news meanwhile.
    if (cursor.epoch == cursor_.epoch ? cursor.revision > cursor_.revision : changes->whole) {
      if (changes->whole) roster_ = {};
      for (const State::Row& row : changes->rows) roster_.Take(row);
      cursor_ = cursor;
    }
  }
  lock.lock();
  const Receipt receipt{.nodes = roster_.nodes_,
                        .generations_hash = roster_.generations_hash_,
                        .last_removal = {cursor.epoch, changes->last_logged}};
  return View{{changes->now_ms, roster_.directory_epoch_, receipt},
              &roster_,
              cursor_.epoch,
              std::move(lock)};
}

Result<> Registry::Update(const std::string& id, const Edit& edit, std::string_view metrics) {
  for (int tries = 0; tries < kMaxSwaps; ++tries) {
    Result<View> view = Read();
    KVTIER_TRY(view);
    State::Row row{.key = kRegistrantKey + id};
    std::optional<Registrant> who;
    if (const Roster::Seat* seat = view->roster->Find(id)) {
      who = seat->who;
      row.revision = seat->revision;
    }
    view->lock.unlock();
    if (!edit(who, *view)) return {};
    if (who) row.value = EncodeRegistrant(*who);
    const Result<bool> swapped = state_.Swap(view->epoch, row, metrics);
    KVTIER_TRY(swapped);
    if (*swapped) return {};
  }
  return Contended();
}

Result<std::map<std::string, std::string>> Registry::Metrics() {
  auto notes = state_.Notes();
  KVTIER_TRY(notes);
  std::map<std::string, std::string> metrics;
  for (auto& [key, note] : *notes) {
    if (key.starts_with(kRegistrantKey)) metrics[key.substr(1)] = std::move(note);
  }
  return metrics;
}

Result<> Registry::Set(Mark mark, uint64_t id, uint64_t value) {
  State::Row row{static_cast<char>(mark) + std::string(PackedOne(id)),
                 std::string(PackedOne(value))};
  for (int tries = 0; tries < kMaxSwaps; ++tries) {
    Result<View> view = Read();
    KVTIER_TRY(view);
    const Roster::Number known = view->roster->NumberAt(mark, id);
    view->lock.unlock();
    const bool stands = mark == Mark::kShardEpoch ? known.value == value : known.value >= value;
    if (known.revision != 0 && stands) return {};
    row.revision = known.revision;
    const Result<bool> swapped = state_.Swap(view->epoch, row, {});
    KVTIER_TRY(swapped);
    if (*swapped) return {};
  }
  return Contended();
}

}  // namespace kvtier::cluster

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "cluster/master/checks.h"
#include "cluster/master/master.h"
#include "cluster/master/packing.h"

// Generations, and the log of removals. An entry is a ScopeStamp and then digests.

namespace kvtier::cluster {
namespace {

constexpr uint64_t kLogPageBytes = 256 * kKiB;

Result<std::vector<Removal>> RemovalsIn(const State::LogPage& page) {
  std::vector<Removal> removals;
  for (const std::string_view entry : page.entries) {
    Removal removal{.place = {page.first.epoch, page.first.number + removals.size()}};
    if (entry.size() < sizeof(ScopeStamp) ||
        !Unpack(entry.substr(sizeof(ScopeStamp)), removal.digests)) {
      return Fail(ErrorCode::kUnavailable, "entry {} of the log of removals is damaged",
                  removal.place.number);
    }
    removal.stamp = kvtier::Load<ScopeStamp>(entry.data());
    removals.push_back(std::move(removal));
  }
  return removals;
}

}  // namespace

Result<Generations> Master::MergeGenerations(const Generations& own, Deadline) {
  Generations merged;
  {
    const Result<Registry::View> view = registry_.Read();
    KVTIER_TRY(view);
    for (const auto& [id, number] : view->roster->numbers(Mark::kGeneration))
      merged.emplace_hint(merged.end(), id, number.value);
  }
  for (const auto& [id, generation] : own) {
    const auto [known, is_new] = merged.try_emplace(id, generation);
    if (!is_new && known->second >= generation) continue;
    known->second = generation;
    KVTIER_TRY(registry_.Set(Mark::kGeneration, id, generation));
  }
  return merged;
}

Result<LogPlace> Master::PostRemoval(ScopeStamp stamp, std::span<const Digest> digests, Deadline) {
  KVTIER_TRY(CheckCount(digests.size()));
  const Result<State::Appended> appended =
      state_->Append(std::string(PackedOne(stamp)).append(Packed(digests)));
  KVTIER_TRY(appended);
  Tally(&MasterStats::removals);
  if (appended->log_bytes > options_.removal_log_bytes)
    KVTIER_TRY(TrimLog(appended->log_bytes - options_.removal_log_bytes));
  return appended->place;
}

Result<> Master::TrimLog(uint64_t excess_bytes) {
  const auto oldest = state_->ReadLog({}, excess_bytes).and_then(RemovalsIn);
  KVTIER_TRY(oldest);
  if (oldest->empty()) return {};
  std::map<uint64_t, uint64_t> last_of_scope;
  for (const Removal& removal : *oldest) last_of_scope[removal.stamp.id] = removal.place.number;
  // Marked before they go, and read in the other order, so that no reader misses both.
  for (const auto& [id, number] : last_of_scope)
    KVTIER_TRY(registry_.Set(Mark::kForgotten, id, number));
  return state_->DropLog(oldest->back().place);
}

Result<Backlog> Master::ListRemovals(LogPlace seen, Deadline) {
  const Result<State::LogPage> page = state_->ReadLog(seen, kLogPageBytes);
  KVTIER_TRY(page);
  Result<std::vector<Removal>> removals = RemovalsIn(*page);
  KVTIER_TRY(removals);
  Backlog backlog{.removals = *std::move(removals)};
  const uint64_t after = seen.epoch == page->first.epoch ? seen.number : 0;
  if (page->first.number - 1 <= after) return backlog;
  const Result<Registry::View> view = registry_.Read();
  KVTIER_TRY(view);
  for (const auto& [id, number] : view->roster->numbers(Mark::kForgotten)) {
    if (number.value > after) backlog.forgotten.push_back(id);
  }
  return backlog;
}

}  // namespace kvtier::cluster

#include "cluster/node/bookmark.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace kvtier::cluster {
namespace {

/// The file on each drive. Its first line is a place, and each other a scope's last in one log.
constexpr const char* kMemo = "cluster-removals";

LogPlace PlaceIn(const Digest& told) { return {told.low, told.high}; }

}  // namespace

Bookmark::Bookmark(RemovalLog& drives, Deadline deadline)
    : drives_(drives), saved_(drives.Recall(kMemo, deadline).value_or("")) {
  std::istringstream memo(saved_);
  memo >> state_.seen.epoch >> state_.seen.number;
  LogPlace place;
  for (uint64_t id = 0, told_in = 0; memo >> id >> place.epoch >> place.number >> told_in;)
    Raise(id, place, told_in);
}

LogPlace Bookmark::seen() const {
  const std::scoped_lock lock(mutex_);
  return state_.seen;
}

bool Bookmark::Behind(LogPlace last) const {
  const LogPlace own = seen();
  return last.number > (last.epoch == own.epoch ? own.number : 0);
}

bool Bookmark::Applied(LogPlace place) const {
  const std::scoped_lock lock(mutex_);
  return applied_.contains(place);
}

bool Bookmark::Missed(const Removal& reminder) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(reminder.digests, [&](const Digest& told) {
    const LogPlace place = PlaceIn(told);
    const auto own = state_.lasts.find({reminder.stamp.id, place.epoch});
    return own == state_.lasts.end() || own->second.number < place.number;
  });
}

std::vector<Removal> Bookmark::RemindersFor(uint64_t epoch) const {
  std::vector<Removal> reminders;
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, last] : state_.lasts) {
    const auto [id, its_epoch] = key;
    if (its_epoch == epoch || last.told_in == epoch) continue;
    if (reminders.empty() || reminders.back().stamp.id != id)
      reminders.push_back({.stamp = {id, kReminder}});
    reminders.back().digests.push_back({its_epoch, last.number});
  }
  return reminders;
}

void Bookmark::NoteRemoval(LogPlace place, uint64_t scope_id) {
  const std::scoped_lock lock(mutex_);
  if (place.epoch == state_.seen.epoch && place.number <= state_.seen.number) return;
  applied_[place] = scope_id;
  Advance(place.number == 1 ? LogPlace{place.epoch, 0} : state_.seen);
}

void Bookmark::NoteReminder(const Removal& reminder) {
  const std::scoped_lock lock(mutex_);
  for (const Digest& told : reminder.digests)
    Raise(reminder.stamp.id, PlaceIn(told), reminder.place.epoch);
}

void Bookmark::NotePage(const Backlog& page, LogPlace reached) {
  for (const Removal& entry : page.removals) {
    if (IsReminder(entry)) NoteReminder(entry);
  }
  const std::scoped_lock lock(mutex_);
  for (const Removal& entry : page.removals) {
    if (!IsReminder(entry)) Raise(entry.stamp.id, entry.place, entry.place.epoch);
  }
  Advance(reached);
}

void Bookmark::Raise(uint64_t scope_id, LogPlace place, uint64_t told_in) {
  Last& last = state_.lasts[{scope_id, place.epoch}];
  if (place.number >= last.number) last = {place.number, told_in};
}

void Bookmark::Advance(LogPlace seen) {
  for (auto next = applied_.end();
       (next = applied_.find({seen.epoch, seen.number + 1})) != applied_.end(); ++seen.number)
    Raise(next->second, next->first, seen.epoch);
  if (std::exchange(state_.seen, seen) == seen) return;
  std::erase_if(applied_, [&](const auto& entry) {
    return entry.first.epoch != seen.epoch || entry.first.number <= seen.number;
  });
}

void Bookmark::Hold() {
  const std::scoped_lock lock(mutex_);
  if (!held_) held_ = state_;
}

void Bookmark::Rewind() {
  const std::scoped_lock lock(mutex_);
  if (!held_) return;
  state_ = *std::move(held_);
  held_.reset();
  applied_.clear();
}

void Bookmark::Save(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (held_) return;
  std::string memo = fmt::format("{} {}\n", state_.seen.epoch, state_.seen.number);
  for (const auto& [key, last] : state_.lasts)
    memo += fmt::format("{} {} {} {}\n", key.first, key.second, last.number, last.told_in);
  lock.unlock();
  // Without it a restart removes the keys once more, which costs only misses.
  if (memo != saved_ && drives_.Remember(kMemo, memo, deadline)) saved_ = std::move(memo);
}

}  // namespace kvtier::cluster

#include "cluster/master/placement.h"

#include <algorithm>
#include <queue>

#include "cluster/master/mix.h"

namespace kvtier::cluster {

/// Draws among fixed weights by a binary search.
class Placer::Lottery {
 public:
  struct Entry {
    uint32_t candidate = 0;
    uint64_t weight = 0;
    double end = 0;  ///< The sum of the weights up to here.
  };

  void Add(uint32_t candidate, uint64_t weight) {
    total_ += static_cast<double>(weight);
    entries_.push_back({candidate, weight, total_});
  }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  /// `draw` is from [0, 1).
  [[nodiscard]] const Entry& At(double draw) const {
    return *std::ranges::upper_bound(entries_.begin(), entries_.end() - 1, draw * total_, {},
                                     &Entry::end);
  }

 private:
  std::vector<Entry> entries_;
  double total_ = 0;
};

Placer::Placer(const PutRequest& request, std::span<Candidate> candidates)
    : request_(request), candidates_(candidates), draws_(Mix(request.digests.front(), 1)) {
  for (const uint64_t size : request.sizes) {
    total_bytes_ += size;
    largest_bytes_ = std::max(largest_bytes_, size);
  }
  for (uint32_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i].capacity_bytes >= largest_bytes_) able_.push_back(i);
  }
}

template <typename Test>
Placer::Group Placer::Where(const Group& group, Test test) const {
  Group passed;
  for (const uint32_t i : group) {
    if (candidates_[i].capacity_bytes >= largest_bytes_ && test(candidates_[i]))
      passed.push_back(i);
  }
  return passed;
}

double Placer::Draw() { return static_cast<double>(Mix(++draws_) >> 11) * 0x1p-53; }

template <typename Weight>
Placer::Choice Placer::Weighted(const Group& group, Weight weight) {
  double rest = 0;
  for (const uint32_t i : group) rest += static_cast<double>(weight(candidates_[i]));
  rest *= Draw();
  Choice choice;
  for (const uint32_t i : group) {
    const uint64_t share = weight(candidates_[i]);
    if (share == 0) continue;
    choice = i;
    rest -= static_cast<double>(share);
    if (rest < 0) break;
  }
  return choice;
}

Placer::Choice Placer::WithRoom(const Group& group, uint64_t bytes) {
  if (request_.placement == PutPlacement::kRandom) {
    return Weighted(group, [&](const Candidate& node) {
      return node.room_bytes >= bytes ? node.room_bytes : 0;
    });
  }
  Choice best;
  uint64_t most = 0;
  for (const uint32_t i : group) {
    if (candidates_[i].room_bytes <= most) continue;
    most = candidates_[i].room_bytes;
    best = i;
  }
  return most >= bytes ? best : std::nullopt;
}

Placer::Choice Placer::Pick(const Group& group, uint64_t bytes) {
  Choice choice = WithRoom(group, bytes);
  if (!choice && bytes > largest_bytes_) choice = WithRoom(group, largest_bytes_);
  return choice ? choice
                : Weighted(group, [](const Candidate& node) { return node.capacity_bytes; });
}

Placer::Choice Placer::Nearest(const Group& group) const {
  if (group.empty()) return std::nullopt;
  return std::ranges::max(group, {}, [&](uint32_t i) {
    return std::pair(candidates_[i].is_requester, candidates_[i].room_bytes);
  });
}

void Placer::Give(Choice choice, uint64_t bytes) {
  if (!choice) return;
  Candidate& node = candidates_[*choice];
  node.room_bytes -= std::min(node.room_bytes, bytes);
  node.given_bytes += bytes;
}

/// Chooses as Pick() does among all that are able, for one block after another, without looking at
/// every node for each.
class Placer::Spreader {
 public:
  explicit Spreader(Placer& placer)
      : placer_(placer),
        smallest_bytes_(std::max<uint64_t>(std::ranges::min(placer.request_.sizes), 1)) {
    for (const uint32_t i : placer.able_) by_capacity_.Add(i, placer.candidates_[i].capacity_bytes);
    Survey();
  }

  /// The caller gives the block to the choice before it asks again.
  Choice Next(uint64_t bytes) {
    const Choice choice = is_random() ? ByRoom(bytes) : Roomiest(bytes);
    if (choice || by_capacity_.empty()) return choice;
    return by_capacity_.At(placer_.Draw()).candidate;
  }

 private:
  using Rank = std::pair<uint64_t, uint32_t>;  ///< Room, and the complement of an index.

  [[nodiscard]] bool is_random() const {
    return placer_.request_.placement == PutPlacement::kRandom;
  }
  [[nodiscard]] uint64_t RoomOf(uint32_t i) const { return placer_.candidates_[i].room_bytes; }

  void Survey() {
    by_room_ = {};
    for (const uint32_t i : placer_.able_) {
      if (RoomOf(i) < smallest_bytes_) continue;
      is_random() ? by_room_.Add(i, RoomOf(i)) : void(ranks_.emplace(RoomOf(i), ~i));
    }
  }

  // Room only shrinks, so a rank is put right when it comes to the top.
  Choice Roomiest(uint64_t bytes) {
    while (!ranks_.empty() && ranks_.top().first >= bytes) {
      const uint32_t i = ~ranks_.top().second;
      if (ranks_.top().first == RoomOf(i)) return i;
      ranks_.pop();
      ranks_.emplace(RoomOf(i), ~i);
    }
    return std::nullopt;
  }

  // A draw is kept in proportion to the room that is left of what was surveyed.
  Choice ByRoom(uint64_t bytes) {
    if (by_room_.empty()) return std::nullopt;
    for (int tries = 0; tries < 8; ++tries) {
      const Lottery::Entry& entry = by_room_.At(placer_.Draw());
      const uint64_t room = RoomOf(entry.candidate);
      if (room >= bytes &&
          placer_.Draw() * static_cast<double>(entry.weight) < static_cast<double>(room))
        return entry.candidate;
    }
    Survey();
    return placer_.WithRoom(placer_.able_, bytes);
  }

  Placer& placer_;
  const uint64_t smallest_bytes_;
  Lottery by_capacity_;
  Lottery by_room_;
  std::priority_queue<Rank> ranks_;
};

Placer::Plan Placer::Route(const Group& parent_holders, std::span<const Group> holders) {
  if (request_.affinity == PutAffinity::kLocal) return RouteLocal(parent_holders);
  uint64_t new_bytes = 0;
  for (size_t i = 0; i < holders.size(); ++i)
    new_bytes += holders[i].empty() ? request_.sizes[i] : 0;
  Plan plan;
  Choice home;
  std::optional<Spreader> spreader;
  if (request_.affinity == PutAffinity::kNone) spreader.emplace(*this);
  for (size_t i = 0; i < holders.size(); ++i) {
    if (!holders[i].empty()) {
      plan.blocks.push_back(Nearest(holders[i]));
      continue;
    }
    if (spreader) {
      home = spreader->Next(request_.sizes[i]);
    } else if (!home) {
      const Group& before = i == 0 ? parent_holders : holders[i - 1];
      home = Nearest(Where(before, [](const Candidate&) { return true; }));
      if (!home) home = Pick(able_, new_bytes);
    }
    Give(home, request_.sizes[i]);
    plan.blocks.push_back(home);
  }
  return plan;
}

// The requester asks only when it is full, whatever it last reported.
Placer::Plan Placer::RouteLocal(const Group& parent_holders) {
  const auto is_roomy = [&](const Candidate& node) {
    return !node.is_requester && node.room_bytes >= largest_bytes_;
  };
  const auto only_stores = [](const Candidate& node) {
    return !node.is_requester && node.storage_only;
  };
  const auto capacity_of = [&](const Group& group) {
    double sum = 0;
    for (const uint32_t i : group) sum += static_cast<double>(candidates_[i].capacity_bytes);
    return sum;
  };
  const Group roomy = Where(able_, is_roomy);
  const Group stores = Where(able_, only_stores);
  const bool may_stay = able_.empty() || !Where(able_, [](const Candidate& node) {
                                            return node.is_requester;
                                          }).empty();

  Choice home;
  if (!roomy.empty()) {
    home = Nearest(Where(parent_holders, is_roomy));
    if (!home) home = Pick(roomy, total_bytes_);
  } else if (!may_stay) {
    home = Nearest(Where(parent_holders, [](const Candidate&) { return true; }));
    if (!home) home = Pick(able_, total_bytes_);
  } else if (request_.parent) {
    home = Nearest(Where(parent_holders, only_stores));
  } else if (Draw() * capacity_of(able_) < capacity_of(stores)) {
    home = Pick(stores, total_bytes_);
  }
  Give(home, total_bytes_);
  return {std::vector(request_.digests.size(), home), may_stay && roomy.empty() && stores.empty()};
}

Placer::Group Placer::Copies(const Group& parent_holders, const Group& first_holders,
                             uint32_t count) {
  Group chosen;
  std::vector<bool> passed_over(candidates_.size());
  for (const uint32_t i : first_holders) passed_over[i] = true;
  for (const Group* group : {&parent_holders, &std::as_const(able_)}) {
    while (chosen.size() < count) {
      const auto is_open = [&](const Candidate& node) {
        return !node.is_requester && !passed_over[&node - candidates_.data()];
      };
      const Choice choice = Pick(Where(*group, is_open), total_bytes_);
      if (!choice) break;
      Give(choice, total_bytes_);
      passed_over[*choice] = true;
      chosen.push_back(*choice);
    }
  }
  return chosen;
}

}  // namespace kvtier::cluster

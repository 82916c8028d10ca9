#include "cluster/master/placement.h"

#include <algorithm>

#include "cluster/master/mix.h"

namespace kvtier::cluster {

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

Placer::Plan Placer::Route(const Group& parent_holders, std::span<const Group> holders) {
  if (request_.affinity == PutAffinity::kLocal) return RouteLocal(parent_holders);
  uint64_t new_bytes = 0;
  for (size_t i = 0; i < holders.size(); ++i)
    new_bytes += holders[i].empty() ? request_.sizes[i] : 0;
  Plan plan;
  Choice home;
  for (size_t i = 0; i < holders.size(); ++i) {
    if (!holders[i].empty()) {
      plan.blocks.push_back(Nearest(holders[i]));
      continue;
    }
    if (request_.affinity == PutAffinity::kNone) {
      home = Pick(able_, request_.sizes[i]);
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

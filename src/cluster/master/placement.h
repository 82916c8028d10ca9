#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cluster/coordinator.h"

namespace kvtier::cluster {

/// A node that may be given blocks.
struct Candidate {
  /// A node that evicts for itself is never exactly full, and that slack is not room.
  static uint64_t RoomIn(uint64_t capacity_bytes, uint64_t taken_bytes) {
    const uint64_t usable = capacity_bytes - capacity_bytes / 32;
    return usable > taken_bytes ? usable - taken_bytes : 0;
  }

  uint64_t capacity_bytes = 0;
  uint64_t room_bytes = 0;
  bool storage_only = false;
  bool is_requester = false;
  uint64_t given_bytes = 0;  ///< By this call.
};

/// Decides where the blocks of one call go. Pure logic: its draws follow from the first digest.
class Placer {
 public:
  /// An index in the candidates. Nothing means that the block stays with the requester.
  using Choice = std::optional<uint32_t>;
  /// Indices in the candidates.
  using Group = std::vector<uint32_t>;
  struct Plan {
    std::vector<Choice> blocks;
    bool settled = false;
  };

  /// The request has at least one block.
  Placer(const PutRequest& request, std::span<Candidate> candidates);

  /// `holders` has, for each block, the candidates that hold it. kLocal does not use it.
  Plan Route(const Group& parent_holders, std::span<const Group> holders);
  Group Copies(const Group& parent_holders, const Group& first_holders, uint32_t count);

 private:
  class Lottery;
  class Spreader;

  Plan RouteLocal(const Group& parent_holders);
  template <typename Test>
  Group Where(const Group& group, Test test) const;
  /// From [0, 1).
  double Draw();
  template <typename Weight>
  Choice Weighted(const Group& group, Weight weight);
  /// By the request's placement, among those with room for `bytes`.
  Choice WithRoom(const Group& group, uint64_t bytes);
  /// One with room for all of `bytes`, or else for some, or else any, by its capacity.
  Choice Pick(const Group& group, uint64_t bytes);
  /// The requester, or else the one with the most room.
  [[nodiscard]] Choice Nearest(const Group& group) const;
  void Give(Choice choice, uint64_t bytes);

  const PutRequest& request_;
  const std::span<Candidate> candidates_;
  uint64_t total_bytes_ = 0;
  uint64_t largest_bytes_ = 1;
  Group able_;  ///< Those that can hold the largest block.
  uint64_t draws_;
};

}  // namespace kvtier::cluster

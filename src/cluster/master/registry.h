#pragma once

#include <array>
#include <functional>
#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "cluster/master/options.h"
#include "cluster/master/state.h"

namespace kvtier::cluster {

/// GPU, memory and disk: the positions of the bits of TierBit.
inline constexpr size_t kTierKinds = 3;

/// A node, or an engine or a router that has registered an id.
struct Registrant {
  [[nodiscard]] bool Is(const Peer& peer) const {
    return profile.peer.incarnation == peer.incarnation;
  }
  [[nodiscard]] std::chrono::milliseconds SilentFor(uint64_t now_ms) const {
    return std::chrono::milliseconds(now_ms > heard_at_ms ? now_ms - heard_at_ms : 0);
  }
  [[nodiscard]] bool Silent(uint64_t now_ms, const MasterOptions& options) const {
    return SilentFor(now_ms) >= (stores ? options.silence : options.engine_expiry);
  }
  [[nodiscard]] bool Expired(uint64_t now_ms, const MasterOptions& options) const {
    return SilentFor(now_ms) >= (stores ? options.expiry : options.engine_expiry);
  }

  Profile profile;
  bool stores = false;  ///< It is a node.
  uint64_t heard_at_ms = 0;
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  bool draining = false;

  Holder holder = 0;  ///< Of the blocks in its store. Each resync has another.
  std::array<Holder, kTierKinds> engine_holders{};
  bool synced = false;
  bool missed = false;           ///< A shard that was down lacks some of its changes.
  uint64_t sequence = 0;         ///< Of a node's last report, or an engine's session.
  uint64_t directory_epoch = 0;  ///< When its resync, or its session, began.
};

/// The numbers that the table keeps beside the registrants, by the first byte of their keys.
enum class Mark : char {
  kGeneration = 'g',  ///< By scope id.
  kForgotten = 'f',   ///< By scope id: the last of its removals that the log has dropped.
  kShardEpoch = 's',
};

/// The state's table, decoded and indexed.
class Roster {
 public:
  struct Seat {
    Registrant who;
    uint64_t revision = 0;
    uint64_t id_hash = 0;
    /// What this master has sent its way since it last reported. The router's lock guards it.
    mutable uint64_t routed_bytes = 0;
  };
  struct Claim {
    uint32_t seat = 0;
    std::optional<uint8_t> engine_tier;  ///< Unset for a block in the store.
  };
  struct Number {
    uint64_t value = 0;
    uint64_t revision = 0;
  };
  using Numbers = std::map<uint64_t, Number>;

  [[nodiscard]] const std::vector<Seat>& seats() const { return seats_; }
  [[nodiscard]] const Seat* Find(const std::string& id) const;
  /// Null if the holder is dead.
  [[nodiscard]] const Claim* ClaimOf(Holder holder) const {
    const auto found = claims_.find(holder);
    return found == claims_.end() ? nullptr : &found->second;
  }
  [[nodiscard]] const Numbers& numbers(Mark mark) const;
  [[nodiscard]] Number NumberAt(Mark mark, uint64_t id) const;

 private:
  friend class Registry;

  void Take(const State::Row& row);
  void TakeRegistrant(const State::Row& row);

  std::vector<Seat> seats_;
  std::unordered_map<std::string, uint32_t> by_id_;
  std::unordered_map<Holder, Claim> claims_;
  std::map<Mark, Numbers> numbers_;
  uint64_t nodes_ = 0;
  uint64_t generations_hash_ = 0;
  uint64_t directory_epoch_ = 0;
};

/// Mirrors the state's table, and edits it by compare-and-swap, so that any number of masters can
/// share it. Thread-safe.
class Registry {
 public:
  struct Moment {
    uint64_t now_ms = 0;
    /// Changes when any shard of the directory may have lost something.
    uint64_t directory_epoch = 0;
    Receipt receipt;
  };
  /// Holds up the mirror while it lives, so nothing that can wait is done with one in hand.
  struct View : Moment {
    const Roster* roster = nullptr;
    uint64_t epoch = 0;
    std::shared_lock<std::shared_mutex> lock;
  };
  /// Changes, makes or resets the registrant, and returns whether to save that. It runs again if
  /// someone else wrote first.
  using Edit = std::function<bool(std::optional<Registrant>&, const Moment&)>;

  explicit Registry(State& state) : state_(state) {}

  /// Shows every write that ended before the call.
  Result<View> Read();
  Result<> Update(const std::string& id, const Edit& edit, std::string_view metrics = {});
  /// Each node's last, by id.
  Result<std::map<std::string, std::string>> Metrics();
  /// An epoch is replaced. Any other number is only raised.
  Result<> Set(Mark mark, uint64_t id, uint64_t value);

 private:
  State& state_;
  std::shared_mutex mutex_;
  State::Cursor cursor_;
  Roster roster_;
};

}  // namespace kvtier::cluster

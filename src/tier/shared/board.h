#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tier/shared/gateway.h"
#include "tier/shared/names.h"

namespace kvtier {

/// One object of the log.
struct Notice {
  enum class Kind : uint8_t {
    kClear,   ///< `number` is the scope's generation.
    kRemove,  ///< It lists keys. `number` is above that of every notice that its writer saw.
    kLost,    ///< The scope's removals up to `number` are no longer listed.
  };

  [[nodiscard]] std::string Name() const;
  static std::optional<Notice> Named(std::string_view name);

  Kind kind = Kind::kClear;
  uint64_t scope_id = 0;
  uint64_t number = 0;
  uint64_t nonce = 0;

  auto operator<=>(const Notice&) const = default;
};

/// The part of a shared tier where hosts say that they are there, and what they have removed. It
/// works while the tier is out of use. docs/format.md has its layout. Thread-safe.
class Board {
 public:
  /// `poll` is how often this host reads it.
  Board(Gateway& gateway, std::chrono::nanoseconds poll);

  /// Connects, and writes, reads back and deletes an object. Then it signs in.
  Result<> Probe(Deadline deadline);
  /// Says that this host is reading the log. It lapses unless repeated every kSignInPeriod.
  Result<> SignIn(Deadline deadline);
  void SignOut(Deadline deadline);
  static constexpr auto kSignInPeriod = std::chrono::seconds(60);
  /// The longest polling period among the other hosts that are signed in, if there are any.
  Result<std::optional<std::chrono::nanoseconds>> OthersPoll(Deadline deadline);

  Result<std::vector<Notice>> List(Deadline deadline);
  /// The digests of each removal, without their salt; or nothing if it is gone or damaged.
  using Removed = std::optional<std::vector<Digest>>;
  Result<std::vector<Removed>> Read(std::span<const Notice> removals, Deadline deadline);

  Result<> Post(const Notice& notice, std::span<const Digest> removed, Deadline deadline);
  /// Deletes the notices that later ones make needless, and sums up the oldest removals.
  Result<> Compact(std::vector<Notice> listed, Deadline deadline);

  static constexpr size_t kMaxKeysPerNotice = 65536;

 private:
  Result<> DeleteAll(std::vector<std::string> names, Deadline deadline);

  Gateway& gateway_;
  const std::string host_;
};

}  // namespace kvtier

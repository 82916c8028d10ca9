#include "tier/shared/board.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "block/record.h"

namespace kvtier {
namespace {

constexpr std::array<std::string_view, 3> kPrefixes = {"log/clear-", "log/remove-", "log/lost-"};
constexpr std::string_view kHostPrefix = "hosts/";
/// Every host lists the log every second, so it must stay short.
constexpr size_t kMaxRemovals = 256;
constexpr auto kLapse = 3 * Board::kSignInPeriod;
constexpr auto kLongestPoll = std::chrono::seconds(60);

using Listing = std::vector<std::pair<std::string, ObjectInfo>>;

Result<Listing> ListFolder(Gateway& gateway, const char* folder, Deadline deadline) {
  return gateway.Ask<Listing>(Lane::kControl, deadline, [=](ObjectStore& store) {
    Listing listing;
    const auto visit = [&](std::string_view name, const ObjectInfo& object) {
      listing.emplace_back(name, object);
      return true;
    };
    return store.List(folder, visit, deadline).map([&] { return std::move(listing); });
  });
}

Result<> Put(Gateway& gateway, std::string name, std::vector<std::byte> bytes, Deadline deadline) {
  return gateway.Tell(
      Lane::kControl, deadline,
      [=, name = std::move(name), bytes = std::move(bytes)](ObjectStore& store) {
        return store.Write(name, bytes, IfPresent::kReplace, deadline).map([](bool) {});
      });
}

}  // namespace

std::string Notice::Name() const {
  return JoinName(kPrefixes.at(static_cast<size_t>(kind)), std::array{scope_id, number, nonce});
}

std::optional<Notice> Notice::Named(std::string_view name) {
  for (size_t kind = 0; kind < kPrefixes.size(); ++kind) {
    if (std::array<uint64_t, 3> parts{}; SplitName(name, kPrefixes[kind], parts))
      return Notice{static_cast<Kind>(kind), parts[0], parts[1], parts[2]};
  }
  return std::nullopt;
}

Board::Board(Gateway& gateway, std::chrono::nanoseconds poll)
    : gateway_(gateway),
      host_(JoinName(kHostPrefix, std::array{RandomId(), static_cast<uint64_t>(poll.count())})) {}

Result<> Board::Probe(Deadline deadline) {
  // It looks like a host that never polls, so that one which a crash leaves behind lapses too.
  const std::string name = JoinName(kHostPrefix, std::array<uint64_t, 2>{RandomId(), 0});
  const auto probe = [=](ObjectStore& store) -> Result<> {
    KVTIER_TRY(store.Connect(deadline));
    KVTIER_TRY(store.Write(name, std::as_bytes(std::span(name)), IfPresent::kKeep, deadline));
    std::string back(name.size(), '\0');
    const Result<Found> read =
        store.Read(name, 0, std::as_writable_bytes(std::span(back)), deadline);
    KVTIER_TRY(store.Delete(name, deadline));
    KVTIER_TRY(read);
    if (back != name) return Fail(ErrorCode::kIo, "a test object did not read back as written");
    return {};
  };
  KVTIER_TRY(gateway_.Tell(Lane::kControl, deadline, probe));
  return SignIn(deadline);
}

Result<> Board::SignIn(Deadline deadline) { return Put(gateway_, host_, {}, deadline); }

void Board::SignOut(Deadline deadline) { (void)DeleteAll({host_}, deadline); }

Result<std::optional<std::chrono::nanoseconds>> Board::OthersPoll(Deadline deadline) {
  const Result<Listing> hosts = ListFolder(gateway_, "hosts", deadline);
  KVTIER_TRY(hosts);
  // This host's own entry is recent, and tells the time by the server's clock.
  const auto own = std::ranges::find(*hosts, host_, &Listing::value_type::first);
  const uint64_t now_ns = own == hosts->end() ? 0 : own->second.modified_ns;
  std::optional<std::chrono::nanoseconds> longest;
  std::vector<std::string> lapsed;
  for (const auto& [name, object] : *hosts) {
    std::array<uint64_t, 2> parts{};
    if (name == host_ || !SplitName(name, kHostPrefix, parts)) continue;
    if (object.modified_ns + std::chrono::nanoseconds(kLapse).count() < now_ns) {
      lapsed.push_back(name);
    } else if (parts[1] > 0) {
      const std::chrono::nanoseconds poll(
          std::min<uint64_t>(parts[1], std::chrono::nanoseconds(kLongestPoll).count()));
      longest = std::max(longest.value_or(poll), poll);
    }
  }
  (void)DeleteAll(std::move(lapsed), deadline);
  return longest;
}

Result<std::vector<Notice>> Board::List(Deadline deadline) {
  return ListFolder(gateway_, "log", deadline).map([](const Listing& listing) {
    std::vector<Notice> notices;
    for (const auto& [name, object] : listing) {
      if (const std::optional<Notice> notice = Notice::Named(name)) notices.push_back(*notice);
    }
    return notices;
  });
}

Result<std::vector<Board::Removed>> Board::Read(std::span<const Notice> removals,
                                                Deadline deadline) {
  std::vector<Removed> all(removals.size());
  const auto step = [&all, removals](size_t i, Errand& errand) -> Result<> {
    std::string name;
    if (!errand.WithCaller([&] { name = removals[i].Name(); })) return {};
    const Staging::Buffer buffer(
        errand.staging(), kMaxKeysPerNotice * sizeof(Digest) + sizeof(uint64_t), errand.deadline());
    if (!buffer) return Fail(ErrorCode::kTimeout, "other reads held all the staging memory");
    const Result<Found> read = errand.store().Read(name, 0, buffer.bytes(), errand.deadline());
    KVTIER_TRY(read);
    if (!*read || (*read)->size > buffer.bytes().size() ||
        !HasValidCrc(buffer.bytes().first((*read)->size))) {
      return {};
    }
    std::vector<Digest> digests((*read)->size / sizeof(Digest));
    std::ranges::copy(buffer.bytes().first(digests.size() * sizeof(Digest)),
                      std::as_writable_bytes(std::span(digests)).begin());
    errand.WithCaller([&] { all[i] = std::move(digests); });
    return {};
  };
  KVTIER_TRY(gateway_.Run(Lane::kControl, removals.size(), deadline, step));
  return all;
}

Result<> Board::Post(const Notice& notice, std::span<const Digest> removed, Deadline deadline) {
  std::vector<std::byte> bytes(std::as_bytes(removed).begin(), std::as_bytes(removed).end());
  if (!bytes.empty()) {
    bytes.resize(bytes.size() + sizeof(uint64_t));
    SealWithCrc(bytes);
  }
  KVTIER_TRY(Put(gateway_, notice.Name(), std::move(bytes), deadline));
  return gateway_.Tell(Lane::kControl, deadline,
                       [deadline](ObjectStore& store) { return store.Sync(deadline); });
}

Result<> Board::Compact(std::vector<Notice> listed, Deadline deadline) {
  using Kind = Notice::Kind;
  std::ranges::sort(listed, std::greater(), &Notice::number);
  const bool too_many =
      std::cmp_greater(std::ranges::count(listed, Kind::kRemove, &Notice::kind), kMaxRemovals);
  std::map<std::pair<Kind, uint64_t>, uint64_t> newest;
  std::vector<std::string> needless;
  size_t removals = 0;
  for (const Notice& notice : listed) {
    const bool removal = notice.kind == Kind::kRemove;
    if (removal && (!too_many || ++removals <= kMaxRemovals / 2)) continue;
    const Kind kind = removal ? Kind::kLost : notice.kind;
    const auto [kept, first] = newest.try_emplace({kind, notice.scope_id}, notice.number);
    if (first && removal) KVTIER_TRY(Post({kind, notice.scope_id, notice.number}, {}, deadline));
    if (removal || notice.number < kept->second) needless.push_back(notice.Name());
  }
  return DeleteAll(std::move(needless), deadline);
}

Result<> Board::DeleteAll(std::vector<std::string> names, Deadline deadline) {
  const size_t count = names.size();
  return gateway_.Run(Lane::kControl, count, deadline,
                      [names = std::move(names)](size_t i, Errand& errand) {
                        return errand.store().Delete(names[i], errand.deadline());
                      });
}

}  // namespace kvtier

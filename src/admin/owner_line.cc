#include "admin/owner_line.h"

#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"
#include "base/unix_socket.h"
#include "host/election.h"
#include "host/protocol/channel.h"

namespace kvtier::admin {
namespace {

/// An owner that has just been elected answers only once its tiers are open.
constexpr auto kOpeningPatience = std::chrono::seconds(5);

Result<OwnerAnswer> Converse(Descriptor socket, const std::filesystem::path& place,
                             const wire::Command& command, Deadline deadline) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
    return FailErrno("identify", place.native());
  if (peer.uid != geteuid()) {
    return Fail(ErrorCode::kConfig, "the pool at {} belongs to user {}; run this as that user",
                place.native(), peer.uid);
  }
  OwnerAnswer answer;
  // A process in another container has no id here.
  answer.owner = peer.pid > 0 ? fmt::format("process {} at {}", peer.pid, place.native())
                              : fmt::format("a process of another container at {}", place.native());
  wire::Channel channel(std::move(socket), false);
  if (channel.Send(wire::Versions(), deadline)) channel.Send(command, deadline);
  const std::optional<wire::Packet> packet = channel.Receive(deadline);
  if (wire::Refusal refusal; packet && packet->Parse(refusal))
    return Fail(refusal.error.code, "{}: {}", answer.owner, refusal.error.message);
  bool whole = packet && (packet->Parse(answer.report) || packet->Parse(answer.stats));
  while (whole && answer.namespaces.size() < answer.report.namespaces)
    whole = channel.Receive(answer.namespaces.emplace_back(), deadline);
  if (whole) return answer;
  if (channel.fault() == wire::Channel::Fault::kTimeout)
    return Fail(ErrorCode::kTimeout, "the pool's owner, {}, does not answer", answer.owner);
  return Fail(ErrorCode::kIo, "the pool's owner, {}, hung up; try again", answer.owner);
}

}  // namespace

Result<Config> LoadChosenConfig(const Options& options) {
  return options.config_file.empty() ? LoadConfig() : LoadConfig(options.config_file);
}

Result<std::optional<OwnerAnswer>> AskOwner(const Config& config, wire::Command command) {
  const bool glance =
      command.verb == wire::Command::Verb::kDescribe || command.verb == wire::Command::Verb::kStats;
  const auto budget =
      Seconds(glance ? 0 : config.timeouts.flush_s) * (1 + command.scope_ids.size() / 64);
  if (command.budget_ns == 0) command.budget_ns = static_cast<uint64_t>(budget.count());
  for (const std::filesystem::path& place : ExistingMeetingPlaces(config)) {
    auto socket = Connect(place);
    if (!socket && access(place.c_str(), W_OK) != 0 && errno == EACCES)
      return Fail(ErrorCode::kConfig, "{}; run this as the owner's user", socket.error().message);
    if (!socket) continue;  // Its owner died.
    auto answer = Converse(*std::move(socket), place, command,
                           wire::DeadlineIn(command.budget_ns) + kOpeningPatience);
    KVTIER_TRY(answer);
    return *std::move(answer);
  }
  return std::nullopt;
}

}  // namespace kvtier::admin

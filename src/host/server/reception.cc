#include "host/server/reception.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/token.h"
#include "host/agreement.h"
#include "host/server/commands.h"

namespace kvtier {
namespace {

/// Each costs the owner some memory for as long as it runs.
constexpr size_t kMaxNamespacesPerTenant = 4096;
constexpr size_t kMaxClientsListed = 256;

}  // namespace

Reception::Reception(const Config& config, std::shared_ptr<Pool> pool)
    : pool_(std::move(pool)),
      network_(dynamic_cast<net::Network*>(pool_->stack().remote())),
      epoch_(RandomId()),
      timing_(config.telemetry.timing) {
  const Stack& stack = pool_->stack();
  Describe(config, welcome_);
  welcome_.memory_bytes = pool_->memory_bytes();
  if (pool_->writer().lends_room() && stack.memory_depth() > 0) {
    welcome_.offer_bytes = std::clamp<uint64_t>(
        Guest::TransferCap(*pool_), 1, std::max<uint64_t>(pool_->writer().window_bytes(), 1));
  }
  welcome_.writes_behind =
      !welcome_.strict &&
      (std::ranges::any_of(stack.levels(), &Level::persistent) || !pool_->DiskProblem().empty());
  welcome_.tiers = static_cast<uint8_t>(stack.tiers().size());
  if (stack.front()) welcome_.front_tier = stack.gpu_tier() != nullptr ? 1 : 0;
  if (network_ == nullptr) return;
  welcome_.writes_behind = true;  // Closing a store flushes, so that other nodes see its puts.
  const net::Credentials& credentials = network_->credentials();
  welcome_.peers = {credentials.tls, credentials.trusted_fabric, network_->config().streams,
                    network_->config().replicas};
}

Result<std::unique_ptr<Reception>> Reception::Open(const Config& config,
                                                   std::shared_ptr<Pool> pool) {
  std::unique_ptr<Reception> reception(new Reception(config, std::move(pool)));
  for (const TenantConfig& tenant : config.host.tenants) {
    Account& account = reception->accounts_[tenant.name];
    account.uids = tenant.uids;
    if (config.host.tenant_socket.empty()) continue;
    auto token = ReadToken(tenant.token_file);
    KVTIER_TRY(token);
    account.token = *std::move(token);
  }
  return reception;
}

/// Null for the owner's own user.
Result<Reception::Account*> Reception::Identify(const wire::Hello& hello, uid_t user,
                                                bool foreign) {
  const auto account = accounts_.find(hello.tenant);
  if (!foreign) {
    if (user != geteuid()) {
      return Fail(ErrorCode::kConfig,
                  "the pool belongs to user {}; another user needs its tenant_socket", geteuid());
    }
    if (hello.tenant.empty() || account != accounts_.end()) return nullptr;
    return Fail(ErrorCode::kConfig, "the pool's owner has no such tenant in its host.tenants");
  }
  if (account != accounts_.end() && (std::ranges::count(account->second.uids, user) > 0 ||
                                     TokenMatches(account->second.token, hello.token))) {
    return &account->second;
  }
  // The same words whether the tenant exists or not.
  return Fail(ErrorCode::kConfig,
              "the pool's owner does not accept user {} as this tenant; check host.tenant and "
              "host.token_file",
              user);
}

Result<> Reception::FindGuest(const wire::Hello& hello, Account* account, pid_t process,
                              Pass& pass) {
  const std::scoped_lock lock(mutex_);
  if (hello.guest != 0) {
    if (const auto known = guests_.find(hello.guest); known != guests_.end())
      pass.guest = known->second.lock();
    if (pass.guest && pass.guest->tenant() == hello.tenant &&
        pass.guest->trusted() == (account == nullptr)) {
      return {};
    }
    return Fail(ErrorCode::kUnavailable, "that store was attached to an earlier owner");
  }
  if (account != nullptr) {
    const uint64_t name_space =
        Scope(std::string(hello.tenant), std::string(hello.name_space), 0).stamp().id;
    if (account->name_spaces.size() >= kMaxNamespacesPerTenant &&
        !account->name_spaces.contains(name_space)) {
      return Fail(ErrorCode::kUnavailable,
                  "this tenant has opened {} namespaces, which is the limit",
                  kMaxNamespacesPerTenant);
    }
    account->name_spaces.insert(name_space);
  }
  std::erase_if(guests_, [](const auto& entry) { return entry.second.expired(); });
  pass.guest = std::make_shared<Guest>(pool_, std::string(hello.tenant),
                                       std::string(hello.name_space), account == nullptr, process);
  guests_[pass.guest_id = RandomId()] = pass.guest;
  ++guests_ever_;
  return {};
}

Result<Reception::Pass> Reception::Admit(const wire::Hello& hello, uid_t user, bool foreign,
                                         pid_t process) {
  const Result<Account*> account = Identify(hello, user, foreign);
  KVTIER_TRY(account);
  if (hello.name_space.size() > kMaxNamespaceBytes)
    return Fail(ErrorCode::kInvalidArgument, "the namespace is too long");
  Pass pass;
  if (*account != nullptr) {
    pass.buffer_bytes = &(*account)->buffer_bytes;
    pass.connection = (*account)->connections.Take(1);
    if (!pass.connection) {
      return Fail(ErrorCode::kUnavailable, "this tenant has {} connections, which is the limit",
                  (*account)->connections.cap());
    }
  }
  KVTIER_TRY(FindGuest(hello, *account, process, pass));
  Log(LogLevel::kDebug, "process {} {}", process,
      hello.guest == 0 ? "attached a store" : "opened one more connection");
  return pass;
}

bool Reception::Welcome(const Pass& pass, wire::Channel& channel, Deadline deadline) {
  if (!pass.guest->trusted()) {
    return channel.Send(wire::Welcome{.guest = pass.guest_id,
                                      .strict = welcome_.strict,
                                      .writes_behind = welcome_.writes_behind},
                        deadline);
  }
  wire::Welcome welcome = welcome_;
  welcome.guest = pass.guest_id;
  if (!channel.Send(welcome, deadline)) return false;
  return std::ranges::all_of(pool_->stack().tiers(), [&](const auto& tier) {
    std::vector<int> descriptors;
    wire::SharedTier shared{tier->Share(descriptors)};
    shared.descriptors = static_cast<uint8_t>(descriptors.size());
    return channel.Send(shared, deadline, descriptors);
  });
}

Result<> Reception::Obey(const wire::Command& command, uid_t user, bool foreign,
                         wire::Channel& channel) {
  if (foreign || user != geteuid()) {
    return Fail(ErrorCode::kConfig,
                "only the owner's own user may give commands, and not at the tenants' socket");
  }
  if (command.verb == wire::Command::Verb::kStats) {
    channel.Send(GetStats(), Deadlines(pool_->timeouts()).Call());
    return {};
  }
  CommandOutcome outcome = CarryOut(command, pool_, stopping_);
  outcome.report.config = {
      .strict = welcome_.strict, .settings = welcome_.settings, .folders = welcome_.folders};
  const Deadline deadline = Deadlines(pool_->timeouts()).Flush();
  bool sent = channel.Send(outcome.report, deadline);
  for (const wire::NamespaceUse& use : outcome.namespaces)
    sent = sent && channel.Send(use, deadline);
  return {};
}

size_t Reception::guests() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(guests_, [](const auto& entry) { return !entry.second.expired(); });
}

std::vector<ClientStats> Reception::DescribeGuests() {
  std::vector<std::shared_ptr<Guest>>
      present;  // The last holder frees a guest's holds: not under the lock.
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, guest] : guests_) present.push_back(guest.lock());
  }
  std::erase(present, nullptr);
  std::ranges::sort(present, {}, &Guest::arrived);
  std::vector<ClientStats> all;
  all.reserve(present.size());
  for (const auto& guest : present) all.push_back(guest->Describe());
  return all;
}

Stats Reception::GetStats(const Guest* guest) {
  const bool all = guest == nullptr || guest->trusted();
  Stats stats = all ? pool_->GetStats() : pool_->GetStats(guest->tenant());
  stats.owner_pid = static_cast<uint64_t>(getpid());
  stats.epoch = epoch_;
  stats.version = Version();
  if (all) {
    stats.attached = DescribeGuests();
    stats.clients = stats.attached.size();
    stats.attached.resize(std::min(stats.attached.size(), kMaxClientsListed));
  }
  return stats;
}

}  // namespace kvtier

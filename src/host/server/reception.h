#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "host/protocol/channel.h"
#include "host/server/guest.h"

namespace kvtier {

/// Decides who may use a pool, and as which tenant, and knows who does. Thread-safe.
class Reception {
 public:
  /// What a connection may use. It must not outlive the reception.
  struct Pass {
    std::shared_ptr<Guest> guest;
    uint64_t guest_id = 0;
    Allowance* buffer_bytes = nullptr;  ///< Null for the owner's own user.
    Allowance::Share connection;
  };

  /// Reads the tenants' tokens.
  static Result<std::unique_ptr<Reception>> Open(const Config& config, std::shared_ptr<Pool> pool);

  /// `foreign` says that the connection came through the tenants' socket.
  Result<Pass> Admit(const wire::Hello& hello, uid_t user, bool foreign, pid_t process = 0);
  /// Sends a new guest its Welcome and, if it is trusted, the tiers.
  bool Welcome(const Pass& pass, wire::Channel& channel, Deadline deadline);

  /// Carries out a command of the owner's own user, and sends the answer.
  Result<> Obey(const wire::Command& command, uid_t user, bool foreign, wire::Channel& channel);

  /// The most that an Offer of several blocks may ask for, or 0.
  [[nodiscard]] uint64_t offer_bytes() const { return welcome_.offer_bytes; }
  /// Null outside a cluster.
  [[nodiscard]] net::Network* network() const { return network_; }
  /// What `guest` may know; everything if that is null.
  Stats GetStats(const Guest* guest = nullptr);
  /// The guests that there are now.
  size_t guests();
  [[nodiscard]] uint64_t guests_ever() const { return guests_ever_; }
  [[nodiscard]] bool timing() const { return timing_; }
  /// Set once the owner is leaving.
  std::atomic<bool>& stopping() { return stopping_; }

 private:
  /// A tenant, and what those who come as it through the tenants' socket may take of the owner.
  struct Account {
    std::vector<uint32_t> uids;
    std::string token;
    Allowance connections{256};
    Allowance buffer_bytes{kGiB};
    std::set<uint64_t> name_spaces;
  };

  Reception(const Config& config, std::shared_ptr<Pool> pool);
  Result<Account*> Identify(const wire::Hello& hello, uid_t user, bool foreign);
  Result<> FindGuest(const wire::Hello& hello, Account* account, pid_t process, Pass& pass);

  std::vector<ClientStats> DescribeGuests();

  const std::shared_ptr<Pool> pool_;
  net::Network* const network_;
  const uint64_t epoch_;
  const bool timing_;
  wire::Welcome welcome_;
  std::map<std::string, Account, std::less<>> accounts_;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> guests_ever_ = 0;
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Guest>> guests_;
};

}  // namespace kvtier

#include "cluster/node/whereabouts.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include <array>
#include <memory>

#include "base/address.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "block/identity.h"
#include "host/election.h"

namespace kvtier::cluster {
namespace {

Result<std::string> LocalEndOfRouteTo(const HostPort& master) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(master.host.c_str(), std::to_string(master.port).c_str(), &hints, &found);
      error != 0)
    return Fail(ErrorCode::kUnavailable, "cannot resolve {}: {}", master.host, gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> all(found, freeaddrinfo);
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    const Descriptor probe =
        Descriptor::Make([&] { return socket(one->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
    sockaddr_storage storage{};
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    std::array<char, NI_MAXHOST> host{};
    if (connect(probe.get(), one->ai_addr, one->ai_addrlen) == 0 &&
        getsockname(probe.get(), local, &size) == 0 &&
        getnameinfo(local, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return host.data();
    }
  }
  return Fail(ErrorCode::kUnavailable, "there is no route to {}", master.host);
}

}  // namespace

std::string NodeIdOf(const Config& config) {
  if (config.cluster && !config.cluster->node_id.empty()) return config.cluster->node_id;
  utsname system{};
  uname(&system);
  const std::vector<std::filesystem::path> places = MeetingPlaces(config);
  return fmt::format("{}-{:06x}", system.nodename,
                     Hash64(places.empty() ? "" : places.front().native()) >> 40);
}

Result<std::string> AddressOf(const ClusterConfig& cluster) {
  Result<std::string> address = cluster.address;
  for (const std::string& master : cluster.masters) {
    if (address && !address->empty()) break;
    address = LocalEndOfRouteTo(HostPort::Parse(master).value_or(HostPort()));
  }
  return address;
}

}  // namespace kvtier::cluster

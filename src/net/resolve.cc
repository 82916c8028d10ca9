#include "net/resolve.h"

#include <netdb.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/task_queue.h"

namespace kvtier::net {
namespace {

using Addresses = Result<std::vector<SocketAddress>>;

Addresses LookUp(const HostPort& place, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(place.host.c_str(), std::to_string(place.port).c_str(), &hints, &list);
  if (error != 0)
    return Fail(ErrorCode::kIo, "cannot resolve {}: {}", place.host, gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(list, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* each = list; each != nullptr; each = each->ai_next) {
    SocketAddress& address = found.emplace_back();
    std::memcpy(&address.storage, each->ai_addr, address.size = each->ai_addrlen);
  }
  return found;
}

/// Callers share a lookup that is under way, so a dead name server costs one task for each name.
class Resolver {
 public:
  Addresses Ask(const HostPort& place, Deadline deadline) {
    std::unique_lock lock(mutex_);
    Answer answer = open_[place.Text()];
    if (!answer) {
      answer = std::make_shared<std::optional<Addresses>>();
      if (!threads_.Post([this, place, answer] { Finish(place, answer); }))
        return Fail(ErrorCode::kUnavailable, "no thread could be started to resolve a name");
      open_[place.Text()] = answer;
    }
    if (!answered_.wait_until(lock, deadline, [&] { return answer->has_value(); }))
      return Fail(ErrorCode::kTimeout, "{} was not resolved in time", place.host);
    return answer->value();
  }

 private:
  using Answer = std::shared_ptr<std::optional<Addresses>>;

  void Finish(const HostPort& place, const Answer& answer) {
    Addresses found = LookUp(place, 0);
    const std::scoped_lock lock(mutex_);
    *answer = std::move(found);
    open_.erase(place.Text());
    answered_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable answered_;
  std::map<std::string, Answer> open_;
  TaskQueue threads_{"kvtier-resolve", 8};
};

}  // namespace

HostPort SocketAddress::Numeric() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  constexpr std::string_view kMapped = "::ffff:";
  std::string_view name = host.data();
  if (name.starts_with(kMapped) && name.find('.') != std::string_view::npos)
    name.remove_prefix(kMapped.size());
  return {std::string(name), static_cast<uint16_t>(std::stoul(port.data()))};
}

Addresses Resolve(const HostPort& place, Deadline deadline) {
  if (Addresses numeric = LookUp(place, AI_NUMERICHOST)) return numeric;
  return PerProcess<Resolver>().Ask(place, deadline);
}

}  // namespace kvtier::net

// delay_relay PORT MILLISECONDS: relays connections to a port on loopback, and holds back all that
// clients send for that long. It prints its own port, and runs until its standard input ends.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kStepBytes = 256 << 10;

struct Held {
  Clock::time_point due;
  std::unique_ptr<char[]> bytes;
  ssize_t size;
};

void Delay(int from, int to, std::chrono::milliseconds delay) {
  std::deque<Held> line;
  std::vector<std::unique_ptr<char[]>> spare;
  while (true) {
    for (; !line.empty() && line.front().due <= Clock::now(); line.pop_front()) {
      if (write(to, line.front().bytes.get(), line.front().size) != line.front().size) return;
      spare.push_back(std::move(line.front().bytes));
    }
    const auto wait = line.empty() ? Clock::duration() : line.front().due - Clock::now();
    const timespec timeout{0, std::clamp<long>(wait.count(), 0, 999'999'999)};
    pollfd readable{from, POLLIN, 0};
    if (ppoll(&readable, 1, line.empty() ? nullptr : &timeout, nullptr) <= 0) continue;
    if (spare.empty()) spare.push_back(std::make_unique_for_overwrite<char[]>(kStepBytes));
    const ssize_t size = read(from, spare.back().get(), kStepBytes);
    if (size <= 0) return;
    line.push_back({Clock::now() + delay, std::move(spare.back()), size});
    spare.pop_back();
  }
}

/// With no copy.
void Pass(int from, int to) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return;
  fcntl(ends[0], F_SETPIPE_SZ, kStepBytes);
  for (ssize_t held = 0, moved = 1; moved > 0;) {
    if (held == 0) {
      held = moved = splice(from, nullptr, ends[1], nullptr, kStepBytes, 0);
    } else {
      held -= moved = splice(ends[0], nullptr, to, nullptr, held, 0);
    }
  }
  for (const int end : ends) close(end);
}

sockaddr_in Loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

void Relay(int client, uint16_t port, std::chrono::milliseconds delay) {
  const int server = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = Loopback(port);
  if (server >= 0 &&
      connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    const int on = 1;
    for (const int fd : {client, server}) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    const std::jthread answers([=] {
      Pass(server, client);
      shutdown(client, SHUT_RDWR);
    });
    Delay(client, server, delay);
    shutdown(server, SHUT_RDWR);
  }
  for (const int fd : {client, server}) close(fd);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const auto port = static_cast<uint16_t>(std::stoi(arguments[1]));
  const std::chrono::milliseconds delay(std::stoi(arguments[2]));
  std::signal(SIGPIPE, SIG_IGN);
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof(address);
  if (listener < 0 || bind(listener, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    std::perror("cannot listen");
    return 1;
  }
  std::printf("%d\n", ntohs(address.sin_port));
  std::fflush(stdout);
  std::thread([=] {
    for (int client = 0; (client = accept(listener, nullptr, nullptr)) >= 0;)
      std::thread(Relay, client, port, delay).detach();
  }).detach();
  (void)std::getchar();
  std::_Exit(0);
}

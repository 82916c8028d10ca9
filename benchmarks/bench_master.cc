// bench_master HOST:PORT TOKEN_FILE MASTER_PID LOCATIONS NODES [REDIS_PID]: fills a master through
// gRPC from simulated nodes, each with a connection and a heartbeat, and measures it by the CPU
// time and the memory of its process, with Redis's added. Every answer is checked.

#include <fmt/core.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <fstream>
#include <thread>

#include "cluster/coordinator.h"
#include "cluster/master/mix.h"
#include "cluster/master/routine.h"

namespace kvtier::cluster {
namespace {

constexpr auto kRunTime = std::chrono::seconds(2);

void Require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "bench_master: {}\n", what);
  (void)std::fflush(stdout);
  std::_Exit(1);
}

template <typename T>
T Must(Result<T> result) {
  if (!result) Require(false, result.error().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

Deadline Soon() { return Now() + std::chrono::seconds(30); }
Digest DigestOf(uint64_t node, uint64_t block) { return {Mix(node << 40 | block), block + 1}; }

struct Simulated {
  void Report(std::span<const Holding> changes) {
    const std::scoped_lock lock(mutex);
    sequence += changes.empty() ? 0 : 1;
    const Receipt receipt = Must(link->Report(peer, sequence, changes, load, Soon()));
    Require(receipt.standing == Receipt::Standing::kInStep, "a node fell out of step");
  }

  Peer peer;
  Load load{.capacity_bytes = uint64_t{1} << 50, .metrics = std::string(2048, ' ')};
  std::unique_ptr<Coordinator> link;
  std::mutex mutex;
  uint64_t sequence = 0;
  std::atomic<uint64_t> oldest_block = 0;
};

class Bench {
 public:
  explicit Bench(std::span<char*> words)
      : servers_{std::stoi(words[2])},
        blocks_each_(std::stoull(words[3]) / std::stoull(words[4])),
        nodes_(std::stoull(words[4])) {
    if (words.size() > 5) servers_.push_back(std::stoi(words[5]));
    const auto credentials = Must(net::Credentials::Load(words[1], false, {}, false));
    for (size_t i = 0; i < nodes_.size(); ++i) {
      Simulated& node = nodes_[i];
      node.peer = {fmt::format("node-{}", i), i + 1, fmt::format("127.0.0.1:{}", 1 + i)};
      node.link = Must(DialMasters({words[0]}, credentials));
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      Must(nodes_[i].link->Join({nodes_[i].peer}, nodes_[i].load, false, Soon()));
      Resync(i, 0);
    }
  }

  void Run() {
    size_t beating = 0;
    const Routine heart("heartbeats", [&, due = Now()](const std::stop_token&) mutable {
      nodes_[beating++ % nodes_.size()].Report({});
      due += Routine::Rest(std::chrono::seconds(1)) / nodes_.size();
      return due - Now();
    });
    const double empty_bytes = ResidentBytes();
    const double started_s = CpuSeconds();
    for (size_t i = 0; i < nodes_.size(); ++i) Resync(i, blocks_each_);
    const auto locations = static_cast<double>(blocks_each_ * nodes_.size());
    fmt::print(
        "{} nodes, {:.0f} locations: {:.0f} bytes each; resynced at {:.2f} M a core-second\n",
        nodes_.size(), locations, (ResidentBytes() - empty_bytes) / locations,
        locations / (CpuSeconds() - started_s) / 1e6);
    const double before_s = CpuSeconds();
    std::this_thread::sleep_for(kRunTime);
    fmt::print("heartbeats alone: {:.3f} cores\n", (CpuSeconds() - before_s) / kRunTime.count());

    fmt::print("{:28}{:>7}{:>22}{:>18}\n", "", "batch", "M keys a core-second", "CPU us a call");
    for (const size_t batch : {1, 128, 1024})
      Measure("locate a chain", batch, [&](uint64_t draw) { Locate(draw, batch, false); });
    for (const size_t batch : {128, 1024})
      Measure("locate scattered keys", batch, [&](uint64_t draw) { Locate(draw, batch, true); });
    for (const size_t batch : {128, 1024})
      Measure("report changes", batch, [&](uint64_t draw) { Churn(draw, batch); });
    const auto route = [&](std::string_view name, PutPlacement placement, PutAffinity affinity) {
      Measure(name, 128, [&](uint64_t draw) { Route(draw, 128, placement, affinity); });
    };
    route("route: same", PutPlacement::kMostAvailable, PutAffinity::kSame);
    route("route: none, most_available", PutPlacement::kMostAvailable, PutAffinity::kNone);
    route("route: none, random", PutPlacement::kRandom, PutAffinity::kNone);
  }

 private:
  void Resync(size_t i, uint64_t blocks) {
    uint64_t next = 0;
    const auto parts = [&]() -> std::optional<std::vector<Holding>> {
      if (next == blocks) return std::nullopt;
      std::vector<Holding> part;
      while (next < blocks && part.size() < kMaxBlocksPerCall)
        part.push_back({DigestOf(i, next++), kInMemory});
      return part;
    };
    Simulated& node = nodes_[i];
    const std::scoped_lock lock(node.mutex);
    const Receipt receipt = Must(node.link->Resync(node.peer, node.sequence, parts, Soon()));
    Require(receipt.standing == Receipt::Standing::kInStep, "a resync was refused");
  }

  void Locate(uint64_t draw, size_t batch, bool scattered) {
    std::vector<Digest> digests;
    std::vector<size_t> holders;
    for (size_t i = 0; i < batch; ++i) {
      holders.push_back(Mix(draw + (scattered ? i : 0)) % nodes_.size());
      digests.push_back(DigestOf(holders[i], Mix(~draw + i) % blocks_each_));
    }
    const Locations found = Must(nodes_[draw % nodes_.size()].link->Locate({}, digests, Soon()));
    for (size_t i = 0; i < batch; ++i) {
      const uint16_t index = found.blocks[i][0];
      Require(index != Locations::kNone && found.peers[index] == nodes_[holders[i]].peer,
              "a block was not found at its node");
    }
  }

  /// Adds blocks and evicts as many of the oldest, as a full node does.
  void Churn(uint64_t draw, size_t batch) {
    const size_t node = draw % nodes_.size();
    const uint64_t first = nodes_[node].oldest_block.fetch_add(batch / 2);
    std::vector<Holding> changes(batch);
    for (size_t i = 0; i < batch / 2; ++i) {
      changes[i] = {DigestOf(node, blocks_each_ + first + i), kInMemory};
      changes[batch / 2 + i] = {DigestOf(node, first + i), 0};
    }
    nodes_[node].Report(changes);
  }

  void Route(uint64_t draw, size_t batch, PutPlacement placement, PutAffinity affinity) {
    Simulated& node = nodes_[draw % nodes_.size()];
    PutRequest request{.placement = placement,
                       .affinity = affinity,
                       .sizes = std::vector<uint64_t>(batch, 1 << 20)};
    for (size_t i = 0; i < batch; ++i) request.digests.push_back({draw, i});
    const PutRoutes routes = Must(node.link->RoutePut(node.peer, request, Soon()));
    Require(affinity != PutAffinity::kSame || routes.peers.size() <= 1, "a chain was split");
  }

  void Measure(std::string_view name, size_t batch, const std::function<void(uint64_t)>& call) {
    const double before_s = CpuSeconds();
    const uint64_t first = draws_;
    {
      std::array<std::jthread, 4> callers;
      for (std::jthread& caller : callers) {
        caller = std::jthread([&, end = Now() + kRunTime] {
          while (Now() < end) call(Mix(++draws_));
        });
      }
    }
    const double each_us = (CpuSeconds() - before_s) * 1e6 / static_cast<double>(draws_ - first);
    fmt::print("{:28}{:7}{:22.2f}{:18.0f}\n", name, batch, static_cast<double>(batch) / each_us,
               each_us);
  }

  [[nodiscard]] double CpuSeconds() const {
    double sum = 0;
    for (const pid_t pid : servers_) {
      clockid_t clock = 0;
      timespec time{};
      Require(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0,
              "a server has died");
      sum += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
    }
    return sum;
  }

  [[nodiscard]] double ResidentBytes() const {
    double sum = 0;
    for (const pid_t pid : servers_) {
      double pages = 0;
      std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages >> pages;
      sum += pages * static_cast<double>(sysconf(_SC_PAGESIZE));
    }
    return sum;
  }

  std::vector<pid_t> servers_;
  const uint64_t blocks_each_;
  std::deque<Simulated> nodes_;
  std::atomic<uint64_t> draws_ = 0;
};

}  // namespace
}  // namespace kvtier::cluster

int main(int argc, char** argv) {
  kvtier::cluster::Require(argc == 6 || argc == 7, "run it through `make bench-master`");
  kvtier::cluster::Bench(std::span(argv + 1, argv + argc)).Run();
}

// A Conversation, over a real pool, with a client that sends anything at all.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "fuzz/fuzz.h"
#include "host/open_pool.h"
#include "host/server/conversation.h"

namespace kvtier::fuzz {
namespace {

constexpr uint64_t kBudgetNs = 60'000'000'000;
enum Tiers : uint8_t { kMemory, kBoth, kDisk, kTierSets };

/// A pool lasts for the whole run, since opening one takes as long as many inputs.
struct Host {
  explicit Host(Tiers tiers) {
    const std::map<std::string, uint64_t> quota = {{"dram", 128 * kKiB}, {"disk", 256 * kKiB}};
    config = {.copy_threads = 1, .recovery_wait_s = 60};
    config.host.socket = Scratch() / "unused";
    config.host.tenants = {{"guest", quota, true, {geteuid()}}, {"other", quota}};
    if (tiers != kDisk) config.tiers.push_back({.name = "dram", .capacity_bytes = 512 * kKiB});
    if (tiers != kMemory) {
      config.tiers.push_back({.name = "disk",
                              .type = TierType::kNvme,
                              .capacity_bytes = 2 * kMiB,
                              .paths = {Scratch() / std::to_string(tiers)},
                              .min_free_bytes = 0});
    }
    pool = OpenPool(config).value();
  }

  void Put(const char* tenant, std::string_view key) const {
    BufferList buffers;
    buffers.Add(kBlock.data(), kBlock.size());
    (void)Session(pool, tenant, "").Put({&key, 1}, buffers, {}, Deadline::max());
  }

  void Drain() const {
    WriteBehind* queue = pool->writer().write_behind();
    Require(queue == nullptr || queue->Drain(Now() + Seconds(60)));
  }

  /// "k0" is in every tier, and "k1" only on disk if there is one.
  void Stock() const {
    Put("other", "k0");
    Put("guest", "k0");
    Put("guest", "k1");
    Drain();
    Stack& stack = pool->stack();
    if (stack.tiers().size() == 1) return;
    const Digest cold = Session(pool, "guest", "").CurrentScope()->DigestOf("k1");
    uint8_t found = 0;
    (void)stack.Remove(stack.tiers().first(1), {&cold, 1}, {&found, 1}, Now());
  }

  [[nodiscard]] bool OtherHasItsBlock() const {
    std::string bytes(kBlock.size(), '\0');
    BufferList buffers;
    buffers.Add(bytes.data(), bytes.size());
    const std::string_view key = "k0";
    return Session(pool, "other", "")
                   .Get({&key, 1}, buffers, ReadMode::kWhole, {}, Now() + Seconds(60))
                   .front() == Status::kOk &&
           bytes == kBlock;
  }

  Config config;
  std::shared_ptr<Pool> pool;
};

/// Sends the stream, and reads replies until the owner hangs up.
void PlayClient(Descriptor socket, std::string_view stream, bool stranger) {
  wire::Channel channel(std::move(socket), false);
  (void)send(channel.socket(), stream.data(), stream.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  channel.Shut(SHUT_WR);
  while (const std::optional<wire::Packet> reply = channel.Receive(Deadline::max())) {
    Require(!stranger ||
            !(reply->Is<wire::SharedTier>() || reply->Is<wire::Loans>() ||
              reply->Is<wire::Rooms>() || reply->Is<wire::Holds>() || reply->Is<wire::Report>()));
  }
}

}  // namespace

std::vector<std::string> OwnerSeeds() {
  const uint64_t size = kBlock.size();
  const wire::KeyList keys = {"k0", "k1", "k2"};
  const std::vector<uint64_t> sizes = {size, size, 70000};
  std::vector<std::string> seeds;
  for (const Tiers tiers : {kMemory, kBoth, kDisk}) {
    const std::vector<uint64_t> reads(tiers == kBoth ? 2 : 1);
    for (const Side side : {kOwnerOfTrusted, kOwnerOfStranger}) {
      const auto add = [&](const auto&... requests) {
        seeds.push_back(Seed(side, tiers, requests...));
      };
      seeds.push_back(Seed(side, kTierSets + tiers, wire::Versions(), wire::Hello{0, "guest"},
                           wire::Ping(), wire::Drop{{1}}));
      using Verb = wire::Command::Verb;
      for (const Verb verb : {Verb::kCensus, Verb::kClear, Verb::kDisable, Verb::kBypassOn}) {
        seeds.push_back(Seed(side, kTierSets + tiers, wire::Versions(),
                             wire::Command{verb, kBudgetNs, "dram", {1}}));
      }
      add(wire::Lookup{keys, 5}, wire::Find{keys}, wire::Measure{keys}, wire::Warm{keys},
          wire::GetStats());
      add(wire::Remove{keys, kBudgetNs}, wire::Clear{kBudgetNs}, wire::Flush());
      add(wire::NewBuffer{kMiB}, wire::BufferedPut{keys, sizes, {"p"}, 0, kBudgetNs},
          wire::BufferedGet{keys,
                            {{{0, size}}, {{0, size}}, {{0, 9}}},
                            {0, 0, 0},
                            ReadMode::kWhole,
                            64,
                            kBudgetNs},
          wire::BufferedGet{keys,
                            {{}, {{1, 2}, {9, 90}}, {{65530, 20}}},
                            {0, 0, 0},
                            ReadMode::kRanges,
                            0,
                            kBudgetNs});
      for (const std::string_view key : {"k0", "k1"}) {
        add(wire::Borrow{{key, "none"}, {{size, size}, {1, 1}}, ReadMode::kWhole, kBudgetNs},
            wire::Return{{Status::kOk}, reads},
            wire::Borrow{{key}, {{10, 100}}, ReadMode::kRanges, kBudgetNs},
            wire::Return{{Status::kCorrupt}, reads});
      }
      for (const bool written : {false, true}) {
        add(wire::Offer{keys, sizes, {}, 0, kBudgetNs}, wire::Publish{written});
      }
      add(wire::Reserve{{"k3", "k4"}, {100, 70000}}, wire::Done(), wire::View{keys}, wire::Done(),
          wire::Commit{{1}, kBudgetNs}, wire::Drop{{2, 3}});
    }
  }
  return seeds;
}

/// With the later variants, the stream has to do its own greeting.
void RunOwner(bool stranger, uint8_t variant, std::string_view stream) {
  static const std::array<Host, kTierSets> kHosts = {Host(kMemory), Host(kBoth), Host(kDisk)};
  const Host& host = kHosts[variant % kTierSets];
  host.Stock();
  {
    const auto reception = Reception::Open(host.config, host.pool).value();
    const auto anchor = reception->Admit({0, "guest"}, geteuid(), stranger).value();
    std::string sent(stream);
    if (variant < kTierSets) {
      sent.insert(0, Seed({}, 0, wire::Versions(), wire::Hello{anchor.guest_id, "guest"}),
                  kPrefixBytes);
    }
    std::array<int, 2> ends{};
    Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    const std::jthread client(PlayClient, Descriptor(ends[0]), sent, stranger);
    Conversation(*reception, Descriptor(ends[1]), stranger, {}, {.dead_writer = {}}).Run();
  }
  host.Drain();
  if (!stranger) {
    host.pool->stack().SetBypassed(false);
    for (const auto& tier : host.pool->stack().tiers()) tier->SetDisabled(false);
  }
  Require(host.OtherHasItsBlock());
  for (const TierStats& tier : host.pool->GetStats().tiers) Require(tier.pinned_bytes == 0);
}

}  // namespace kvtier::fuzz

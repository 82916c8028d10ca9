// An Attachment, with an owner that answers anything at all.

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "base/unix_socket.h"
#include "fuzz/fuzz.h"
#include "host/client/attachment.h"

namespace kvtier::fuzz {
namespace {

constexpr uint64_t kWriteId = 7;
enum Verb : uint8_t { kGet, kGetRanges, kPut, kPin, kReserve, kAsk, kVerbs };

BlockInfo Info() {
  static const Scope kScope("", "", 0);
  return {&kScope, "k0", kBlock.size(), kWriteId};
}

wire::Place GoodPlace() {
  return {.size = kBlock.size(),
          .write_id = kWriteId,
          .header_bytes = HeaderBytes(Info()),
          .first = {0, kBlock.size()}};
}

/// The memory that the owner shares. It has the block at GoodPlace().
struct Shared {
  void Stock() const {
    std::memcpy(payloads.data(), kBlock.data(), kBlock.size());
    const std::span header(headers.data(), HeaderBytes(Info()));
    StartHeader(header, Info(), {});
    SetChunkCrc(header, 0, Crc64(0, {payloads.data(), kBlock.size()}));
    SealWithCrc(header);
  }

  Mapping payloads = Mapping::Shareable(kMiB).value();
  Mapping headers = Mapping::Shareable(kMiB).value();
  Mapping buffer = Mapping::Shareable(kMiB).value();
};

template <typename Message>
bool Is(std::string_view message) {
  return message.size() > sizeof(uint32_t) && message[sizeof(uint32_t)] == wire::TypeOf<Message>();
}

/// Accepts a connection and sends these messages, with the descriptors that go with their types.
Descriptor Answer(const Descriptor& listener, std::span<const std::string_view> messages,
                  const Shared& shared) {
  pollfd watch{listener.get(), POLLIN, 0};
  while (poll(&watch, 1, -1) < 0) {
  }
  Descriptor socket = Accept(listener);
  for (const std::string_view message : messages) {
    std::vector<int> files;
    if (Is<wire::SharedTier>(message)) {
      files = {shared.payloads.descriptor(), shared.headers.descriptor()};
    } else if (Is<wire::Done>(message)) {
      files = {shared.buffer.descriptor()};
    }
    const size_t bytes = files.size() * sizeof(int);
    alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
    auto* header = new (control.data()) cmsghdr{CMSG_LEN(bytes), SOL_SOCKET, SCM_RIGHTS};
    std::ranges::copy(files, reinterpret_cast<int*>(CMSG_DATA(header)));
    iovec vector{const_cast<char*>(message.data()), message.size()};
    const msghdr all{.msg_iov = &vector,
                     .msg_iovlen = 1,
                     .msg_control = header,
                     .msg_controllen = files.empty() ? 0 : CMSG_SPACE(bytes)};
    if (sendmsg(socket.get(), &all, MSG_NOSIGNAL) < 0) break;
  }
  shutdown(socket.get(), SHUT_WR);
  return socket;
}

/// `verified` says that the owner gives no buffer, whose bytes a client would have to believe.
void Use(Attachment& attachment, Verb verb, bool verified) {
  const wire::KeyList keys = {"k0", "k1"};
  const Deadline deadline = Now() + Seconds(60);
  std::vector<std::string> blocks(2, std::string(verb == kGetRanges ? 100 : kBlock.size(), '?'));
  BufferList buffers;
  for (const std::string& block : blocks) {
    buffers.StartBlock();
    buffers.AppendAt(verb == kGetRanges ? 50 : 0, block.data(), block.size());
  }
  if (verb == kGet || verb == kGetRanges) {
    std::vector<uint64_t> write_ids(2);
    const Statuses got = attachment.Get(
        keys, buffers, verb == kGet ? ReadMode::kWhole : ReadMode::kRanges, write_ids, deadline);
    Require(!verified || got[0] != Status::kOk || kBlock.starts_with(blocks[0]));
    Require(!verified || got[1] != Status::kOk);
  } else if (verb == kPut) {
    Require(attachment.Put(keys, buffers, {}, deadline).size() == 2);
  } else if (verb == kAsk) {
    Require(attachment.Lookup(keys) <= 2);
    Require(attachment.Find(keys, Probe::kPeek).size() == 2);
    Require(attachment.Remove(keys, deadline).size() == 2);
    (void)attachment.Clear(deadline);
    (void)attachment.Flush();
    attachment.GetStats();
  } else {
    std::vector<std::unique_ptr<Hold>> holds;
    for (Loan& loan : verb == kPin ? attachment.PinInPlace(keys)
                                   : attachment.ReserveInPlace(keys, std::array{kKiB, kKiB}, {})) {
      if (!loan.hold || !loan.hold->zero_copy()) continue;
      loan.hold->bytes().front() = loan.hold->bytes().back();
      holds.push_back(std::move(loan.hold));
    }
    if (verb == kReserve) Require(attachment.Commit(holds, deadline).size() == holds.size());
  }
}

}  // namespace

std::vector<std::string> ClientSeeds() {
  const wire::Welcome welcome{1, kMiB, kMiB, false, true, 1, 0, {{"key", "value"}}, {{"/", 1, 2}}};
  const wire::Outcomes both{Statuses(2, Status::kOk), {kWriteId, kWriteId}};
  const wire::Holds holds{{{1, {0, kKiB}}, {2, {8 * kKiB, kKiB}}}};
  wire::Place split = GoodPlace();
  split.first.size = 128;
  split.rest = {{128, kBlock.size() - 128}};
  std::vector<std::string> seeds = {Seed(kClient, kGet, wire::Refusal{{ErrorCode::kConfig, "no"}})};
  const auto add = [&](Verb verb, const auto&... replies) {
    const wire::SharedTier tier{{TierType::kMemory, kMiB, {1}}, 2};
    seeds.push_back(Seed(kClient, verb, welcome, tier, wire::Done(), replies...));
  };
  for (const Verb verb : {kGet, kGetRanges}) {
    add(verb, wire::Loans{.blocks = {{0, Status::kOk, 0, GoodPlace()}, {1}}});
    add(verb, wire::Loans{.blocks = {{1}}}, wire::Loans{.blocks = {{0, Status::kOk, 0, split}}});
    seeds.push_back(Seed(kClient, verb, wire::Welcome{1}, wire::Done(), wire::Done(), both));
  }
  const wire::SharedTier disk{{TierType::kNvme, 0, {2}, false, false, IoEngine::kThreads, 1}, 2};
  seeds.push_back(Seed(kClient, kGet, welcome, disk, wire::Done(),
                       wire::Loans{.blocks = {{0, Status::kOk, 0, GoodPlace()}, {1}}}));
  add(kPut, wire::Rooms{0, {{false, split}, {true}}}, wire::Outcomes{{Status::kOk}}, wire::Done(),
      wire::Outcomes{{Status::kOk}});
  add(kPin, wire::Numbers{{kKiB, kKiB}}, holds);
  add(kReserve, holds, both);
  add(kAsk, wire::Numbers{{1}}, both, both, wire::Verdict(),
      wire::Verdict{Error{ErrorCode::kIo, "lost"}, 1},
      Stats{.tiers = {{"dram"}}, .tenants = {{.tiers = {{"dram"}}}}});
  return seeds;
}

/// The first message, and the tiers after it, go to the anchor, and the rest to one line.
void RunClient(uint8_t variant, std::string_view stream) {
  static const Shared kShared;
  kShared.Stock();
  const std::vector<std::string_view> messages = Split(stream);
  if (messages.empty()) return;
  const auto rest = std::find_if_not(messages.begin() + 1, messages.end(), Is<wire::SharedTier>);
  const std::filesystem::path socket = Scratch() / "socket";
  const Descriptor listener = Listen(socket, 0600).value();
  Descriptor anchor;
  Descriptor line;
  const std::jthread owner([&] {
    anchor = Answer(listener, {messages.begin(), rest}, kShared);
    line = Answer(listener, {rest, messages.end()}, kShared);
    shutdown(listener.get(), SHUT_RDWR);
    while (Accept(listener)) {
    }
  });
  const Config config{.copy_threads = 1, .timeouts = {.call_s = 60}};
  if (const auto link = Link::Open(socket, {}, config, Now() + Seconds(60))) {
    Attachment attachment(*link, config);
    Use(attachment, static_cast<Verb>(variant % kVerbs),
        std::count_if(rest, messages.end(), Is<wire::Done>) < 2);
  }
  shutdown(listener.get(), SHUT_RDWR);
}

}  // namespace kvtier::fuzz

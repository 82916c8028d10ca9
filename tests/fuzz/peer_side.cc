// Both ends of the protocol between nodes, after the handshake.

#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "fuzz/fuzz.h"
#include "host/open_pool.h"
#include "net/calls.h"
#include "net/responder.h"
#include "pool/session.h"

namespace kvtier::fuzz {
namespace {

const Scope kScope("", "fuzz", 0);

/// Gives the input, and takes any output.
class Recording final : public net::Stream {
 public:
  explicit Recording(std::string_view input) : rest_(input) {}

  Result<size_t> Read(net::Slices into, Deadline /*deadline*/) override {
    if (rest_.empty()) return Fail(ErrorCode::kIo, "the input has ended");
    const size_t size = rest_.copy(static_cast<char*>(into[0].iov_base), into[0].iov_len);
    rest_.remove_prefix(size);
    return size;
  }
  Result<size_t> Write(net::Slices from, Deadline /*deadline*/) override { return from[0].iov_len; }

 private:
  std::string_view rest_;
};

std::unique_ptr<net::Connection> ConnectionTo(std::string_view input) {
  auto connection = std::make_unique<net::Connection>(std::make_unique<net::Socket>(Descriptor()));
  Require(connection->Layer(std::make_unique<Recording>(input)));
  return connection;
}

/// The block of the seeds, which is small enough for an input to hold.
const std::string kSmallBlock(40, 's');

RecordHeader HeaderOfSmallBlock(std::string_view key) {
  const BlockInfo block{&kScope, key, kSmallBlock.size(), 1};
  RecordHeader header(HeaderBytes(block));
  StartHeader(header, block, {});
  SetChunkCrc(header, 0, Crc64(0, std::as_bytes(std::span(kSmallBlock))));
  SealWithCrc(header);
  return header;
}

template <typename... Parts>
std::string PeerSeed(Side side, uint8_t variant, const Parts&... parts) {
  std::string input = {static_cast<char>(side), static_cast<char>(variant)};
  const auto add = [&]<typename Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, std::string>) {
      input += part;
    } else {
      AddFrame(input, Part::kKind, part);
    }
  };
  (add(parts), ...);
  return input;
}

}  // namespace

std::vector<std::string> PeerSeeds() {
  const auto scope = net::ScopeName::Of(kScope);
  constexpr uint64_t kBudget = 50'000'000;
  const RecordHeader header = HeaderOfSmallBlock("k1");
  const net::Answer found{net::Finding::kFound,
                          {reinterpret_cast<const char*>(header.data()), header.size()}};
  const net::Want first{.key = "k0", .runs = {{0, 2}}};
  const net::Want more{"k0", net::Intent::kMore, kBlock.size(), 1, {{0, 1}}};
  return {PeerSeed(kPeerServer, 0, net::Query{scope, kBudget, {first, more}}, net::Text{"?"},
                   net::Doubt{scope, {"k0"}}, net::Taken{}),
          PeerSeed(kPeerServer, 0, net::Offer{scope, kBudget, 1, {{"k1", kSmallBlock.size(), 1}}},
                   net::Delivery{}, kSmallBlock, net::Seals{{net::SealOf(header)}}, net::Switch{}),
          PeerSeed(kPeerClient, 0, net::Blocks{{net::Answer{}}}, net::Blocks{{found}, true},
                   kSmallBlock),
          PeerSeed(kPeerClient, 1, net::Rooms{{1}}, net::Stored{{net::Fate::kStored}}),
          PeerSeed(kPeerClient, 1, net::Refusal{"no"})};
}

void RunPeerServer(std::string_view stream) {
  const std::shared_ptr<Pool> pool =
      OpenPool({.tiers = {{.name = "dram", .capacity_bytes = kMiB}}, .copy_threads = 1}).value();
  net::Service service(*pool, {.answer = [](std::string_view) { return "!"; }});
  std::string bytes = kBlock;
  BufferList buffers;
  buffers.Add(bytes.data(), bytes.size());
  Session(pool, "", "fuzz")
      .Put(std::array<std::string_view, 1>{"k0"}, buffers, {}, Deadline::max());
  {
    const auto connection = ConnectionTo(stream);
    net::Responder responder(service, *connection);
    while (responder.Await().and_then([&](const auto& frame) { return responder.Handle(frame); })) {
    }
  }
  Require(pool->stack().front()->Stats().pinned_bytes == 0);
}

void RunPeerClient(uint8_t variant, std::string_view stream) {
  net::Fleet fleet([&](const Peer&, Deadline) { return ConnectionTo(stream); },
                   std::make_shared<net::Tokens>(), 0, 1);
  const Deadline deadline = Now() + std::chrono::seconds(10);
  std::string bytes = variant % 2 == 0 ? std::string(kSmallBlock.size(), '-') : kSmallBlock;
  const Piece piece{reinterpret_cast<std::byte*>(bytes.data()), bytes.size(), 0};
  if (variant % 2 == 1) {
    WriteOp op{.block = {&kScope, "k1", bytes.size(), 1}, .from = {&piece, 1}};
    (void)net::StoreAt(fleet, {}, std::array{&op}, 0, deadline);
    Require(op.state != WriteState::kWaiting);
    return;
  }
  std::array<PeerFetch, 2> ops;
  ops[0].block = {&kScope, "k0"};
  ops[1].block = {&kScope, "k1"};
  (void)net::FetchFrom(fleet, {}, PointersTo(ops), deadline, [&](FetchOp& op) {
    op.into = {&piece, 1};
    return op.block.size == piece.size;
  });
  Require(ops[0].status != Status::kOk && (ops[1].status != Status::kOk || bytes == kSmallBlock));
}

}  // namespace kvtier::fuzz

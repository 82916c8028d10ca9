#include "net/handshake.h"

#include <sodium.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace kvtier::net {
namespace {

constexpr uint32_t kHelloMagic = 0x4E54564B;  // "KVTN"
constexpr uint32_t kMaxProofBytes = 1024;

/// The first bytes each way, in clear. No release may change this layout.
struct Hello {
  uint32_t magic = kHelloMagic;
  uint16_t oldest = kOldestVersion;
  uint16_t newest = kNewestVersion;
  uint8_t tls = 0;
  std::array<uint8_t, 7> spare{};
  std::array<uint8_t, 32> nonce{};
};
static_assert(sizeof(Hello) == 48);

/// It reads nothing beyond the greeting, since what follows may be for TLS.
Result<> MoveHello(Socket& socket, Result<size_t> (Socket::*move)(Slices, Deadline), Hello& hello,
                   Deadline deadline) {
  for (size_t done = 0; done < sizeof(hello);) {
    const std::array rest = {iovec{reinterpret_cast<char*>(&hello) + done, sizeof(hello) - done}};
    const Result<size_t> moved = (socket.*move)(rest, deadline);
    KVTIER_TRY(moved);
    done += *moved;
    if (hello.magic != kHelloMagic)
      return Fail(ErrorCode::kUnavailable, "it does not speak the protocol of kvtier's nodes");
  }
  return {};
}

/// A keyed BLAKE2b of all that this connection's ends have agreed, and of which end speaks.
std::string CodeFor(std::string_view token, std::string_view speaker, std::string_view transcript) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
  };
  std::array<unsigned char, crypto_generichash_KEYBYTES> key{};
  crypto_generichash(key.data(), key.size(), bytes(token), token.size(), nullptr, 0);
  const std::string message = fmt::format("kvtier {} {}", speaker, transcript);
  std::string code(crypto_generichash_BYTES, '\0');
  crypto_generichash(reinterpret_cast<unsigned char*>(code.data()), code.size(), bytes(message),
                     message.size(), key.data(), key.size());
  return code;
}

/// The tokens that the codes were made with.
Handshake::Proven TokensBehind(const Proof& proof, std::vector<std::string> tokens,
                               std::string_view speaker, std::string_view transcript) {
  std::erase_if(tokens, [&](const std::string& token) {
    const std::string expected = CodeFor(token, speaker, transcript);
    return token.empty() || std::ranges::none_of(proof.codes, [&](std::string_view code) {
             return code.size() == expected.size() &&
                    sodium_memcmp(code.data(), expected.data(), code.size()) == 0;
           });
  });
  return tokens;
}

}  // namespace

Result<Handshake> Handshake::For(Credentials credentials, Tls::End end) {
  if (!credentials.tokens) return Fail(ErrorCode::kConfig, "the cluster needs a token");
  if (sodium_init() < 0) return Fail(ErrorCode::kUnavailable, "libsodium could not start");
  Handshake handshake;
  handshake.serves_ = end == Tls::End::kServer;
  if (credentials.tls) {
    Result<Tls> tls = Tls::Load(*credentials.tls, end);
    KVTIER_TRY(tls);
    handshake.tls_ = *std::move(tls);
  }
  handshake.credentials_ = std::move(credentials);
  return handshake;
}

Result<> Handshake::CheckReach(const std::string& host) const {
  if (credentials_.MayReach(host)) return {};
  return Fail(ErrorCode::kConfig,
              "{} is beyond loopback, which needs cluster.tls, or \"tls: false\" for a trusted "
              "fabric",
              host);
}

Result<std::string> Handshake::Greet(Socket& socket, Deadline deadline) const {
  Hello own{.tls = static_cast<uint8_t>(tls_.has_value())};
  Hello other;
  randombytes_buf(own.nonce.data(), own.nonce.size());
  KVTIER_TRY(MoveHello(socket, &Socket::Write, own, deadline));
  KVTIER_TRY(MoveHello(socket, &Socket::Read, other, deadline));
  if (other.oldest > own.newest || other.newest < own.oldest) {
    return Fail(ErrorCode::kUnavailable,
                "it speaks versions {} to {} of the protocol, and this release {} to {}: upgrade "
                "the older node",
                other.oldest, other.newest, own.oldest, own.newest);
  }
  if (other.tls != own.tls) {
    return Fail(ErrorCode::kUnavailable, "{} uses TLS, and {} does not", tls_ ? "this node" : "it",
                tls_ ? "it" : "this node");
  }
  const std::array both = serves_ ? std::array{other, own} : std::array{own, other};
  return std::string(reinterpret_cast<const char*>(both.data()), sizeof(both));
}

Result<Handshake::Proven> Handshake::Prove(Connection& connection, std::string_view transcript,
                                           Deadline deadline) const {
  const std::vector<std::string> known = tokens().All();
  std::vector<std::string> codes(known.size());
  for (size_t i = 0; i < known.size(); ++i) codes[i] = CodeFor(known[i], "client", transcript);
  KVTIER_TRY(connection.Send(Proof{{codes.begin(), codes.end()}}, deadline));
  Proof proof;
  KVTIER_TRY(connection.Expect(proof, deadline, kMaxProofBytes));
  if (Proven proven = TokensBehind(proof, known, "server", transcript); !proven.empty())
    return proven;
  return Fail(ErrorCode::kUnavailable, "it does not know the cluster's token");
}

Result<Handshake::Proven> Handshake::Verify(Connection& connection, std::string_view transcript,
                                            Deadline deadline) const {
  Proof proof;
  KVTIER_TRY(connection.Expect(proof, deadline, kMaxProofBytes));
  Proven proven = TokensBehind(proof, tokens().All(), "client", transcript);
  if (proven.empty()) {
    (void)connection.Send(Refusal{"wrong token: every node needs the same token_file"}, deadline);
    return Fail(ErrorCode::kUnavailable, "it has the wrong token");
  }
  KVTIER_TRY(connection.Send(Proof{{CodeFor(proven.front(), "server", transcript)}}, deadline));
  return proven;
}

Result<Handshake::Proven> Handshake::Run(Connection& connection, const std::string& host,
                                         Deadline deadline) const {
  KVTIER_TRY(CheckReach(host));
  Result<std::string> transcript = Greet(connection.socket(), deadline);
  KVTIER_TRY(transcript);
  if (tls_) {
    SessionBinding binding{};
    auto secured = tls_->Secure(connection.socket(), host, binding, deadline);
    KVTIER_TRY(secured);
    if (!connection.Layer(*std::move(secured))) return FailProtocol();
    transcript->append(binding.begin(), binding.end());
  }
  return serves_ ? Verify(connection, *transcript, deadline)
                 : Prove(connection, *transcript, deadline);
}

}  // namespace kvtier::net

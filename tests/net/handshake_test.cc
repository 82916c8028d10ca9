#include <fmt/core.h>

#include <cstdlib>
#include <thread>

#include "net/net_rig.h"

namespace kvtier::net {
namespace {

using testing::Each;
using testing::HasSubstr;

class NetHandshake : public NetRig {
 protected:
  /// "" if the peer answers a new transport with these credentials.
  std::string ErrorWith(Credentials credentials) {
    Dial(std::move(credentials));
    const Result<std::string> answer = transport_->Ask(peer_, "?", Ample());
    return answer ? "" : answer.error().message;
  }

  Credentials WithTokenFile(const std::string& name, std::string_view lines) {
    WriteAll(root_ / name, lines);
    permissions(root_ / name, std::filesystem::perms::owner_all);
    return Credentials::Load(root_ / name, false, std::nullopt, false).value();
  }

  /// A certificate that is its own authority.
  TlsKeys KeysFor(std::string_view subject) {
    const std::string command = fmt::format(
        "cd '{}' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        "-subj /CN=test -addext subjectAltName={} -keyout key -out cert 2>/dev/null",
        root_.native(), subject);
    EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
    return {ReadAll(root_ / "cert"), ReadAll(root_ / "cert"), ReadAll(root_ / "key")};
  }

  Credentials WithTls(std::optional<TlsKeys> keys) {
    return {credentials_.tokens, std::move(keys)};
  }
};

constexpr std::string_view kOld = "the old token, long enough\n";
constexpr std::string_view kNew = "the new token, long enough\n";

TEST_F(NetHandshake, AWrongOrEmptyTokenIsRefused) {
  Serve({MemoryTier(kMiB)});
  EXPECT_THAT(ErrorWith(WithToken("a guess")), HasSubstr("wrong token"));
  credentials_ = WithToken("");
  Serve();
  EXPECT_THAT(ErrorWith(credentials_), HasSubstr("wrong token"));
}

TEST_F(NetHandshake, EitherTokenOfARotationWorksUntilItIsWithdrawn) {
  credentials_ = WithTokenFile("server", fmt::format("{}{}", kNew, kOld));
  Serve({MemoryTier(kMiB)});
  EXPECT_EQ(ErrorWith(WithTokenFile("a", kNew)), "");
  EXPECT_EQ(ErrorWith(WithTokenFile("b", fmt::format("a third token, long enough\n{}", kOld))), "");
  EXPECT_EQ(ErrorWith(WithTokenFile("c", kOld)), "");
  WriteAll(root_ / "server", kNew);
  EXPECT_TRUE(Eventually([&] { return !transport_->Ask(peer_, "?", Ample()); }));
}

TEST_F(NetHandshake, ARotationCutsOffOnlyThoseThatLackTheNewTokenHoweverBusy) {
  const Credentials server = WithTokenFile("server", fmt::format("{}{}", kOld, kNew));
  credentials_ = server;
  Serve({MemoryTier(kMiB)});
  const auto offer = [&](Connection& connection, std::string_view key) {
    Rooms rooms;
    const Offer one{ScopeName::Of(scope_), BudgetOf(Ample()), 0, {{key, 100, 1}}};
    return connection.Send(one, Ample()) && connection.Expect(rooms, Ample());
  };
  const auto with_both = ByHand();
  credentials_ = WithTokenFile("client", kOld);
  const auto with_old = ByHand();
  ASSERT_TRUE(offer(*with_old, "open"));
  WriteAll(root_ / "server", kNew);
  ASSERT_TRUE(Eventually([&] { return server.tokens->All().size() == 1; }));
  EXPECT_TRUE(offer(*with_both, "a"));
  EXPECT_FALSE(offer(*with_old, "b"));
}

TEST_F(NetHandshake, AConnectionIsNotReusedOnceItsTokenHasBeenReplaced) {
  Serve({MemoryTier(kMiB)});
  const Credentials client = WithToken(credentials_.tokens->Current());
  ASSERT_EQ(ErrorWith(client), "");
  client.tokens->Replace("another token");
  EXPECT_FALSE(transport_->Ask(peer_, "?", Ample()));
}

TEST_F(NetHandshake, TheTokenIsNotSentAndAServerMustProveItToo) {
  const Listener listener = Listener::Open({"127.0.0.1", 0}).value();
  peer_.address = HostPort{"127.0.0.1", listener.port()}.Text();
  const std::jthread echo([&] {
    Connection connection(listener.Accept(Ample()).value().socket);
    std::string hello(48, '\0');
    std::array slices = {iovec{hello.data(), hello.size()}};
    ASSERT_TRUE(connection.Read(slices, Ample()));
    ASSERT_TRUE(connection.Write(std::array{iovec{hello.data(), hello.size()}}, Ample()));
    Proof proof;
    ASSERT_TRUE(connection.Expect(proof, Ample()));
    EXPECT_THAT(hello + std::string(proof.codes.at(0)),
                testing::Not(HasSubstr(credentials_.tokens->Current())));
    EXPECT_TRUE(connection.Send(proof, Ample()));
  });
  EXPECT_THAT(ErrorWith(credentials_), HasSubstr("does not know the cluster's token"));
}

TEST_F(NetHandshake, AnotherVersionOrProtocolIsNamed) {
  const Listener listener = Listener::Open({"127.0.0.1", 0}).value();
  peer_.address = HostPort{"127.0.0.1", listener.port()}.Text();
  for (auto [hello, error] : {std::pair<std::string, std::string>{{"KVTN\7\0\11\0", 8}, "7 to 9"},
                              {"HTTP/1.1 400", "does not speak the protocol"}}) {
    hello.resize(48);
    const std::jthread other([&, slice = iovec{hello.data(), hello.size()}] {
      const auto socket = listener.Accept(Ample()).value().socket;
      EXPECT_TRUE(socket->Write(std::array{slice}, Ample()) && socket->HungUp(Ample()));
    });
    EXPECT_THAT(ErrorWith(credentials_), HasSubstr(error));
  }
}

TEST_F(NetHandshake, BeyondLoopbackNeedsTlsOrATrustedFabric) {
  const std::string host = "127.1";  // It leads to loopback, but is not spelt so.
  Serve({MemoryTier(kMiB)});
  EXPECT_THAT(PeerServer::Listen({host, 0}, credentials_, session_->pool(), {}).error().message,
              HasSubstr("beyond loopback"));
  peer_.address = HostPort{host, server_->port()}.Text();
  EXPECT_THAT(ErrorWith(credentials_), HasSubstr("beyond loopback"));
  EXPECT_EQ(ErrorWith({.tokens = credentials_.tokens, .trusted_fabric = true}), "");
  peer_.address = HostPort{"localhost", server_->port()}.Text();
  EXPECT_EQ(ErrorWith(credentials_), "");
}

TEST_F(NetHandshake, BlocksMoveOverTls) {
  config_.host.socket = root_ / "socket";
  credentials_.tls = KeysFor("IP:127.0.0.1");
  Serve({MemoryTier(32 * kMiB)});
  for (const auto& [count, size] : {std::pair<size_t, size_t>{300, 100}, {5, kMiB + 3}}) {
    const Names keys = Chain(std::to_string(size), count);
    EXPECT_THAT(Store(keys, size), Each(WriteState::kStored)) << Failure();
    EXPECT_THAT(Fetch(keys, size), AllAre(Status::kOk)) << Failure();
  }
  EXPECT_THAT(ErrorWith(WithTls(std::nullopt)), HasSubstr("it uses TLS, and this node does not"));
  EXPECT_THAT(ErrorWith({WithToken("a guess").tokens, credentials_.tls}), HasSubstr("wrong token"));
}

TEST_F(NetHandshake, ACertificateMustBeTrustedAndNameThePeer) {
  TlsKeys keys = KeysFor("DNS:cache.example");
  credentials_.tls = keys;
  Serve({MemoryTier(kMiB)});
  EXPECT_THAT(ErrorWith(WithTls(keys)), HasSubstr("mismatch"));
  keys.server_name = "cache.example";
  EXPECT_EQ(ErrorWith(WithTls(keys)), "");
  keys.ca = KeysFor("DNS:cache.example").ca;
  EXPECT_THAT(ErrorWith(WithTls(keys)), HasSubstr("self-signed"));
}

TEST_F(NetHandshake, MutualTlsRefusesAClientWithNoTrustedCertificate) {
  TlsKeys keys = KeysFor("IP:127.0.0.1");
  keys.mutual = true;
  credentials_.tls = keys;
  Serve({MemoryTier(kMiB)});
  EXPECT_EQ(ErrorWith(WithTls(keys)), "");
  EXPECT_NE(ErrorWith(WithTls(TlsKeys{.ca = keys.ca})), "");
  const TlsKeys other = KeysFor("IP:127.0.0.1");
  EXPECT_NE(ErrorWith(WithTls(TlsKeys{keys.ca, other.cert, other.key, true})), "");
  EXPECT_THAT(
      TcpTransport::Open(WithTls(TlsKeys{keys.ca, keys.cert, other.key, true}), 1).error().message,
      HasSubstr("cannot use cert_file with key_file"));
}

}  // namespace
}  // namespace kvtier::net

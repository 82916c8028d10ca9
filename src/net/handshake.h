#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/connection.h"
#include "net/credentials.h"
#include "net/tls.h"

namespace kvtier::net {

/// One end's way to start a connection: versions, then TLS, then proof of a token. Thread-safe.
class Handshake {
 public:
  /// Fails with kConfig.
  static Result<Handshake> For(Credentials credentials, Tls::End end);

  using Proven = std::vector<std::string>;

  /// Returns the tokens that the other end, `host`, has shown that it knows.
  Result<Proven> Run(Connection& connection, const std::string& host, Deadline deadline) const;

  /// Fails, with kConfig and the remedy, where Credentials::MayReach() is false.
  [[nodiscard]] Result<> CheckReach(const std::string& host) const;
  [[nodiscard]] Tokens& tokens() const { return *credentials_.tokens; }

 private:
  /// Returns both ends' greetings, the client's first.
  Result<std::string> Greet(Socket& socket, Deadline deadline) const;
  Result<Proven> Prove(Connection& connection, std::string_view transcript,
                       Deadline deadline) const;
  Result<Proven> Verify(Connection& connection, std::string_view transcript,
                        Deadline deadline) const;

  Credentials credentials_;
  bool serves_ = false;
  std::optional<Tls> tls_;
};

}  // namespace kvtier::net

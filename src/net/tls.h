#pragma once

#include <array>
#include <memory>
#include <string>

#include "net/credentials.h"
#include "net/stream.h"

struct ssl_ctx_st;

namespace kvtier::net {

/// A secret that only the two ends of one TLS session share.
using SessionBinding = std::array<unsigned char, 32>;

/// One end's side of TLS 1.3. Thread-safe.
class Tls {
 public:
  enum class End : uint8_t { kClient, kServer };

  /// Fails with kConfig.
  static Result<Tls> Load(const TlsKeys& keys, End end);

  /// Shakes hands over `below`, which must outlive the result. A client checks that the certificate
  /// is for the config's `server_name`, or else for `host`.
  Result<std::unique_ptr<Stream>> Secure(Stream& below, const std::string& host,
                                         SessionBinding& binding, Deadline deadline) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
  End end_ = End::kClient;
  std::string server_name_;
};

}  // namespace kvtier::net

#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/address.h"
#include "cluster/master/master.h"
#include "net/credentials.h"

namespace kvtier::cluster {

inline constexpr uint16_t kDefaultMasterPort = 15558;

struct RedisOptions {
  /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] for each shard. The first has the registry as
  /// well. With none, the state is in memory.
  std::vector<std::string> urls;
  std::filesystem::path password_file;  ///< For the URLs that have no password.
  std::string prefix = "kvtier";        ///< Of every key, so that clusters can share a server.
  std::chrono::milliseconds timeout{1000};
};

struct MasterServerOptions {
  HostPort listen{"127.0.0.1", kDefaultMasterPort};
  net::Credentials credentials;
  MasterOptions master;
  RedisOptions redis;
};

/// A master that answers over gRPC until it is destroyed.
class MasterServer {
 public:
  /// Fails with kConfig, naming the missing packages, in a build without gRPC.
  static Result<std::unique_ptr<MasterServer>> Start(const MasterServerOptions& options);

  MasterServer() = default;
  MasterServer(const MasterServer&) = delete;
  MasterServer& operator=(const MasterServer&) = delete;
  virtual ~MasterServer() = default;

  /// With the real port, if 0 was asked for.
  [[nodiscard]] virtual HostPort address() const = 0;
  virtual Master& master() = 0;
};

}  // namespace kvtier::cluster

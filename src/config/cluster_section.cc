#include "config/cluster_section.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/address.h"
#include "block/identity.h"
#include "config/rules.h"

namespace kvtier::config {
namespace {

constexpr size_t kMaxTags = 32;

void ReadTls(const Section& section, ClusterConfig& cluster, Source& source) {
  const std::optional<Value> value = section.Find("tls");
  if (!value) return;
  if (value->node().kind == Node::Kind::kScalar) {
    if (value->Bool())
      throw value->Mismatch("false, or a map with ca_file, cert_file and key_file");
    cluster.trusted_fabric = true;
    return;
  }
  const Section keys = section.Child("tls", kTls);
  source.Remember(keys);
  constexpr std::string_view kExpected = "the path of a PEM file";
  TlsConfig& tls = cluster.tls.emplace();
  tls.ca_file = source.ReadPathIfAny(keys, "ca_file", kExpected);
  tls.cert_file = source.ReadPathIfAny(keys, "cert_file", kExpected);
  tls.key_file = source.ReadPathIfAny(keys, "key_file", kExpected);
  keys.Read("mutual", tls.mutual);
  keys.ReadText("server_name", "a host name", tls.server_name);
}

void CheckHostIfSet(const std::string& host, const Place& place) {
  if (!host.empty() && !IsHost(host))
    throw Problem(place, "{} is not a host name or an IP address; it takes no port", Quote(host));
}

void CheckReach(const ClusterConfig& cluster) {
  const Place master = At("cluster", "master");
  if (cluster.masters.empty()) throw Problem(master, "cluster needs a master: its HOST:PORT");
  std::vector<std::string> hosts = {cluster.address, cluster.listen};
  for (const std::string& text : cluster.masters) {
    const std::optional<HostPort> parsed = HostPort::Parse(text);
    if (!parsed || parsed->port == 0)
      throw Problem(master, "master is {}, but must be HOST:PORT, such as 10.0.0.1:15558",
                    Quote(text));
    hosts.push_back(parsed->host);
  }
  CheckHostIfSet(cluster.address, At("cluster", "address"));
  CheckHostIfSet(cluster.listen, At("cluster", "listen"));
  if (cluster.address == "0.0.0.0" || cluster.address == "::") {
    throw Problem(
        At("cluster", "address"),
        "peers cannot dial {}; give this node's own address, and bind every one with listen",
        cluster.address);
  }
  const Place tls = At("cluster", "tls");
  if (cluster.tls && cluster.trusted_fabric) throw Problem(tls, "tls is both on and off");
  if (cluster.tls && cluster.rdma == RdmaUse::kRequired)
    throw Problem(At("cluster", "rdma"), "RDMA is not encrypted, so it needs \"tls: false\"");
  for (const std::string& host : hosts) {
    if (cluster.tls || cluster.trusted_fabric || host.empty() || IsLoopback(host)) continue;
    throw Problem(tls,
                  "{} is beyond loopback, so cluster needs tls: {{ca_file, cert_file, key_file}}, "
                  "or \"tls: false\" on a trusted fabric",
                  Quote(host));
  }
}

void CheckTls(const TlsConfig& tls) {
  for (const auto& [key, file] :
       {std::pair{"ca_file", &tls.ca_file}, std::pair{"cert_file", &tls.cert_file},
        std::pair{"key_file", &tls.key_file}}) {
    if (file->empty()) throw Problem(At("cluster.tls", key), "tls needs a {}", key);
    CheckPath(file->native(), At("cluster.tls", key));
  }
  CheckHostIfSet(tls.server_name, At("cluster.tls", "server_name"));
}

}  // namespace

void ReadCluster(const Section& section, Config& config, Source& source) {
  source.Remember(section);
  ClusterConfig& cluster = config.cluster.emplace();
  cluster.masters = section.ReadTexts("master", "HOST:PORT");
  section.ReadText("node_id", "a name", cluster.node_id);
  section.ReadText("address", "a host name or an IP address", cluster.address);
  section.ReadText("listen", "a host name or an IP address", cluster.listen);
  section.Read(kPort, cluster.port);
  if (const auto value = section.Find("tags")) {
    const Section tags(*value);
    for (const Value& tag : tags.entries()) cluster.tags[tag.name()] = tag.Text("a word");
  }
  const std::filesystem::path default_token = source.environment().DefaultTokenFile();
  cluster.token_file = source.ReadPathIfAny(section, "token_file", kTokenExpected);
  if (cluster.token_file.empty()) cluster.token_file = default_token;
  ReadTls(section, cluster, source);
  section.Read("rdma", kRdmaUses, cluster.rdma);
  cluster.network_devices = section.ReadTexts("network_devices", "a device such as mlx5_0:1");
  section.Read(kStreams, cluster.streams);
  section.Read("cache_remote_fetches", cluster.cache_remote_fetches);
  section.Read("storage_only", cluster.storage_only);
  section.Read(kReplicas, cluster.replicas);
  section.Read("placement", kPutPlacements, cluster.placement);
  section.Read("affinity", kPutAffinities, cluster.affinity);

  if (!config.host.socket.empty() || UsesPersistentTier(config)) return;
  const uint64_t name =
      Hash64(fmt::format("{} {}", fmt::join(cluster.masters, " "), cluster.node_id));
  config.host.socket = default_token.parent_path() / fmt::format("{:016x}.sock", name);
}

void CheckCluster(const Config& config) {
  if (!config.cluster) return;
  const ClusterConfig& cluster = *config.cluster;
  CheckReach(cluster);
  if (cluster.tls) CheckTls(*cluster.tls);
  if (!cluster.node_id.empty()) CheckName(cluster.node_id, "node", At("cluster", "node_id"));
  const Place tags = At("cluster", "tags");
  if (cluster.tags.size() > kMaxTags)
    throw Problem(tags, "there are {} tags, but the limit is {}", cluster.tags.size(), kMaxTags);
  for (const auto& [name, value] : cluster.tags) {
    CheckName(name, "tag", tags);
    if (!value.empty()) CheckName(value, "tag", tags);
  }
  for (const std::string& device : cluster.network_devices)
    CheckName(device, "device", At("cluster", "network_devices"));
  if (cluster.token_file.empty())
    throw Problem(At("cluster", "token_file"), "cluster needs a token_file");
  CheckPath(cluster.token_file.native(), At("cluster", "token_file"));
  kPort.Check(cluster.port, At("cluster", kPort.key));
  kStreams.Check(cluster.streams, At("cluster", kStreams.key));
  kReplicas.Check(cluster.replicas, At("cluster", kReplicas.key));
  if (config.host.socket.empty() && !UsesPersistentTier(config)) {
    throw Problem(
        At("host", "socket"),
        "a node with no persistent tier needs host.socket, the path where its processes meet");
  }
}

}  // namespace kvtier::config

#include "config/host_reader.h"

#include <filesystem>
#include <map>
#include <string>

#include "config/rules.h"

namespace kvtier::config {
namespace {

constexpr std::string_view kSocketExpected = "a socket's path, such as /run/kvtier/pool.sock";
constexpr std::string_view kNameExpected = "a name such as \"search\"";

std::map<std::string, uint64_t> ReadQuotas(const Value& value, const Config& config,
                                           Source& source) {
  std::map<std::string, uint64_t> quotas;
  if (value.node().kind == Node::Kind::kScalar) {
    const uint64_t bytes = ToBytes(value.Number(kQuotaGb));
    for (const TierConfig* tier : TiersInUse(config)) quotas[tier->name] = bytes;
    return quotas;
  }
  if (value.node().kind != Node::Kind::kMap) {
    throw value.Mismatch("a number of GiB, or a map such as {dram: 2, disk: 100}");
  }
  const Section by_tier(value);
  source.Remember(by_tier);
  for (const Value& entry : by_tier.entries()) {
    const Value quota(entry.node(), "quota_gb of " + Quote(entry.name()), entry.place());
    quotas[entry.name()] = ToBytes(quota.Number(kQuotaGb));
  }
  return quotas;
}

TenantConfig ReadTenant(const Value& item, const Config& config, Source& source) {
  const Section section(item);
  source.Remember(item.place().key, item);
  source.Remember(section);

  TenantConfig tenant;
  if (const auto name = section.Find("name")) tenant.name = name->Text(kNameExpected);
  section.CheckKeys(kTenant, tenant.name.empty() ? "a tenant" : "tenant " + Quote(tenant.name));
  if (const auto quota = section.Find(kQuotaGb.key))
    tenant.quota_bytes = ReadQuotas(*quota, config, source);
  section.Read("borrow", tenant.borrow);
  section.ReadList(kUids, tenant.uids);
  tenant.token_file = source.ReadPathIfAny(section, "token_file", kTokenExpected);
  return tenant;
}

}  // namespace

HostConfig ReadHost(const Section& section, const Config& config, Source& source) {
  source.Remember(section);
  HostConfig host;
  host.socket = source.ReadPathIfAny(section, "socket", kSocketExpected);
  section.Read("attach_only", host.attach_only);
  section.Read("auto_start", host.auto_start);
  const std::optional<Value> program = section.Find("executable");
  host.executable =
      program ? source.ReadProgram(*program) : source.environment().defaults.executable;
  if (const auto idle = section.Find(kIdleExitS.key)) host.idle_exit_s = idle->Number(kIdleExitS);

  if (const auto tenant = section.Find("tenant")) {
    host.tenant = tenant->Text(kNameExpected);
    // A template that left it blank would otherwise share the default tenant's blocks.
    if (host.tenant.empty())
      throw tenant->Mismatch("a name; leave it out to be the default tenant");
  }
  host.token_file = source.ReadPathIfAny(section, "token_file", kTokenExpected);
  host.tenant_socket = source.ReadPathIfAny(section, "tenant_socket", kSocketExpected);
  if (const auto tenants = section.Find("tenants")) {
    for (const Value& item : tenants->Items("a list, with \"- \" before each tenant")) {
      host.tenants.push_back(ReadTenant(item, config, source));
    }
  }
  return host;
}

}  // namespace kvtier::config

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "config/rules.h"

namespace kvtier::config {
namespace {

constexpr size_t kMaxTenants = 255;

std::string TenantKey(size_t index) { return fmt::format("host.tenants[{}]", index); }

Place QuotaPlace(size_t tenant, std::string_view tier) {
  return {fmt::format("{}.{}.{}", TenantKey(tenant), kQuotaGb.key, tier)};
}

/// A disabled tier may keep its quota, so that one word turns a tier off.
void CheckQuotaNamesATier(const Config& config, const std::string& name, const Place& place) {
  std::vector<std::string_view> in_use;
  for (const TierConfig* tier : TiersInUse(config)) in_use.emplace_back(tier->name);
  if (std::ranges::count(in_use, name) + std::ranges::count(config.tiers, name, &TierConfig::name) >
      0)
    return;
  if (config.fallback_local && config.fallback_local->name == name) {
    throw Problem(place,
                  "{} takes no quota while a tier is enabled: it follows the first disk tier's",
                  Quote(name));
  }
  throw Problem(place, "unknown tier {} in quota_gb ({})", Quote(name), Suggest(name, in_use));
}

void CheckQuotas(const Config& config, size_t index) {
  const TenantConfig& tenant = config.host.tenants[index];
  const Place place = At(TenantKey(index), kQuotaGb.key);
  for (const auto& [name, bytes] : tenant.quota_bytes) {
    CheckName(name, "tier", place);
    CheckQuotaNamesATier(config, name, QuotaPlace(index, name));
    kQuotaGb.Check(InGibibytes(bytes), QuotaPlace(index, name));
  }
  for (const TierConfig* tier : TiersInUse(config)) {
    const auto quota = tenant.quota_bytes.find(tier->name);
    if (quota == tenant.quota_bytes.end()) {
      throw Problem(place,
                    "tenant {} needs a quota_gb for tier {}: give one for each enabled tier, or "
                    "one number for all",
                    Quote(tenant.name), Quote(tier->name));
    }
    if (quota->second == 0 && !tenant.borrow) {
      throw Problem(QuotaPlace(index, tier->name),
                    "tenant {} could store nothing in tier {}; raise its quota_gb above 0, or set "
                    "\"borrow: true\"",
                    Quote(tenant.name), Quote(tier->name));
    }
  }
}

/// Eviction goes down to the low watermark, so no more than that can be guaranteed.
void CheckQuotasFit(const std::vector<TenantConfig>& tenants, const TierConfig& tier) {
  if (!tier.capacity_bytes) return;
  // The capacity was rounded down to a byte, which must not refuse 0.09 GiB as 0.9 of 0.1 GiB.
  const double share = static_cast<double>(*tier.capacity_bytes + 1) * tier.low_watermark;
  const uint64_t limit = std::min(*tier.capacity_bytes, static_cast<uint64_t>(share));
  uint64_t total = 0;
  for (size_t i = 0; i < tenants.size(); ++i) {
    total += tenants[i].quota_bytes.at(tier.name);
    if (total <= limit) continue;
    throw Problem(
        QuotaPlace(i, tier.name),
        "with tenant {}, the quotas on tier {} add up to {:.7g} GiB, but it can guarantee only "
        "{:.7g} (capacity_gb times low_watermark); lower a quota or raise the capacity",
        Quote(tenants[i].name), Quote(tier.name), InGibibytes(total), InGibibytes(limit));
  }
}

void CheckTenants(const Config& config) {
  const std::vector<TenantConfig>& tenants = config.host.tenants;
  if (tenants.empty()) return;
  if (tenants.size() > kMaxTenants) {
    throw Problem(At("host", "tenants"), "there are {} tenants, but the limit is {}",
                  tenants.size(), kMaxTenants);
  }
  if (TiersInUse(config).empty()) {
    throw Problem(At("host", "tenants"),
                  "no tier is enabled for tenants to share; list them in the owner's config");
  }
  std::set<std::string_view> names;
  for (size_t i = 0; i < tenants.size(); ++i) {
    const TenantConfig& tenant = tenants[i];
    const std::string section = TenantKey(i);
    CheckName(tenant.name, "tenant", At(section, "name"));
    if (!names.insert(tenant.name).second) {
      throw Problem(At(section, "name"), "duplicate tenant name {}; give each tenant its own",
                    Quote(tenant.name));
    }
    CheckQuotas(config, i);
    for (const uint32_t uid : tenant.uids) kUids.Check(uid, At(section, kUids.key));
    CheckPathIfSet(tenant.token_file, At(section, "token_file"));
  }
  for (const TierConfig* tier : TiersInUse(config)) CheckQuotasFit(tenants, *tier);
}

/// Checks who this process says that it is.
void CheckIdentity(const HostConfig& host) {
  const Place token = At("host", "token_file");
  CheckPathIfSet(host.token_file, token);
  if (!host.token_file.empty()) {
    std::vector<std::string_view> missing;
    if (host.tenant.empty()) missing.emplace_back("tenant");
    if (host.socket.empty()) missing.emplace_back("socket");
    if (!host.attach_only) missing.emplace_back("\"attach_only: true\"");
    if (!missing.empty()) {
      throw Problem(token,
                    "token_file proves a tenant at an owner's tenant_socket, so host also needs {}",
                    Join(missing));
    }
  }
  if (host.tenant.empty()) return;
  const Place place = At("host", "tenant");
  CheckName(host.tenant, "tenant", place);
  std::vector<std::string_view> names;
  names.reserve(host.tenants.size());
  for (const TenantConfig& tenant : host.tenants) names.emplace_back(tenant.name);
  if (host.IsPureClient() || std::ranges::count(names, host.tenant) > 0) return;
  throw Problem(place, "tenant {} is not in host.tenants ({})", Quote(host.tenant),
                names.empty() ? "list it there or, to join another's pool, give socket and "
                                "\"attach_only: true\" without auto_start"
                              : Suggest(host.tenant, names));
}

void CheckSockets(const Config& config) {
  const HostConfig& host = config.host;
  const Place tenant_socket = At("host", "tenant_socket");
  CheckPathIfSet(host.socket, At("host", "socket"));
  CheckPathIfSet(host.tenant_socket, tenant_socket);
  const bool is_private = host.socket.empty() && !UsesPersistentTier(config);
  for (const auto& [key, is_set] :
       {std::pair{"attach_only", host.attach_only}, std::pair{"auto_start", host.auto_start},
        std::pair{"tenant_socket", !host.tenant_socket.empty()}}) {
    if (is_private && is_set) {
      throw Problem(At("host", key),
                    "{} needs a shared pool, but with no persistent tier this one is private; add "
                    "host.socket, the path where its processes meet",
                    key);
    }
  }
  if (host.tenant_socket.empty()) return;
  if (host.tenants.empty()) {
    throw Problem(tenant_socket, "tenant_socket admits only tenants, but host.tenants lists none");
  }
  if (!host.socket.empty() && Identify(host.socket) == Identify(host.tenant_socket)) {
    throw Problem(tenant_socket, "tenant_socket and socket are both {}; give each its own path",
                  Quote(host.socket.native()));
  }
}

}  // namespace

void CheckHost(const Config& config) {
  const HostConfig& host = config.host;
  CheckSockets(config);
  CheckPath(host.executable.native(), At("host", "executable"));
  if (host.idle_exit_s) kIdleExitS.Check(*host.idle_exit_s, At("host", kIdleExitS.key));
  CheckTenants(config);
  CheckIdentity(host);
}

}  // namespace kvtier::config

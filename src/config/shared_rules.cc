#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "config/rules.h"
#include "config/schema.h"

// A password may have strayed into a host, a URL, a bucket or credentials_env, so no message shows
// one of those that is refused.

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxWordBytes = 255;
constexpr size_t kMaxPrefixBytes = 800;  // Leaves room for our names in S3's 1,024.
constexpr size_t kMaxKeyIdBytes = 2048;

/// Whether `text` is some ASCII letters, digits and `others`.
bool IsWord(std::string_view text, std::string_view others, size_t max_bytes = kMaxWordBytes) {
  return !text.empty() && text.size() <= max_bytes && std::ranges::all_of(text, [others](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           others.find(c) != std::string_view::npos;
  });
}

/// A name, an IPv4 address or an IPv6 one in brackets, and perhaps a port.
bool IsHostAndPort(std::string_view text) {
  if (const size_t colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']')) {
    uint16_t port = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + colon + 1, end, port).ptr != end || port == 0) return false;
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']'))
    return IsWord(text.substr(1, text.size() - 2), ":.");
  return IsWord(text, "._-");
}

bool IsEndpoint(std::string_view url) {
  if (!url.starts_with("http://") && !url.starts_with("https://")) return false;
  url.remove_prefix(url.find('/') + 2);
  const size_t path = std::min(url.find('/'), url.size());
  return IsHostAndPort(url.substr(0, path)) &&
         (path == url.size() || IsWord(url.substr(path), "/._~%-"));
}

void CheckNoControls(std::string_view section, std::string_view key, std::string_view text) {
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    throw Problem(At(section, key), "{} is {}, but must have no control characters", key,
                  Quote(text));
  }
}

void CheckRest(const OntapRestConfig& rest, std::string_view section) {
  if (!IsHostAndPort(rest.host)) {
    throw Problem(At(section, "host"),
                  "rest needs a host, written as HOST or HOST:PORT with no https://, user or path");
  }
  CheckNoControls(section, "svm", rest.svm);
  if (!rest.ca_file.empty()) CheckPath(rest.ca_file.native(), At(section, "ca_file"));
  if (!rest.credentials_env.empty() && !IsWord(rest.credentials_env, "_")) {
    throw Problem(At(section, "credentials_env"),
                  "credentials_env must be the name of a variable that holds user:password, such "
                  "as ONTAP_CREDENTIALS, with no \"$\"");
  }
}

void CheckOntap(const OntapConfig& ontap, std::string_view section) {
  CheckNoControls(section, "qos_policy", ontap.qos_policy);
  if (ontap.rest) CheckRest(*ontap.rest, At(section, "rest").key);
}

void CheckPrefix(const std::string& prefix, std::string_view section) {
  CheckNoControls(section, "prefix", prefix);
  if (prefix.size() > kMaxPrefixBytes) {
    throw Problem(At(section, "prefix"), "prefix has {} bytes, but the limit is {}", prefix.size(),
                  kMaxPrefixBytes);
  }
  for (const fs::path& segment : fs::path(prefix)) {
    if (segment != "." && segment != "..") continue;
    throw Problem(At(section, "prefix"), "prefix is {}, but must have no {} between slashes",
                  Quote(prefix), Quote(segment.native()));
  }
}

void CheckEncryption(const S3Config& s3, std::string_view section) {
  const std::string& kind = s3.server_side_encryption;
  if (!kind.empty() && std::ranges::count(kEncryptions, kind) == 0) {
    throw Problem(At(section, "server_side_encryption"), "unknown server_side_encryption {} ({})",
                  Quote(kind), Suggest(kind, kEncryptions));
  }
  if (s3.sse_kms_key_id.empty()) return;
  const Place place = At(section, "sse_kms_key_id");
  if (!kind.starts_with("aws:kms")) {
    throw Problem(place,
                  "sse_kms_key_id needs a server_side_encryption of aws:kms or aws:kms:dsse");
  }
  if (!IsWord(s3.sse_kms_key_id, ":/._-", kMaxKeyIdBytes)) {
    throw Problem(place, "sse_kms_key_id must be a KMS key's id, ARN or alias");
  }
}

void CheckS3(const TierConfig& tier, std::string_view section) {
  const S3Config& s3 = tier.s3;
  if (s3.bucket.empty())
    throw Problem(At(section, "bucket"), "tier {} needs a bucket", Quote(tier.name));
  if (!IsWord(s3.bucket, "._-") || s3.bucket.starts_with('.')) {
    throw Problem(At(section, "bucket"),
                  "bucket must be a bare name of letters, digits, \".\", \"_\" and \"-\", with no "
                  "s3://; a folder goes in prefix");
  }
  CheckPrefix(s3.prefix, section);
  if (!s3.region.empty() && !IsWord(s3.region, "_-")) {
    throw Problem(At(section, "region"), "region is {}, but must be a name such as us-east-1",
                  Quote(s3.region));
  }
  if (!s3.endpoint_url.empty() && !IsEndpoint(s3.endpoint_url)) {
    throw Problem(
        At(section, "endpoint_url"),
        "endpoint_url must be an http:// or https:// URL such as https://s3.example:9000, "
        "with no user, password or query");
  }
  kMultipartParallelism.Check(s3.multipart_parallelism, At(section, kMultipartParallelism.key));
  CheckEncryption(s3, section);
  CheckPath(s3.python.native(), At(section, "python"));
}

std::string_view WithoutOuterSlashes(std::string_view text) {
  while (text.starts_with('/')) text.remove_prefix(1);
  while (text.ends_with('/')) text.remove_suffix(1);
  return text;
}

}  // namespace

void CheckMount(const TierConfig& tier, std::string_view section) {
  if (tier.mount.empty()) {
    if (IsDisk(tier.type) || (tier.type == TierType::kOntap && !tier.paths.empty())) return;
    throw Problem(At(section, "mount"), "tier {} needs a mount{}: where the export is mounted",
                  Quote(tier.name), tier.type == TierType::kOntap ? " or a path" : "");
  }
  CheckPath(tier.mount.native(), At(section, "mount"));
  for (const fs::path& path : tier.paths) {
    const fs::path within = Spelling(path).lexically_relative(Spelling(tier.mount));
    if (!within.empty() && *within.begin() != "..") continue;
    throw Problem(At(section, "path"), "path {} is outside mount {}; give a directory inside it",
                  Quote(path.native()), Quote(tier.mount.native()));
  }
}

void CheckSharedTier(const TierConfig& tier, std::string_view section) {
  if (tier.type == TierType::kS3) {
    CheckS3(tier, section);
    return;
  }
  CheckMount(tier, section);
  if (tier.type == TierType::kOntap) CheckOntap(tier.ontap, section);
}

void CheckBucketsDiffer(const Config& config) {
  using Text = std::string_view;
  std::map<std::tuple<Text, Text, Text>, Text> users;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    const TierConfig& tier = config.tiers[i];
    if (!tier.enabled || tier.type != TierType::kS3) continue;
    const S3Config& s3 = tier.s3;
    const auto [user, added] = users.try_emplace(
        {WithoutOuterSlashes(s3.endpoint_url), s3.bucket, WithoutOuterSlashes(s3.prefix)},
        tier.name);
    if (added) continue;
    throw Problem(At(TierKey(i), "bucket"),
                  "bucket {} with prefix {} is named twice: tier {} already uses it",
                  Quote(s3.bucket), Quote(s3.prefix), Quote(user->second));
  }
}

}  // namespace kvtier::config

#include "object/s3/address.h"

#include "base/error.h"
#include "object/http.h"

namespace kvtier::s3 {
namespace {

bool IsAws(std::string_view host) {
  return host.starts_with("s3") &&
         (host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn"));
}

// With a dot in it, the name would not match the server's wildcard certificate.
bool IsHostLabel(std::string_view bucket) {
  return bucket.size() <= 63 &&
         bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

}  // namespace

Result<std::string> BucketUrl(const S3Config& config, const Profile& profile) {
  if (EscapeUrl(profile.region) != profile.region)
    return Fail(ErrorCode::kConfig, "\"{}\" is not the name of a region", profile.region);
  std::string_view host = config.endpoint_url.empty() ? profile.endpoint : config.endpoint_url;
  const std::string_view scheme = host.starts_with("http://") ? "http://" : "https://";
  // The message leaves the URL out, since it may hold a password.
  if (!host.starts_with(scheme) || host.find_first_of("@?# ") != std::string::npos)
    return Fail(ErrorCode::kConfig, "the S3 endpoint must look like https://HOST[:PORT][/PATH]");
  host.remove_prefix(scheme.size());
  while (host.ends_with('/')) host.remove_suffix(1);
  const bool in_host =
      profile.addressing_style == "virtual" ||
      (profile.addressing_style != "path" && config.endpoint_url.empty() && IsAws(host));
  if (in_host && IsHostLabel(config.bucket))
    return fmt::format("{}{}.{}", scheme, config.bucket, host);
  return fmt::format("{}{}/{}", scheme, host, EscapeUrl(config.bucket));
}

std::string RootKey(const S3Config& config) {
  const bool is_folder = config.prefix.empty() || config.prefix.ends_with('/');
  return fmt::format("{}{}kvtier-objects-1/", config.prefix, is_folder ? "" : "/");
}

}  // namespace kvtier::s3

#include "object/s3/signature.h"

#include <fmt/core.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <map>

namespace kvtier::s3 {
namespace {

constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";
constexpr std::string_view kUnsigned = "UNSIGNED-PAYLOAD";  // Records carry their own checksums.

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string Sha256(std::string_view text) {
  std::array<unsigned char, crypto_hash_sha256_BYTES> hash{};
  crypto_hash_sha256(hash.data(), Bytes(text), text.size());
  return {hash.begin(), hash.end()};
}

std::string Hmac(std::string_view key, std::string_view text) {
  crypto_auth_hmacsha256_state state;
  std::array<unsigned char, crypto_auth_hmacsha256_BYTES> code{};
  crypto_auth_hmacsha256_init(&state, Bytes(key), key.size());
  crypto_auth_hmacsha256_update(&state, Bytes(text), text.size());
  crypto_auth_hmacsha256_final(&state, code.data());
  return {code.begin(), code.end()};
}

std::string Hex(std::string_view bytes) {
  std::string hex(2 * bytes.size(), '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, Bytes(bytes), bytes.size());
  return hex;
}

}  // namespace

void Sign(HttpRequest& request, const Access& access, std::time_t now) {
  std::tm utc{};
  gmtime_r(&now, &utc);
  const std::string day =
      fmt::format("{}{:02}{:02}", 1900 + utc.tm_year, 1 + utc.tm_mon, utc.tm_mday);
  const std::string time =
      fmt::format("{}T{:02}{:02}{:02}Z", day, utc.tm_hour, utc.tm_min, utc.tm_sec);

  const std::string_view url = std::string_view(request.url).substr(request.url.find("//") + 2);
  const size_t path = url.find('/');
  const size_t query = std::min(url.find('?'), url.size());
  request.headers.push_back(fmt::format("host: {}", url.substr(0, path)));
  request.headers.push_back(fmt::format("x-amz-content-sha256: {}", kUnsigned));
  request.headers.push_back("x-amz-date: " + time);
  if (!access.token.empty()) request.headers.push_back("x-amz-security-token: " + access.token);

  std::map<std::string_view, std::string_view> sorted;
  for (const std::string_view header : request.headers)
    sorted.emplace(header.substr(0, header.find(':')), header.substr(header.find(':') + 2));
  std::string names;
  std::string lines;
  for (const auto& [name, value] : sorted) {
    names.append(names.empty() ? "" : ";").append(name);
    lines += fmt::format("{}:{}\n", name, value);
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, url.substr(path, query - path),
                  url.substr(std::min(query + 1, url.size())), lines, names, kUnsigned);

  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, access.region);
  const std::string key =
      Hmac(Hmac(Hmac(Hmac("AWS4" + access.secret, day), access.region), "s3"), "aws4_request");
  const std::string signature = Hex(
      Hmac(key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, time, scope, Hex(Sha256(canonical)))));
  request.headers.push_back(
      fmt::format("authorization: {} Credential={}/{}, SignedHeaders={}, Signature={}", kAlgorithm,
                  access.key_id, scope, names, signature));
}

}  // namespace kvtier::s3

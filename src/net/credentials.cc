#include "net/credentials.h"

#include <algorithm>
#include <utility>

#include "base/address.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "base/token.h"

namespace kvtier::net {
namespace {

constexpr size_t kMaxTokens = 2;
constexpr auto kRereadInterval = std::chrono::seconds(1);

Result<> ReadPem(const std::filesystem::path& file, std::string& pem) {
  if (file.empty()) return {};
  Result<std::string> text = ReadFile(file);
  if (!text) return Fail(ErrorCode::kConfig, "tls: {}", text.error().message);
  if (text->find("-----BEGIN ") == std::string::npos)
    return Fail(ErrorCode::kConfig, "tls: {} is not a PEM file", file.native());
  pem = *std::move(text);
  return {};
}

}  // namespace

Result<std::shared_ptr<Tokens>> Tokens::Follow(const std::filesystem::path& file) {
  auto read = ReadTokens(file, kMaxTokens);
  KVTIER_TRY(read);
  auto tokens = std::make_shared<Tokens>();
  tokens->file_ = file;
  tokens->tokens_ = *std::move(read);
  tokens->read_at_ = Now();
  return tokens;
}

std::vector<std::string> Tokens::All() {
  std::unique_lock lock(mutex_);
  if (file_.empty() || Now() - read_at_ < kRereadInterval) return tokens_;
  read_at_ = Now();
  lock.unlock();
  auto read = ReadTokens(file_, kMaxTokens);
  if (!read) Warn("keeping the tokens that were last read: {}", read.error().message);
  lock.lock();
  if (read) tokens_ = *std::move(read);
  return tokens_;
}

std::string Tokens::Current() { return All().front(); }

bool Tokens::Accepts(std::string_view guess) {
  return std::ranges::any_of(All(),
                             [&](const std::string& token) { return TokenMatches(token, guess); });
}

void Tokens::Replace(std::string token) {
  const std::scoped_lock lock(mutex_);
  tokens_ = {std::move(token)};
}

Result<Credentials> Credentials::Load(const std::filesystem::path& token_file, bool make_token,
                                      const std::optional<TlsConfig>& tls, bool trusted_fabric) {
  if (const Result<> made = make_token ? MakeTokenIfAbsent(token_file) : Result<>(); !made)
    return Fail(ErrorCode::kConfig, "token_file: {}", made.error().message);
  auto tokens = Tokens::Follow(token_file);
  KVTIER_TRY(tokens);
  Credentials credentials{.tokens = *std::move(tokens), .trusted_fabric = trusted_fabric};
  if (!tls) return credentials;
  TlsKeys& keys =
      credentials.tls.emplace(TlsKeys{.mutual = tls->mutual, .server_name = tls->server_name});
  KVTIER_TRY(ReadPem(tls->ca_file, keys.ca));
  KVTIER_TRY(ReadPem(tls->cert_file, keys.cert));
  KVTIER_TRY(ReadPem(tls->key_file, keys.key));
  return credentials;
}

bool Credentials::MayReach(const std::string& host) const {
  return tls || trusted_fabric || IsLoopback(host);
}

}  // namespace kvtier::net

#include "host/token.h"

#include <sodium.h>

#include "base/error.h"
#include "base/filesystem.h"

namespace kvtier {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;

}  // namespace

Result<std::string> ReadToken(const std::filesystem::path& file) {
  if (file.empty()) return "";
  const auto fail = [&](std::string_view problem) {
    return Fail(ErrorCode::kConfig, "token_file {}: {}", file.native(), problem);
  };
  std::error_code error;
  const uintmax_t size = file_size(file, error);  // It refuses all but regular files.
  if (error) return fail(error.message());
  const Result<std::string> text = size <= 2 * kMaxTokenBytes ? ReadFile(file) : "";
  if (!text) return fail(text.error().message);
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  constexpr std::string_view kSpace = " \t\r\n";
  std::string_view token = *text;
  if (token.starts_with(kMark)) token.remove_prefix(kMark.size());
  token.remove_prefix(std::min(token.find_first_not_of(kSpace), token.size()));
  token = token.substr(0, token.find_last_not_of(kSpace) + 1);
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes) {
    return fail(fmt::format("a token has {} to {} bytes; `openssl rand -hex 32` makes one",
                            kMinTokenBytes, kMaxTokenBytes));
  }
  return std::string(token);
}

bool TokenMatches(std::string_view token, std::string_view guess) {
  return !token.empty() && token.size() == guess.size() &&
         sodium_memcmp(token.data(), guess.data(), token.size()) == 0;
}

}  // namespace kvtier

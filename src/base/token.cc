#include "base/token.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/filesystem.h"
#include "base/random.h"

namespace kvtier {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;

}  // namespace

Result<std::vector<std::string>> ReadTokens(const std::filesystem::path& file, size_t limit) {
  const auto fail = [&](std::string_view problem) {
    return Fail(ErrorCode::kConfig, "token_file {}: {}", file.native(), problem);
  };
  std::error_code error;
  const uintmax_t size = file_size(file, error);  // It refuses all but regular files.
  if (error) return fail(error.message());
  const Result<std::string> text = size <= 2 * limit * kMaxTokenBytes ? ReadFile(file) : "";
  if (!text) return fail(text.error().message);
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  constexpr std::string_view kSpace = " \t\r\n";
  std::string_view rest = *text;
  if (rest.starts_with(kMark)) rest.remove_prefix(kMark.size());
  std::vector<std::string> tokens;
  for (size_t start = 0; (start = rest.find_first_not_of(kSpace)) != std::string_view::npos;) {
    rest.remove_prefix(start);
    const std::string_view line = limit == 1 ? rest : rest.substr(0, rest.find('\n'));
    tokens.emplace_back(line.substr(0, line.find_last_not_of(kSpace) + 1));
    rest.remove_prefix(line.size());
  }
  if (tokens.size() > limit) return fail(fmt::format("it has more than {} tokens", limit));
  if (tokens.empty() || std::ranges::any_of(tokens, [](const std::string& token) {
        return token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes;
      })) {
    return fail(fmt::format("a token has {} to {} bytes; `openssl rand -hex 32` makes one",
                            kMinTokenBytes, kMaxTokenBytes));
  }
  return tokens;
}

Result<std::string> ReadToken(const std::filesystem::path& file) {
  if (file.empty()) return "";
  return ReadTokens(file, 1).map([](const auto& tokens) { return tokens.front(); });
}

Result<> MakeTokenIfAbsent(const std::filesystem::path& file) {
  if (std::error_code unknown; exists(file, unknown)) return {};
  if (std::error_code unknown; file.has_parent_path() && !exists(file.parent_path(), unknown))
    KVTIER_TRY(MakePrivateDirectory(file.parent_path()));
  std::array<unsigned char, 32> secret{};
  randombytes_buf(secret.data(), secret.size());
  // Linked into place whole, so that of several processes that start at once, one makes it for all.
  const std::string draft = fmt::format("{}.{:x}", file.native(), RandomId(UINT64_MAX));
  KVTIER_TRY(WriteFileDurably(draft, fmt::format("{:02x}\n", fmt::join(secret, "")), O_TRUNC));
  const int error = link(draft.c_str(), file.c_str()) == 0 ? 0 : errno;
  unlink(draft.c_str());
  if (error != 0 && error != EEXIST) return FailErrno("create", file.native(), error);
  return {};
}

bool TokenMatches(std::string_view token, std::string_view guess) {
  return !token.empty() && token.size() == guess.size() &&
         sodium_memcmp(token.data(), guess.data(), token.size()) == 0;
}

}  // namespace kvtier

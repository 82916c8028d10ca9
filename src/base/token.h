#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/status.h"

namespace kvtier {

/// A tenant's secret, without the white space or byte-order mark that an editor may have added.
/// Empty for an empty path. Fails with kConfig.
Result<std::string> ReadToken(const std::filesystem::path& file);
/// The same for a file with a token on each line, and from one to `limit` of them.
Result<std::vector<std::string>> ReadTokens(const std::filesystem::path& file, size_t limit);
/// Writes a random token to a private file.
Result<> MakeTokenIfAbsent(const std::filesystem::path& file);

/// Takes the same time however much of the guess is right. No guess matches an empty token.
bool TokenMatches(std::string_view token, std::string_view guess);

}  // namespace kvtier

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "kvtier/status.h"

namespace kvtier {

/// A tenant's secret, without the white space or byte-order mark that an editor may have added.
/// Empty for an empty path. Fails with kConfig.
Result<std::string> ReadToken(const std::filesystem::path& file);

/// Takes the same time however much of the guess is right. No guess matches an empty token.
bool TokenMatches(std::string_view token, std::string_view guess);

}  // namespace kvtier

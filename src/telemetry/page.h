#pragma once

#include <span>
#include <string_view>

namespace kvtier::telemetry {

struct PageFile {
  std::string_view path;
  std::string_view type;
  std::string_view text;
};

/// The files in page/, which cmake/telemetry.cmake builds in.
std::span<const PageFile> PageFiles();

}  // namespace kvtier::telemetry

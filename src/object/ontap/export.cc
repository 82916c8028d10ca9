#include "object/ontap/export.h"

#include <strings.h>

namespace kvtier {

std::optional<Export> ExportOf(const Mount& mount) {
  const size_t colon = mount.source.find(":/");
  const auto address = mount.Option("addr");
  if (!mount.IsNfs() || !address || colon == std::string::npos) return std::nullopt;
  // For a bind mount too, the kernel gives the server's whole path.
  return Export{std::string(*address), mount.source.substr(colon + 1)};
}

std::optional<Export> ExportOf(const Root& root) {
  std::error_code error;
  const auto inside = Below(root.mount.point, read_symlink(root.folder.path(), error));
  auto whole = ExportOf(root.mount);
  if (!inside || !whole) return std::nullopt;
  whole->path /= *inside;
  return whole;
}

std::optional<std::filesystem::path> Below(const std::filesystem::path& ancestor,
                                           const std::filesystem::path& path) {
  auto part = path.begin();
  for (const auto& expected : ancestor) {
    if (expected.empty()) continue;
    if (part == path.end() || strcasecmp(expected.c_str(), part->c_str()) != 0) return std::nullopt;
    ++part;
  }
  std::filesystem::path rest;
  for (; part != path.end(); ++part) {
    if (!part->empty()) rest /= *part;
  }
  return rest;
}

}  // namespace kvtier

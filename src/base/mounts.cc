#include "base/mounts.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/filesystem.h"
#include "base/text.h"

namespace kvtier {
namespace {

uint64_t Number(std::string_view text, int base = 10) {
  uint64_t value = 0;
  std::from_chars(text.begin(), text.end(), value, base);
  return value;
}

/// The kernel writes white space and backslashes as \ooo.
std::string Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 3 < text.size()) {
      plain += static_cast<char>(Number(text.substr(i + 1, 3), 8));
      i += 3;
    } else {
      plain += text[i];
    }
  }
  return plain;
}

}  // namespace

std::optional<std::string_view> Mount::Option(std::string_view name) const {
  for (const std::string_view option : Split(options, ',')) {
    const size_t end = std::min(option.find('='), option.size());
    if (option.substr(0, end) == name) return option.substr(std::min(end + 1, option.size()));
  }
  return std::nullopt;
}

bool Mount::IsNetwork() const {
  constexpr auto kOthers = std::to_array<std::string_view>(
      {"afs", "beegfs", "ceph", "cifs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.juicefs",
       "fuse.sshfs", "gpfs", "lustre", "smb3", "wekafs"});
  return IsNfs() || std::ranges::count(kOthers, type) > 0;
}

std::vector<Mount> ParseMounts(std::string_view mountinfo) {
  std::vector<Mount> mounts;
  for (const std::string_view line : Split(mountinfo, '\n')) {
    // id parent device root point options [tags...] - type source options
    const auto words = Split(line, ' ');
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 6 || words.end() - dash < 4) continue;
    mounts.push_back({.id = Number(words[0]),
                      .parent_id = Number(words[1]),
                      .root = Unescape(words[3]),
                      .point = Unescape(words[4]),
                      .type = Unescape(dash[1]),
                      .source = Unescape(dash[2]),
                      .options = std::string(dash[3])});
  }
  return mounts;
}

Result<std::vector<Mount>> ReadMounts() {
  return ReadFile("/proc/self/mountinfo").map(ParseMounts);
}

Result<std::vector<Mount>> MountsUnder(const Descriptor& file) {
  const auto info = ReadFile(fmt::format("/proc/self/fdinfo/{}", file.get()));
  KVTIER_TRY(info);
  auto mounts = ReadMounts();
  KVTIER_TRY(mounts);
  std::vector<Mount> chain;
  constexpr std::string_view kField = "mnt_id:\t";
  const size_t at = info->find(kField);
  if (at == std::string::npos) return chain;
  for (uint64_t id = Number(std::string_view(*info).substr(at + kField.size()));;) {
    const auto found = std::ranges::find(*mounts, id, &Mount::id);
    if (found == mounts->end()) return chain;
    id = found->parent_id;
    chain.push_back(std::move(*found));
    mounts->erase(found);
  }
}

Result<NearestFolder> OpenNearestFolder(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path whole = absolute(path, error);
  for (auto at = whole;; at = at.parent_path()) {
    const int fd = TEMP_FAILURE_RETRY(open(at.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (fd >= 0) return NearestFolder{Descriptor(fd), whole.lexically_relative(at)};
    if (errno != ENOENT || !at.has_relative_path()) return FailErrno("open", at.native());
  }
}

}  // namespace kvtier

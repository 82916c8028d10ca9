#include "config/memory_limit.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/filesystem.h"
#include "base/mounts.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

std::vector<std::string> Lines(const fs::path& file) {
  std::ifstream stream(file);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// The number after `label` on a line of `file`, times `scale`. "max" is no limit.
uint64_t ReadLimit(const fs::path& file, std::string_view label = "", uint64_t scale = 1) {
  for (const std::string& line : Lines(file)) {
    if (!line.starts_with(label)) continue;
    const size_t start = std::min(line.find_first_not_of(' ', label.size()), line.size());
    uint64_t value = 0;
    const auto parsed = std::from_chars(line.data() + start, line.data() + line.size(), value);
    if (parsed.ec == std::errc()) return value * scale;
  }
  return kNoLimit;
}

bool ListsMemory(const std::string& comma_separated) {
  return ("," + comma_separated + ",").find(",memory,") != std::string::npos;
}

/// This process's group in the v2 hierarchy, or in v1's memory hierarchy.
std::optional<fs::path> OwnGroup(const fs::path& root, bool v2) {
  for (const std::string& line : Lines(root / "proc/self/cgroup")) {  // id:controllers:group
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    if (end == std::string::npos) continue;
    const std::string controllers = line.substr(start, end - start);
    if (v2 ? controllers.empty() : ListsMemory(controllers)) return line.substr(end + 1);
  }
  return std::nullopt;
}

uint64_t GroupLimit(const fs::path& group) {
  // Past memory.high a v2 group is throttled hard. v1's memory.stat also covers ancestors that a
  // container cannot see.
  return std::min({ReadLimit(group / "memory.max"), ReadLimit(group / "memory.high"),
                   ReadLimit(group / "memory.limit_in_bytes"),
                   ReadLimit(group / "memory.stat", "hierarchical_memory_limit")});
}

/// The tightest limit from the mounted group down to the one at `relative`.
uint64_t BranchLimit(fs::path group, const fs::path& relative) {
  uint64_t limit = GroupLimit(group);
  for (const fs::path& step : relative) {
    if (step == "..") break;  // Ours is not under this mount.
    group /= step;
    limit = std::min(limit, GroupLimit(group));
  }
  return limit;
}

}  // namespace

uint64_t MemoryLimitBytes(const fs::path& root) {
  uint64_t limit = ReadLimit(root / "proc/meminfo", "MemTotal:", 1024);
  for (const Mount& mount : ParseMounts(ReadFile(root / "proc/self/mountinfo").value_or(""))) {
    const bool v2 = mount.type == "cgroup2";
    if (!v2 && !(mount.type == "cgroup" && mount.Option("memory"))) continue;
    if (const std::optional<fs::path> group = OwnGroup(root, v2)) {
      limit = std::min(limit, BranchLimit(root / mount.point.relative_path(),
                                          group->lexically_relative(mount.root)));
    }
  }
  return limit;
}

}  // namespace kvtier::config

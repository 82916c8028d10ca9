#include "host/agreement.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "host/drive.h"
#include "host/open_shared.h"

namespace kvtier {
namespace {

using wire::Folder;

std::vector<Folder> FoldersOf(const Config& config) {
  std::vector<Folder> folders;
  const auto add = [&](const TierConfig& tier) {
    if (!tier.enabled) return;
    const bool may_hang = KeepsObjects(tier);
    for (const Drive& drive : DrivesOf(tier)) {
      const auto identify = [](const Drive& its) { return IdOf(its.path); };
      FileId id;
      if (!may_hang) id = AskDrive(drive, Now() + kGlancePatience, identify).value_or(id);
      folders.push_back({drive.path.native(), id.first, id.second});
    }
  };
  std::ranges::for_each(config.tiers, add);
  if (config.fallback_local && std::ranges::none_of(config.tiers, &TierConfig::enabled))
    add(*config.fallback_local);
  return folders;
}

/// A drive that is out, or was mounted after the owner looked, can be known only by its name.
bool Same(const Folder& a, const Folder& b) {
  return (a.inode != 0 && a.device == b.device && a.inode == b.inode) || a.path == b.path;
}

std::string List(const std::vector<Folder>& folders) {
  std::string text;
  for (const Folder& folder : folders) text += (text.empty() ? "" : ", ") + folder.path;
  return text.empty() ? "none" : text;
}

std::string Differences(const Config& config, const wire::Welcome& owner) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const auto& [key, value] : ListSettings(config)) both[key].first = value;
  for (const auto& [key, value] : owner.settings) both[key].second = value;
  std::string text;
  for (const auto& [key, values] : both) {
    if (values.first == values.second) continue;
    // If a list differs, that says enough of the items that only one side has.
    const auto list = both.find(key.substr(0, key.find('[')));
    if (list != both.end() && list->first != key && list->second.first != list->second.second &&
        (values.first.empty() || values.second.empty()))
      continue;
    const auto shown = [](std::string_view value) { return value.empty() ? "unset" : value; };
    text += fmt::format("{}{} is {} here and {} there", text.empty() ? "" : "; ", key,
                        shown(values.first), shown(values.second));
  }
  return text;
}

}  // namespace

void Describe(const Config& config, wire::Welcome& welcome) {
  const std::map<std::string, std::string> settings = ListSettings(config);
  welcome.settings.assign(settings.begin(), settings.end());
  welcome.folders = FoldersOf(config);
  welcome.strict = config.durability == Durability::kStrict;
}

Result<std::string> Compare(const Config& config, const wire::Welcome& owner) {
  const auto refuse = [](const std::string& difference) {
    return Fail(ErrorCode::kConfig,
                "this config disagrees with that of the pool's owner: {}. Use the owner's config, "
                "or other directories",
                difference);
  };
  if (config.durability == Durability::kStrict && !owner.strict) {
    return refuse("storage.durability is strict here and relaxed there");
  }
  if (config.host.IsPureClient()) return "";
  // A removal through the owner would not reach a directory that it lacks.
  const std::vector<Folder> folders = FoldersOf(config);
  const auto covers = [](const std::vector<Folder>& all, const std::vector<Folder>& some) {
    return std::ranges::all_of(some, [&](const Folder& one) {
      return std::ranges::any_of(all, [&](const Folder& other) { return Same(one, other); });
    });
  };
  if (!covers(folders, owner.folders) || !covers(owner.folders, folders)) {
    return refuse(fmt::format("the directories are {} here and {} there", List(folders),
                              List(owner.folders)));
  }
  const std::string differences = Differences(config, owner);
  if (differences.empty()) return "";
  return "this config differs from that of the pool's owner, whose settings hold: " + differences;
}

}  // namespace kvtier

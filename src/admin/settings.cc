// `kvtier config`.

#include "config/settings.h"

#include <map>

#include "admin/admin.h"
#include "admin/output.h"
#include "admin/owner_line.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "config/environment.h"
#include "config/value.h"

namespace kvtier::admin {
namespace {

using config::Setting;
using config::Value;

struct Origin {
  std::string kind;  ///< "file", "variable", "machine", "default" or "owner".
  std::string where{};
};

struct Line {
  std::string key;
  std::string value;
  Origin origin;
  std::optional<std::string> owners{};  ///< If it differs.
};

/// Walks the effective settings and the file's YAML side by side.
class Tracer {
 public:
  Tracer(const config::Environment& environment, std::string file)
      : environment_(environment), file_(std::move(file)) {}

  std::vector<Line> Trace(const Config& config, const config::Node& root) {
    top_ = Value(root, "", {});
    for (const Setting& section : config::Describe(config).children)
      Walk(section, section.key, Child(top_, section.key), nullptr);
    return std::move(lines_);
  }

 private:
  static std::optional<Value> Child(const std::optional<Value>& map, std::string_view key) {
    if (!map || map->node().kind != config::Node::Kind::kMap) return std::nullopt;
    const config::Section section(*map);
    const std::optional<Value> value = section.Find(key);
    return value || key != "paths" ? value : section.Find("path");
  }

  [[nodiscard]] std::optional<Value> Item(const std::optional<Value>& list, const std::string& path,
                                          size_t index) const {
    if (list && list->node().kind == config::Node::Kind::kList) return list->Items("").at(index);
    // With no tiers listed, the second is made from the fallback's keys.
    if (path == "storage.tiers" && index == 1)
      return Child(Child(top_, "storage"), "fallback_local");
    return std::nullopt;
  }

  void Walk(const Setting& setting, const std::string& path, const std::optional<Value>& given,
            const Setting* parent) {
    using Kind = Setting::Kind;
    const bool has_names = !setting.children.empty() && !setting.children.front().key.empty();
    if (setting.kind != Kind::kSection && setting.kind != Kind::kTable) {
      std::vector<std::string_view> items;
      items.reserve(setting.children.size());
      for (const Setting& item : setting.children)
        items.emplace_back(has_names ? item.key : item.text);
      const std::string value = setting.kind == Kind::kList ? config::Join(items) : setting.text;
      lines_.push_back({path, value,
                        given ? Origin{"file", fmt::format("{}:{}", file_, given->place().line)}
                              : Derive(path, setting, *parent)});
    }
    for (size_t i = 0; has_names && i < setting.children.size(); ++i) {
      const Setting& child = setting.children[i];
      const std::string inner = fmt::format(
          fmt::runtime(setting.kind == Kind::kSection ? "{}.{}" : "{}[{}]"), path, child.key);
      // One quota may stand for those of all the tiers.
      const bool for_all = given && given->node().kind == config::Node::Kind::kScalar;
      Walk(child, inner,
           setting.kind == Kind::kList ? Item(given, path, i)
           : for_all                   ? given
                                       : Child(given, child.key),
           &setting);
    }
  }

  /// For a setting that the file does not give.
  [[nodiscard]] Origin Derive(const std::string& path, const Setting& setting,
                              const Setting& parent) const {
    const auto type = std::ranges::find(parent.children, "type", &Setting::key);
    const bool persists = std::ranges::count(parent.children, "compression", &Setting::key) > 0;
    if (setting.key == "capacity_gb" && type != parent.children.end() && !persists)
      return {"machine", "4 GiB, or a quarter of its memory limit"};
    if (setting.key == "copy_threads") return {"machine", "0 is one a core, up to 8"};
    if (setting.key == "python" && !environment_.variable("KVTIER_PYTHON").empty())
      return {"variable", "KVTIER_PYTHON"};
    if (setting.key != "paths" && path != "cluster.token_file" && path != "host.socket")
      return {"default"};
    const std::string& place =
        setting.children.empty() ? setting.text : setting.children.front().text;
    if (environment_.cache_home.is_absolute() &&
        place.starts_with(environment_.cache_home.lexically_normal().native()))
      return {"variable", "XDG_CACHE_HOME"};
    if (place.starts_with((environment_.home / ".cache").lexically_normal().native()))
      return environment_.variable("HOME").empty() ? Origin{"machine", "the user's home"}
                                                   : Origin{"variable", "HOME"};
    return {"machine", "the user's cache folder is remote, or out of reach"};
  }

  const config::Environment& environment_;
  const std::string file_;
  std::optional<Value> top_;
  std::vector<Line> lines_;
};

/// With no file, whatever is not as the defaults have it came from UMBP's variables.
void NoteVariables(const config::Environment& environment, std::vector<Line>& lines) {
  const Result<Config> defaults = ParseConfig("");
  if (!defaults) return;
  std::map<std::string, std::string> plain;
  for (const Line& line : Tracer(environment, "").Trace(*defaults, {}))
    plain[line.key] = line.value;
  for (Line& line : lines) {
    if (plain[line.key] != line.value) line.origin = {"variable", "UMBP_*"};
  }
}

void NoteOwners(const Config& config, const wire::Welcome& owner, std::vector<Line>& lines) {
  const std::map<std::string, std::string> ours = ListSettings(config);
  std::map<std::string, std::string> theirs(owner.settings.begin(), owner.settings.end());
  for (Line& line : lines) {
    const auto their = theirs.extract(line.key);
    const auto our = ours.find(line.key);
    const std::string value = their ? their.mapped() : "";
    if (value != (our == ours.end() ? "" : our->second)) line.owners = value;
  }
  for (const auto& [key, value] : theirs) lines.push_back({key, "", {"owner"}, value});
}

void PrintSettings(const std::vector<Line>& lines) {
  const auto shown = [](const std::string& value) { return value.empty() ? "(none)" : value; };
  Table table = {{"SETTING", "VALUE", "FROM"}};
  for (const Line& line : lines) {
    const auto& [kind, where] = line.origin;
    table.push_back({line.key, shown(line.value),
                     kind == "file"  ? where
                     : where.empty() ? kind
                                     : fmt::format("{}: {}", kind, where)});
    if (line.owners) table.back().push_back("the owner has " + shown(*line.owners));
  }
  PrintTable(table);
}

}  // namespace

Result<> ShowConfig(const Options& options) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  const auto environment = config::Environment::OfThisProcess();
  const std::string file =
      options.config_file.empty() ? environment.config_file.native() : options.config_file;
  const Result<std::string> text = file.empty() ? "" : ReadFile(environment.ExpandHome(file, {}));
  KVTIER_TRY(text);
  std::vector<Line> lines = Tracer(environment, file).Trace(*config, *config::ParseYaml(*text));
  if (file.empty()) NoteVariables(environment, lines);

  const auto asked = AskOwner(*config, {});
  const std::optional<OwnerAnswer> answer = asked.value_or(std::nullopt);
  if (answer) NoteOwners(*config, answer->report.config, lines);
  if (!options.json) {
    if (options.config_file.empty() && !file.empty()) PrintLine("KVTIER_CONFIG names {}.", file);
    PrintSettings(lines);
    if (!asked) PrintLine("They could not be compared with the owner's: {}", asked.error().message);
    if (answer) {
      const auto differing =
          std::ranges::count_if(lines, [](const Line& line) { return line.owners.has_value(); });
      PrintLine("The owner is {}. {}.", answer->owner,
                differing > 0 ? "Where it differs, its settings hold" : "Its settings agree");
    }
    return {};
  }
  Json settings = Json::object();
  for (const Line& line : lines) {
    Json& one = settings[line.key] = {
        {"value", line.value}, {"from", line.origin.kind}, {"where", line.origin.where}};
    if (line.owners) one["owner"] = *line.owners;
  }
  PrintJson({{"file", file},
             {"owner_pid", answer ? Json(answer->report.pid) : Json()},
             {"settings", settings}});
  return {};
}

}  // namespace kvtier::admin

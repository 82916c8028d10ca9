#include "config/value.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>

namespace kvtier::config {
namespace {

constexpr std::string_view kMapExpected = "a map of \"key: value\" pairs";

std::string Show(const Node& node) {
  if (node.kind == Node::Kind::kScalar) return Quote(node.text);
  if (node.kind == Node::Kind::kNull) return "empty (null)";
  return node.kind == Node::Kind::kList ? "a list" : "a map";
}

/// A key's path is printed unquoted, so an odd key is escaped here.
std::string JoinKey(const std::string& parent, const std::string& key) {
  const std::string quoted = Quote(key);
  const bool plain = !key.empty() && quoted == '"' + key + '"';
  return fmt::format("{}{}{}", parent, parent.empty() ? "" : ".", plain ? key : quoted);
}

/// Whether a top-level entry is only there to be referred to by aliases.
bool IsTemplate(const Value& entry) {
  return entry.node().aliased || entry.name().starts_with("x-");
}

}  // namespace

Problem Value::Mismatch(std::string_view expected) const {
  return {place_, "{} is {}, but must be {}", name_, Show(*node_), expected};
}

const std::string& Value::Text(std::string_view expected) const {
  if (node_->kind != Node::Kind::kScalar) throw Mismatch(expected);
  // yaml-cpp lets an unclosed quote swallow the rest of a file, whose last line break then shows.
  if (!node_->literal && (node_->text.ends_with(' ') || node_->text.ends_with('\n'))) {
    throw Problem(place_, "{} is {}, which ends in white space; is a closing quote missing?", name_,
                  Show(*node_));
  }
  return node_->text;
}

bool Value::Bool() const {
  constexpr std::string_view kExpected = "true or false";
  bool value = false;
  if (!YAML::convert<bool>::decode(YAML::Node(Text(kExpected)), value)) throw Mismatch(kExpected);
  return value;
}

double Value::Number(const NumberRule& rule) const {
  std::string_view text = Text(rule.Expected());
  if (text.starts_with('+')) text.remove_prefix(1);
  // yaml-cpp's own conversion follows the global locale.
  double value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc()) throw Mismatch(rule.Expected());
  if (parsed.ptr != text.data() + text.size()) {
    throw Mismatch(fmt::format("{}, written like {} with no unit or separators", rule.Expected(),
                               rule.unit == Unit::kCount ? "8" : "0.5"));
  }
  rule.Check(value, place_);
  return value;
}

size_t Value::Choice(std::span<const std::string_view> choices) const {
  const std::string& text = Text(fmt::format("one of {}", Join(choices)));
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) {
    throw Problem(place_, "unknown {} {} ({})", name_, Quote(text), Suggest(text, choices));
  }
  return found - choices.begin();
}

std::vector<Value> Value::Items(std::string_view expected) const {
  if (node_->kind != Node::Kind::kList) throw Mismatch(expected);
  std::vector<Value> items;
  for (const auto& item : node_->children) {
    const std::string index = fmt::format("[{}]", items.size());
    items.emplace_back(*item, name_ + index, Place{place_.key + index, item->line});
  }
  return items;
}

std::vector<Value> Value::OneOrMore() const {
  return node_->kind == Node::Kind::kList ? Items("") : std::vector{*this};
}

Section::Section(const Value& value) : key_(value.place().key) {
  if (value.node().kind != Node::Kind::kNull) AddMissingEntries(value);
}

void Section::AddMissingEntries(const Value& map) {
  if (map.node().kind != Node::Kind::kMap) throw map.Mismatch(kMapExpected);
  const auto& children = map.node().children;
  std::map<std::string_view, int> first_lines;
  std::vector<Value> merged;
  for (size_t i = 0; i + 1 < children.size(); i += 2) {
    const Node& key = *children[i];
    if (key.kind != Node::Kind::kScalar) {
      throw Value(key, "a key", {key_, key.line}).Mismatch("a name");
    }
    const Value entry(*children[i + 1], key.text, {JoinKey(key_, key.text), key.line});
    if (const auto [first, added] = first_lines.emplace(key.text, key.line); !added) {
      throw Problem(entry.place(), "duplicate key {}, first given on line {}; keep one of them",
                    Quote(key.text), first->second);
    }
    if (key.text == "<<" && !key.literal) {
      merged = entry.OneOrMore();
    } else if (index_.emplace(key.text, entries_.size()).second) {
      entries_.push_back(entry);
    }
  }
  // A map's own keys win over merged ones, and an earlier merge over a later.
  for (const Value& source : merged) AddMissingEntries(source);
}

void Section::CheckKeys(Level level, std::string_view title) const {
  const std::vector<std::string_view> keys = KeysOf(level);
  for (const Value& entry : entries_) {
    if (std::ranges::count(keys, entry.name()) > 0) continue;
    if (level == kTop && IsTemplate(entry)) continue;
    throw Problem(entry.place(), "{}", ExplainRefusedKey(entry.name(), level, title));
  }
}

std::optional<Value> Section::Find(std::string_view key) const {
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  return entries_[found->second];
}

Section Section::Child(std::string_view key, Level level) const {
  const std::optional<Value> value = Find(key);
  if (!value) return {};
  Section child(*value);
  child.CheckKeys(level, value->place().key);
  return child;
}

void Section::Read(std::string_view key, bool& target) const {
  if (const auto value = Find(key)) target = value->Bool();
}

std::vector<std::string> Section::ReadTexts(std::string_view key, std::string_view expected) const {
  std::vector<std::string> texts;
  if (const auto value = Find(key)) {
    for (const Value& item : value->OneOrMore()) texts.push_back(item.Text(expected));
  }
  return texts;
}

void Section::ReadText(std::string_view key, std::string_view expected, std::string& target) const {
  if (const auto value = Find(key)) target = value->Text(expected);
}

void Section::Read(const NumberRule& rule, double& target) const {
  if (const auto value = Find(rule.key)) target = value->Number(rule);
}

void Section::Read(const NumberRule& rule, uint32_t& target) const {
  if (const auto value = Find(rule.key)) target = static_cast<uint32_t>(value->Number(rule));
}

}  // namespace kvtier::config

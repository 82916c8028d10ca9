#include "config/settings.h"

#include <yaml-cpp/binary.h>
#include <yaml-cpp/emitter.h>

#include <algorithm>

#include "config/problem.h"

namespace kvtier::config {
namespace {

using Kind = Setting::Kind;

/// Whether the reader takes `text`, once quoted, as it is: as a key, a name or a path.
bool IsOrdinary(std::string_view text) {
  const auto is_ordinary = [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '$';
  };
  return std::ranges::all_of(text, is_ordinary) && !text.ends_with(' ') && text != "<<";
}

void EmitText(const std::string& text, bool literal, YAML::Emitter& out) {
  if (literal || !IsOrdinary(text)) {
    const std::vector<unsigned char> bytes(text.begin(), text.end());
    out << YAML::Binary(bytes.data(), bytes.size());
  } else {
    out << YAML::DoubleQuoted << text;
  }
}

void Emit(const Setting& setting, YAML::Emitter& out) {
  switch (setting.kind) {
    case Kind::kWord:
      out << setting.text;
      return;
    case Kind::kText:
    case Kind::kLiteral:
      EmitText(setting.text, setting.kind == Kind::kLiteral, out);
      return;
    case Kind::kList:
      out << YAML::BeginSeq;
      for (const Setting& item : setting.children) Emit(item, out);
      out << YAML::EndSeq;
      return;
    case Kind::kSection:
    case Kind::kTable:
      out << YAML::BeginMap;
      for (const Setting& entry : setting.children) {
        Emit({.key = {},
              .kind = setting.kind == Kind::kTable ? Kind::kText : Kind::kWord,
              .text = entry.key},
             out);
        Emit(entry, out);
      }
      out << YAML::EndMap;
      return;
  }
}

void List(const Setting& setting, const std::string& path,
          std::map<std::string, std::string>& list) {
  if (!setting.shared) return;
  const bool is_list = setting.kind == Kind::kList;
  if (!is_list && setting.kind != Kind::kSection && setting.kind != Kind::kTable) {
    list[path] = setting.text;
    return;
  }
  std::vector<std::string_view> items;
  for (const Setting& child : setting.children) {
    if (child.shared) items.emplace_back(child.key.empty() ? child.text : child.key);
    if (child.key.empty()) continue;
    List(child, path + (setting.kind == Kind::kSection ? '.' + child.key : '[' + child.key + ']'),
         list);
  }
  if (is_list) list[path] = Join(items);
}

}  // namespace

std::string ToYaml(const Setting& root) {
  YAML::Emitter out;
  Emit(root, out);
  return std::string(out.c_str()) + '\n';
}

std::map<std::string, std::string> ListShared(const Setting& root) {
  std::map<std::string, std::string> list;
  for (const Setting& section : root.children) List(section, section.key, list);
  return list;
}

}  // namespace kvtier::config

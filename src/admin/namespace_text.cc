#include "admin/namespace_text.h"

#include <algorithm>

#include "block/namespace_text.h"

namespace kvtier::admin {
namespace {

constexpr int kMaxFieldDepth = 8;

void AddField(const std::string& name, std::string_view value, int depth, NamespaceFields& fields) {
  const bool may_nest = value.starts_with('{') && depth < kMaxFieldDepth &&
                        std::ranges::count(value, '{') + std::ranges::count(value, '[') < 256;
  const Json parsed = may_nest ? Json::parse(value, nullptr, /*allow_exceptions=*/false) : Json();
  if (!parsed.is_object() || parsed.empty()) {
    fields[name] += value;  // "a.b" may be a field's own name too, and both must show.
    return;
  }
  for (const auto& item : parsed.items())
    AddField(name + "." + item.key(), item.value().dump(), depth + 1, fields);
}

}  // namespace

std::string ShortId(uint64_t scope_id) { return fmt::format("{:08x}", scope_id & UINT32_MAX); }

bool HasId(const wire::NamespaceUse& use, std::string_view text) {
  return text == ShortId(use.scope_id) || text == fmt::format("{:016x}", use.scope_id);
}

std::optional<NamespaceFields> FieldsOf(std::string_view encoded) {
  const auto outer = SplitNamespace(encoded);
  if (!outer) return std::nullopt;
  NamespaceFields fields;
  for (const auto& [name, value] : *outer) AddField(name, value, 0, fields);
  return fields;
}

std::string NamespaceText(std::string_view encoded, size_t width) {
  if (encoded.empty()) return "(its name could not be read)";
  std::string text;
  if (const std::optional<NamespaceFields> fields = FieldsOf(encoded)) {
    for (const auto& [name, value] : *fields)
      text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", name, value);
    text = "{" + text + "}";
  } else {
    text = fmt::format("\"{}\"", encoded.substr(1));
  }
  if (text.size() <= width) return text;
  while (width > 0 && (text[width] & 0xC0) == 0x80) --width;  // Not within a character.
  return text.substr(0, width) + "...";
}

Json NamespaceJson(const wire::NamespaceUse& use) {
  Json json = {{"id", ShortId(use.scope_id)},
               {"scope_id", fmt::format("{:016x}", use.scope_id)},
               {"tenant", use.tenant},
               {"name", nullptr},
               {"fields", nullptr},
               {"tiers", Json::object()},
               {"calls", nullptr}};
  if (const std::optional<NamespaceFields> fields = FieldsOf(use.name_space)) {
    json["fields"] = *fields;
  } else if (!use.name_space.empty()) {
    json["name"] = use.name_space.substr(1);
  }
  for (const wire::TierUse& tier : use.tiers)
    json["tiers"][tier.name] = {{"blocks", tier.blocks}, {"bytes", tier.bytes}};
  if (const std::optional<wire::CallCounts>& calls = use.calls) {
    json["calls"] = {{"lookup_keys", calls->lookup_keys},
                     {"lookup_hits", calls->lookup_hits},
                     {"hits", calls->hits},
                     {"misses", calls->misses},
                     {"puts", calls->puts}};
  }
  return json;
}

std::string HoldingsText(const wire::NamespaceUse& use) {
  std::string text;
  for (const wire::TierUse& tier : use.tiers) {
    text += fmt::format("{}{} ({}) in {}", text.empty() ? "" : ", ",
                        CountText(tier.blocks, "block"), BytesText(tier.bytes), tier.name);
  }
  return text.empty() ? "no blocks on this host" : text;
}

}  // namespace kvtier::admin

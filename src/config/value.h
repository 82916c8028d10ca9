#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/problem.h"
#include "config/rules.h"
#include "config/schema.h"
#include "config/yaml_tree.h"

// Typed views of a YAML tree, which must outlive them. They throw a Problem for a wrong value.

namespace kvtier::config {

/// A node and where it is. Quoting makes no difference to how a scalar reads.
class Value {
 public:
  Value(const Node& node, std::string name, Place place)
      : node_(&node), name_(std::move(name)), place_(std::move(place)) {}

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Place& place() const { return place_; }

  /// `expected` completes "must be ...".
  [[nodiscard]] const std::string& Text(std::string_view expected) const;
  [[nodiscard]] bool Bool() const;
  [[nodiscard]] double Number(const NumberRule& rule) const;
  /// The value's index in `choices`.
  [[nodiscard]] size_t Choice(std::span<const std::string_view> choices) const;
  [[nodiscard]] std::vector<Value> Items(std::string_view expected) const;
  /// A list's items, or else the value alone.
  [[nodiscard]] std::vector<Value> OneOrMore() const;

  /// Says that the value is not what `expected` describes.
  [[nodiscard]] Problem Mismatch(std::string_view expected) const;

 private:
  const Node* node_;
  std::string name_;
  Place place_;
};

/// A map with its "<<" merges applied and no key twice. A null reads as an empty map.
class Section {
 public:
  Section() = default;
  explicit Section(const Value& value);

  /// Refuses the first key that `level` does not have. `title` names the map in the message.
  void CheckKeys(Level level, std::string_view title) const;

  [[nodiscard]] std::optional<Value> Find(std::string_view key) const;
  /// The map under `key`, empty if there is none, with its keys checked.
  [[nodiscard]] Section Child(std::string_view key, Level level) const;
  [[nodiscard]] const std::vector<Value>& entries() const { return entries_; }

  // Each leaves `target` alone if its key is absent.
  void Read(std::string_view key, bool& target) const;
  void ReadText(std::string_view key, std::string_view expected, std::string& target) const;
  /// A list, or one. Empty if `key` is absent.
  [[nodiscard]] std::vector<std::string> ReadTexts(std::string_view key,
                                                   std::string_view expected) const;
  void Read(const NumberRule& rule, double& target) const;
  void Read(const NumberRule& rule, uint32_t& target) const;
  template <typename Number>
  void Read(const NumberRule& rule, std::optional<Number>& target) const {
    if (const auto value = Find(rule.key)) target = static_cast<Number>(value->Number(rule));
  }
  /// Turns GiB into bytes.
  template <typename Target>
  void ReadBytes(const NumberRule& rule, Target& target) const {
    if (const auto value = Find(rule.key)) target = ToBytes(value->Number(rule));
  }
  /// Takes a list of whole numbers, or one.
  template <typename Integer>
  void ReadList(const NumberRule& rule, std::vector<Integer>& target) const {
    const std::optional<Value> value = Find(rule.key);
    if (!value) return;
    target.clear();
    for (const Value& item : value->OneOrMore())
      target.push_back(static_cast<Integer>(item.Number(rule)));
  }
  template <typename Enum>
  void Read(std::string_view key, std::span<const std::string_view> names, Enum& target) const {
    if (const auto value = Find(key)) target = static_cast<Enum>(value->Choice(names));
  }
  template <typename Enum>
  void Read(std::string_view key, std::span<const std::string_view> names,
            std::optional<Enum>& target) const {
    if (Find(key)) Read(key, names, target.emplace());
  }

 private:
  void AddMissingEntries(const Value& map);

  std::string key_;
  std::vector<Value> entries_;
  std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace kvtier::config

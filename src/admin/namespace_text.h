#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "admin/output.h"
#include "host/protocol/messages.h"

// Namespaces in words.

namespace kvtier::admin {

/// The last eight digits of the scope id. A tenant's all begin alike.
std::string ShortId(uint64_t scope_id);
/// Whether `text` is the short id, or all sixteen digits.
bool HasId(const wire::NamespaceUse& use, std::string_view text);

/// A mapping's fields, with those of nested mappings as "outer.inner". Nothing for a plain name.
using NamespaceFields = std::map<std::string, std::string>;
std::optional<NamespaceFields> FieldsOf(std::string_view encoded);

/// The name in quotes, or the fields in braces. With `width`, it is cut to about that many bytes.
std::string NamespaceText(std::string_view encoded, size_t width = SIZE_MAX);

Json NamespaceJson(const wire::NamespaceUse& use);
/// Such as "3 blocks (12.0 KiB) in dram, 5 blocks (20.0 KiB) in disk".
std::string HoldingsText(const wire::NamespaceUse& use);

}  // namespace kvtier::admin

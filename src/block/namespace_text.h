#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

// Encoded namespaces, taken apart. Both take any bytes, and escape none.

namespace kvtier {

/// What Namespace::FromFields() was given, if it made this.
std::optional<std::map<std::string, std::string>> SplitNamespace(std::string_view encoded);

/// As people would write it: its name, or "dtype=bf16, model=llama".
std::string NamespaceText(std::string_view encoded);

}  // namespace kvtier

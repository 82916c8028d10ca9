#pragma once

#include <string>
#include <string_view>

namespace kvtier {

/// An encoded namespace as people would write it: its name, or "dtype=bf16, model=llama". It takes
/// any bytes, and escapes none.
std::string NamespaceText(std::string_view encoded);

}  // namespace kvtier

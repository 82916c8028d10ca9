#pragma once

#include <string>

#include "host/protocol/messages.h"
#include "kvtier/config.h"

// Whether a store's config and the owner's describe the same pool.

namespace kvtier {

/// Fills in what a client compares its config with.
void Describe(const Config& config, wire::Welcome& welcome);

/// Words for each setting that differs, in which the owner's holds; empty if none does. Fails with
/// kConfig if attaching would break what this config promises: its directories, or strict puts.
Result<std::string> Compare(const Config& config, const wire::Welcome& owner);

}  // namespace kvtier

#pragma once

#include <optional>
#include <string>

#include "base/mounts.h"
#include "kvtier/config.h"

namespace kvtier {

/// Says how `mount` falls short of `protocol`, if it does.
std::optional<std::string> ProtocolShortfall(NfsProtocol protocol, const Mount& mount);

}  // namespace kvtier

#pragma once

#include <optional>

#include "object/directory/root.h"
#include "object/ontap/rest.h"

namespace kvtier {

/// The same folder as `origin`, through the quickest FlexCache that this host has mounted and that
/// offers `protocol`. Empty if `origin` is that one, or is much quicker; an error if
/// there is no such mount. It mounts nothing, and creates files only through `origin`.
Result<std::optional<Root>> FindNearestFlexCache(OntapRest& rest, const Root& origin,
                                                 NfsProtocol protocol, Deadline deadline);

}  // namespace kvtier

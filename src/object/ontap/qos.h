#pragma once

#include <string>

#include "object/ontap/export.h"
#include "object/ontap/rest.h"

namespace kvtier {

/// Gives an existing policy to the volume that holds `folder`. It fails, and changes nothing, if
/// that volume has another policy or is its storage VM's root.
Result<> ApplyQosPolicy(OntapRest& rest, const Export& folder, const std::string& policy,
                        Deadline deadline);

}  // namespace kvtier

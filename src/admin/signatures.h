#pragma once

#include <string>

#include "device/label.h"

namespace kvtier::admin {

/// What libblkid recognises on a drive, such as "ext4" or "a gpt partition table". Empty if
/// nothing.
Result<std::string> SignatureOn(const Device& device, const DriveEnds& ends,
                                const std::string& name);

}  // namespace kvtier::admin

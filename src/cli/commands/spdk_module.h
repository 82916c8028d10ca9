#pragma once

#include "device/bdev.h"

namespace kvtier {

/// For FindSpdkWith(). The module stays loaded.
Result<const SpdkModule*> LoadSpdkModule();

}  // namespace kvtier

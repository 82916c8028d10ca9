#pragma once

#include <memory>

#include "kvtier/config.h"
#include "object/object_store.h"

namespace kvtier {

/// Objects under a prefix of an S3 bucket. It does no I/O before Connect().
std::unique_ptr<ObjectStore> MakeS3Store(const TierConfig& tier);

}  // namespace kvtier

#include "object/s3/s3_store.h"

#include "object/s3/address.h"
#include "object/s3/bucket.h"

namespace kvtier {

s3::Bucket::Bucket(S3Config config)
    : config_(std::move(config)), root_(RootKey(config_)), client_(config_) {}

std::unique_ptr<ObjectStore> MakeS3Store(const TierConfig& tier) {
  return std::make_unique<s3::Bucket>(tier.s3);
}

}  // namespace kvtier

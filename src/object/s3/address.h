#pragma once

#include <string>

#include "kvtier/config.h"

namespace kvtier::s3 {

/// What the AWS variables and profile say of where S3 is.
struct Profile {
  std::string region{};
  std::string endpoint{};          ///< The tier's `endpoint_url` comes before it.
  std::string addressing_style{};  ///< "virtual", "path", or anything else for the default.
};

/// The bucket is in the host's name on AWS, and in the path elsewhere.
Result<std::string> BucketUrl(const S3Config& config, const Profile& profile);

/// What the keys of all of a tier's objects start with.
std::string RootKey(const S3Config& config);

}  // namespace kvtier::s3

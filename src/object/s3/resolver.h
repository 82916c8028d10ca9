#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "kvtier/config.h"

namespace kvtier::s3 {

/// Who to be and where to go, by the tier's settings and then the AWS variables and profile.
struct Access {
  std::string key_id{};
  std::string secret{};
  std::string token{};
  std::optional<uint64_t> expires_ns{};  ///< Since 1970.
  std::string region{};
  std::string ca_file{};
  std::string bucket_url{};  ///< With no "/" at its end.

  bool operator==(const Access&) const = default;
};

/// Asks botocore, in a child process, which it ends after 30 s or once `cancelled` is set.
Result<Access> ResolveAccess(const S3Config& config, const std::atomic<bool>& cancelled);

}  // namespace kvtier::s3

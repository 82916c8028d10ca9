#pragma once

#include <ctime>

#include "object/http.h"
#include "object/s3/resolver.h"

namespace kvtier::s3 {

/// Adds the headers of Signature Version 4, which cover all but the body. The URL must be escaped,
/// with its query sorted, and the headers' names in lower case.
///
/// libcurl 7.88 can sign too, but misorders two headers when one's name
/// starts with the other's, as those for a KMS key do.
void Sign(HttpRequest& request, const Access& access, std::time_t now);

}  // namespace kvtier::s3

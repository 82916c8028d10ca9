#include <fmt/core.h>

#include "kvtier/namespace.h"
#include "kvtier/status.h"
#include "kvtier/store.h"

namespace kvtier {

std::string_view Version() { return KVTIER_VERSION; }

std::string_view StatusName(Status status) {
  switch (status) {
    case Status::kOk:
      return "OK";
    case Status::kMiss:
      return "MISS";
    case Status::kCorrupt:
      return "CORRUPT";
    case Status::kSizeMismatch:
      return "SIZE_MISMATCH";
    case Status::kRejected:
      return "REJECTED";
    case Status::kTimeout:
      return "TIMEOUT";
    case Status::kIoError:
      return "IO_ERROR";
  }
  return "UNKNOWN";
}

Namespace::Namespace(std::string_view name) : encoded_(fmt::format("n{}", name)) {}

Namespace Namespace::FromFields(const std::map<std::string, std::string>& fields) {
  Namespace result;
  result.encoded_ = fmt::format("f");
  for (const auto& [name, value] : fields) {
    result.encoded_ += fmt::format("{}:{}={}:{},", name.size(), name, value.size(), value);
  }
  return result;
}

}  // namespace kvtier

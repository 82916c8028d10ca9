#include "object/ontap/ontap_store.h"

#include "base/error.h"
#include "base/log.h"
#include "object/directory_store.h"
#include "object/ontap/protocol.h"

namespace kvtier {

std::unique_ptr<ObjectStore> MakeOntapStore(const TierConfig& tier) {
  return MakeDirectoryStore([tier](Deadline) -> Result<Site> {
    auto site = FindSite(tier);
    KVTIER_TRY(site);
    if (const auto shortfall = ProtocolShortfall(tier.ontap.protocol, site->mount)) {
      if (tier.ontap.strict_protocol) {
        return Fail(ErrorCode::kUnavailable, "{}, and strict_protocol is set", *shortfall);
      }
      Warn("tier {}: {}; continuing with plain NFS/file I/O (fail-safe)", tier.name, *shortfall);
    }
    return site;
  });
}

}  // namespace kvtier

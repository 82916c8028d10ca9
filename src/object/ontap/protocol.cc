#include "object/ontap/protocol.h"

#include <fmt/core.h>

namespace kvtier {

std::optional<std::string> ProtocolShortfall(NfsProtocol protocol, const Mount& mount) {
  if (protocol == NfsProtocol::kAny) return std::nullopt;
  const std::string_view version = mount.Option("vers").value_or("");
  const std::string_view transport = mount.Option("proto").value_or("");
  std::string reason;
  if (!mount.IsNfs()) {
    reason = fmt::format("is {}, not NFS", mount.type);
  } else if (!version.starts_with("4.") || version == "4.0") {
    reason = fmt::format("has vers={}, not 4.1 or later", version);
  } else if (protocol == NfsProtocol::kPnfsRdma && !transport.starts_with("rdma")) {
    reason = fmt::format("has proto={}, not rdma", transport);
  } else {
    return std::nullopt;
  }
  return fmt::format("protocol {} requested but mount is not pNFS-capable ({} {})",
                     protocol == NfsProtocol::kPnfs ? "pnfs" : "pnfs_rdma", mount.point.native(),
                     reason);
}

}  // namespace kvtier

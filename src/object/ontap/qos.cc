#include "object/ontap/qos.h"

#include "base/error.h"

namespace kvtier {

Result<> ApplyQosPolicy(OntapRest& rest, const Export& folder, const std::string& policy,
                        Deadline deadline) {
  const auto volumes = rest.VolumesAt(folder.address, deadline);
  KVTIER_TRY(volumes);
  const OntapVolume* holder = nullptr;
  for (const OntapVolume& volume : *volumes) {
    if (!Below(volume.junction, folder.path)) continue;
    if (holder == nullptr || Below(holder->junction, volume.junction)) holder = &volume;
  }
  if (holder == nullptr || holder->is_svm_root || holder->junction == "/") {
    return Fail(ErrorCode::kConfig, "no data volume holds {}:{}", folder.address,
                folder.path.native());
  }
  const auto current = rest.QosPolicyOf(*holder, deadline);
  KVTIER_TRY(current);
  if (*current == policy) return {};
  if (!current->empty()) {
    return Fail(ErrorCode::kConfig,
                "volume {} has the policy {}, which only the array's administrator should replace",
                holder->name, *current);
  }
  return rest.SetQosPolicy(*holder, policy, deadline);
}

}  // namespace kvtier

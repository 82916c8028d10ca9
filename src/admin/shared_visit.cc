#include "admin/shared_visit.h"

#include "admin/stored_drive.h"
#include "base/error.h"
#include "tier/shared/listing.h"

namespace kvtier::admin {

std::vector<const TierConfig*> SharedTiersOf(const Config& config) {
  std::vector<const TierConfig*> tiers;
  for (const TierConfig& tier : config.tiers) {
    if (tier.enabled && KeepsObjects(tier)) tiers.push_back(&tier);
  }
  return tiers;
}

Result<> SharedVisit::Await() {
  draft_.FillIn(slot_);
  if (!slot_.probed) return Fail(ErrorCode::kIo, "{}", draft_.Problem());
  tier().board().SignOut(Now() + kProbePatience);
  tier().gateway().Admit();
  return {};
}

Result<std::vector<Sighting>> SharedVisit::List(Generations known) {
  const auto notices = tier().board().List(Now() + kProbePatience);
  KVTIER_TRY(notices);
  for (const Notice& notice : *notices) {
    if (notice.kind == Notice::Kind::kClear) Merge(known, {{notice.scope_id, notice.number}});
  }
  auto blocks = ListBlocks(tier().gateway());
  KVTIER_TRY(blocks);
  std::erase_if(*blocks, [&](const Sighting& block) {
    return block.id.stamp.generation < GenerationIn(known, block.id.stamp.id);
  });
  return blocks;
}

}  // namespace kvtier::admin

#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "host/open_pool.h"
#include "pool/level.h"
#include "tier/shares.h"

namespace kvtier {

/// Whether a tier is to be kept as objects: by its type, or because its one path is on a network
/// filesystem, where locks and SQLite cannot be trusted.
bool KeepsObjects(const TierConfig& tier);

/// A shared tier whose write probe is under way.
class SharedDraft {
 public:
  SharedDraft(const TierConfig& tier, const Config& config, std::vector<Quota> quotas,
              const Environment& environment);

  /// Waits for the probe, which takes kProbePatience at most. Empty if it passed.
  const std::string& Problem();
  /// A tier that failed is in its slot too, and is probed again from there.
  void FillIn(TierSlot& slot);

 private:
  std::shared_ptr<ObjectTier> tier_;
  std::string problem_;
  std::jthread probe_;
};

}  // namespace kvtier

#include "host/open_shared.h"

#include <utility>

#include "base/filesystem.h"
#include "base/thread.h"
#include "host/drive.h"
#include "object/directory_store.h"
#include "object/ontap/ontap_store.h"
#include "object/s3/s3_store.h"
#include "pool/liaison.h"

namespace kvtier {

bool KeepsObjects(const TierConfig& tier) {
  if (IsShared(tier.type) || tier.raw || tier.paths.size() != 1) return IsShared(tier.type);
  // A dead export is given up sooner than this, so what stays silent is a local drive.
  return AskDrive(
             DrivesOf(tier).front(), Now() + 3 * kGlancePatience,
             [](const Drive& drive) { return Result<bool>(IsOnNetworkFilesystem(drive.path)); })
      .value_or(false);
}

std::unique_ptr<ObjectStore> MakeObjectStore(const TierConfig& tier) {
  if (tier.type == TierType::kS3) return MakeS3Store(tier);
  return tier.type == TierType::kOntap ? MakeOntapStore(tier) : MakeDirectoryStore(tier);
}

SharedDraft::SharedDraft(const TierConfig& tier, const Config& config, std::vector<Quota> quotas,
                         const Environment& environment)
    : tier_(std::make_shared<ObjectTier>(
          ObjectTierOptions{.config = tier,
                            .store = environment.make_store(tier),
                            .policy = PolicyFactoryFor(config.eviction_policy),
                            .quotas = std::move(quotas),
                            .grace = {Seconds(config.shared_evict_grace_s), environment.clock},
                            .breaker = config.circuit_breaker,
                            .stall = Seconds(config.timeouts.call_s / 2),
                            .clock = environment.clock,
                            .asks = config.shared_lookup,
                            .poll = Seconds(config.shared_poll_s)})),
      problem_("it could not be probed"),
      probe_(StartThread("kvtier-probe", [this, patience = environment.patience] {
        const Result<> probed = tier_->board().Probe(
            Now() + std::min<std::chrono::nanoseconds>(patience, kProbePatience));
        problem_ = probed ? "" : probed.error().message;
        if (!probed) tier_->gateway().Exclude(problem_);
      })) {}

const std::string& SharedDraft::Problem() {
  if (probe_.joinable()) probe_.join();
  return problem_;
}

void SharedDraft::FillIn(TierSlot& slot) {
  slot.probed = Problem().empty();
  slot.shared = std::move(tier_);
}

}  // namespace kvtier

#include "object/ontap/ontap_store.h"

#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "object/directory_store.h"
#include "object/ontap/flexcache.h"
#include "object/ontap/protocol.h"
#include "object/ontap/qos.h"

namespace kvtier {
namespace {

/// The probe waits for the choice of a FlexCache, but not for the QoS policy.
constexpr auto kChoicePatience = std::chrono::seconds(2);
constexpr auto kQosPatience = std::chrono::seconds(60);

/// Opens the tier's root. Only the mount can make that fail, never the management API.
class OntapMount {
 public:
  explicit OntapMount(TierConfig tier) : tier_(std::move(tier)) {
    if (tier_.ontap.rest) rest_.emplace(*tier_.ontap.rest);
  }
  OntapMount(const OntapMount&) = delete;
  OntapMount& operator=(const OntapMount&) = delete;
  ~OntapMount() {
    if (rest_) rest_->Cancel();
  }

  Result<Root> Open(Deadline deadline) {
    auto site = FindSite(tier_);
    KVTIER_TRY(site);
    const auto shortfall = ProtocolShortfall(tier_.ontap.protocol, site->mount);
    if (shortfall && tier_.ontap.strict_protocol) {
      return Fail(ErrorCode::kUnavailable, "{}, and strict_protocol is set", *shortfall);
    }
    if (shortfall) WarnOnce(*shortfall + "; continuing with plain NFS/file I/O (fail-safe)");
    auto root = OpenRoot(std::move(*site));
    if (!rest_ && (!tier_.ontap.qos_policy.empty() || tier_.ontap.prefer_nearest_flexcache))
      WarnOnce("qos_policy and prefer_nearest_flexcache have no effect without rest");
    if (!root || !rest_) return root;

    if (!tier_.ontap.qos_policy.empty()) std::call_once(qos_once_, [&] { StartQos(*root); });
    if (tier_.ontap.prefer_nearest_flexcache) {
      const TimePoint now = Now();
      auto cache = FindNearestFlexCache(
          *rest_, *root, shortfall ? NfsProtocol::kAny : tier_.ontap.protocol,
          now + std::min<std::chrono::nanoseconds>(kChoicePatience, (deadline - now) / 2));
      if (cache && *cache) return std::move(**cache);
      if (!cache) WarnOnce("prefer_nearest_flexcache has no effect: " + cache.error().message);
    }
    return root;
  }

 private:
  void StartQos(const Root& root) {
    qos_ = StartThread("kvtier-ontap", [this, folder = ExportOf(root)] {
      const std::string& policy = tier_.ontap.qos_policy;
      const Result<> applied = folder
                                   ? ApplyQosPolicy(*rest_, *folder, policy, Now() + kQosPatience)
                                   : Fail(ErrorCode::kConfig, "the tier is not on NFS");
      if (applied) return;
      WarnOnce(fmt::format("qos_policy {} was not applied: {}", policy,
                           applied.error().code == ErrorCode::kClosed
                               ? "the store closed before the array answered"
                               : applied.error().message));
    });
  }

  /// Each probe opens the root again, and would repeat it.
  void WarnOnce(const std::string& message) {
    constexpr size_t kRemembered = 16;
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(warned_, message) > 0) return;
    if (warned_.size() < kRemembered) warned_.push_back(message);
    Warn("tier \"{}\": {}", tier_.name, message);
  }

  const TierConfig tier_;
  std::optional<OntapRest> rest_;
  std::mutex mutex_;
  std::vector<std::string> warned_;
  std::once_flag qos_once_;
  std::jthread qos_;
};

}  // namespace

std::unique_ptr<ObjectStore> MakeOntapStore(const TierConfig& tier) {
  return MakeDirectoryStore([mount = std::make_shared<OntapMount>(tier)](Deadline deadline) {
    return mount->Open(deadline);
  });
}

}  // namespace kvtier

#include "cluster/rdma/ucx.h"

#include <fmt/format.h>

#include <atomic>
#include <optional>

#include "base/fork.h"
#include "base/log.h"
#include "base/task_queue.h"
#include "base/thread.h"
#include "cluster/rdma/lane.h"

namespace kvtier::cluster {
namespace {

/// To and from all peers together. Further connections use TCP.
constexpr uint32_t kMaxLanes = 256;
/// A node that cannot register memory for this many is better off with TCP alone.
constexpr uint32_t kMinLanes = 16;
constexpr auto kClosePatience = std::chrono::seconds(5);

/// UCX's context, and the lanes on it. Thread-safe.
class Fabric {
 public:
  explicit Fabric(ucp_context_h context) : context_(context) {}
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric() {
    closer_.reset();
    if (lanes_ == 0) KVTIER_UCX(ucp_cleanup, context_);
  }

  Result<std::unique_ptr<UcxLane>> OpenLane() {
    auto lane = ++lanes_ <= kMaxLanes
                    ? UcxLane::Open(context_)
                    : Fail(ErrorCode::kUnavailable, "{} RDMA connections are open", kMaxLanes);
    if (!lane) --lanes_;
    return lane;
  }

  /// It returns at once, since the caller may be at its deadline.
  void CloseLane(std::unique_ptr<UcxLane> ended) {
    const auto close = [this, lane = ended.release()] {
      if (lane->Close(Now() + kClosePatience)) {
        delete lane;
        --lanes_;
        return;
      }
      Warn("UCX did not confirm that a connection had ended, so its memory is never reused");
      Abandon(lane);
    };
    if (!closer_->Post(close)) close();
  }

 private:
  ucp_context_h context_;
  std::atomic<uint32_t> lanes_ = 0;
  std::optional<TaskQueue> closer_{std::in_place, "kvtier-rdma", 2};
};

class UcxStream final : public net::Bypass {
 public:
  UcxStream(std::shared_ptr<Fabric> fabric, std::unique_ptr<UcxLane> lane)
      : fabric_(std::move(fabric)), lane_(std::move(lane)) {}
  ~UcxStream() override {
    Survive("closing an RDMA connection", [&] { fabric_->CloseLane(std::move(lane_)); });
  }

  std::string Address() override { return lane_->address(); }
  Result<> Join(std::string_view address, int lifeline, Deadline deadline) override {
    return lane_->Join(address, lifeline, deadline);
  }
  Result<size_t> Read(net::Slices into, Deadline deadline) override {
    return lane_->Read(into, deadline);
  }
  Result<size_t> Write(net::Slices from, Deadline deadline) override {
    return lane_->Write(from, deadline);
  }

 private:
  const std::shared_ptr<Fabric> fabric_;
  std::unique_ptr<UcxLane> lane_;
};

Result<ucp_context_h> NewContext(const std::string& transports, const std::string& devices) {
  ucp_config_t* config = nullptr;
  KVTIER_TRY(CheckUcx(KVTIER_UCX(ucp_config_read, nullptr, nullptr, &config), "read its settings"));
  const std::shared_ptr<ucp_config_t> owned(
      config, [](ucp_config_t* each) { KVTIER_UCX(ucp_config_release, each); });
  const auto set = [&](const char* name, const std::string& value) {
    return CheckUcx(KVTIER_UCX(ucp_config_modify, config, name, value.c_str()), "take " + value);
  };
  KVTIER_TRY(set("TLS", transports));
  if (!devices.empty()) KVTIER_TRY(set("NET_DEVICES", devices));
  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,
      .mt_workers_shared = 1};
  ucp_context_h context = nullptr;
  KVTIER_TRY(CheckUcx(
      KVTIER_UCX(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context),
      devices.empty() ? "use any RDMA device" : "use " + devices));
  return context;
}

}  // namespace

Result<net::MakeBypass> OpenUcx(const UcxOptions& options) {
  KVTIER_TRY(LoadUcp(options.oldest_minor_version));
  const auto context =
      NewContext(options.transports, fmt::format("{}", fmt::join(options.devices, ",")));
  KVTIER_TRY(context);
  const auto fabric = std::make_shared<Fabric>(*context);
  net::MakeBypass make = [fabric]() -> Result<std::unique_ptr<net::Bypass>> {
    auto lane = fabric->OpenLane();
    KVTIER_TRY(lane);
    return std::make_unique<UcxStream>(fabric, *std::move(lane));
  };
  KVTIER_TRY(Registered::Make(*context, kMinLanes * UcxLane::kMemoryBytes));
  KVTIER_TRY(make());
  return make;
}

}  // namespace kvtier::cluster

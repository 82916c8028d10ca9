#include "cluster/rdma/rdma.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/counter.h"
#include "base/error.h"
#include "base/log.h"
#include "cluster/rdma/ucx.h"

namespace kvtier::cluster {
namespace {

constexpr auto kTcpSpell = std::chrono::seconds(30);
constexpr const char* kDeviceFolder = "/sys/class/infiniband";

class FallingBack final : public Rdma {
 public:
  FallingBack(net::MakeBypass bypass, std::unique_ptr<net::Transport> rdma,
              std::unique_ptr<net::Transport> tcp)
      : bypass_(std::move(bypass)), rdma_(std::move(rdma)), tcp_(std::move(tcp)) {}

  [[nodiscard]] net::MakeBypass bypass() const override { return bypass_; }
  [[nodiscard]] uint64_t read_bytes() const override { return read_bytes_.value(); }

  Result<> Fetch(const Peer& peer, std::span<PeerFetch* const> ops, Deadline deadline,
                 const Opened& opened) override {
    return Try(
        peer, ops, deadline,
        [&](net::Transport& transport, std::span<PeerFetch* const> some, Deadline by) {
          Result<> outcome = transport.Fetch(peer, some, by, opened);
          if (&transport == rdma_.get()) CountReads(some);
          return outcome;
        },
        [](const PeerFetch* op) {
          return op->status == Status::kTimeout || op->status == Status::kIoError;
        });
  }

  Result<> Store(const Peer& peer, std::span<WriteOp* const> ops, uint32_t copies,
                 Deadline deadline) override {
    return Try(
        peer, ops, deadline,
        [&](net::Transport& transport, std::span<WriteOp* const> some, Deadline by) {
          return transport.Store(peer, some, copies, by);
        },
        [](const WriteOp* op) {
          return op->state == WriteState::kTimeout || op->state == WriteState::kFailed;
        });
  }

 private:
  /// RDMA gets half the time, since a fabric that is down says nothing.
  template <typename Op, typename Call, typename IsUndone>
  Result<> Try(const Peer& peer, std::span<Op* const> ops, Deadline deadline, Call call,
               IsUndone is_undone) {
    if (IsShunned(peer)) return call(*tcp_, ops, deadline);
    const Result<> tried = call(*rdma_, ops, Now() + (deadline - Now()) / 2);
    if (tried) return {};
    std::vector<Op*> undone;
    std::ranges::copy_if(ops, std::back_inserter(undone), is_undone);
    // It may be the peer that is at fault, but if TCP gets too little time, RDMA must not be tried
    // first for ever.
    Shun(peer);
    Result<> outcome = undone.empty() ? tried : call(*tcp_, undone, deadline);
    if (outcome) Warn("using TCP for a while, since RDMA failed: {}", tried.error().message);
    return outcome;
  }

  void CountReads(std::span<PeerFetch* const> ops) {
    uint64_t bytes = 0;
    for (const PeerFetch* op : ops) {
      if (op->status == Status::kOk)
        bytes += BytesIn(op->mirror.empty() ? op->into : op->mirror, {0, op->block.size});
    }
    read_bytes_.Add(bytes);
  }

  bool IsShunned(const Peer& peer) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(shunned_, [now = Now()](const auto& entry) { return entry.second <= now; });
    return shunned_.contains(peer.incarnation);
  }

  void Shun(const Peer& peer) {
    const std::scoped_lock lock(mutex_);
    shunned_[peer.incarnation] = Now() + kTcpSpell;
  }

  const net::MakeBypass bypass_;
  const std::unique_ptr<net::Transport> rdma_;
  const std::unique_ptr<net::Transport> tcp_;
  Counter read_bytes_;
  std::mutex mutex_;
  std::map<uint64_t, TimePoint> shunned_;  // By incarnation: until when.
};

}  // namespace

Result<std::unique_ptr<Rdma>> OpenRdmaOver(net::MakeBypass bypass, uint32_t streams,
                                           const net::Credentials& credentials) {
  auto rdma = net::TcpTransport::Open(credentials, streams, bypass);
  KVTIER_TRY(rdma);
  auto tcp = net::TcpTransport::Open(credentials, streams);
  KVTIER_TRY(tcp);
  return std::make_unique<FallingBack>(std::move(bypass), *std::move(rdma), *std::move(tcp));
}

bool HasRdmaDevice() {
  std::error_code absent;
  return !std::filesystem::is_empty(kDeviceFolder, absent) && !absent;
}

Result<std::unique_ptr<Rdma>> OpenRdma(const ClusterConfig& config,
                                       const net::Credentials& credentials) {
  if (config.rdma == RdmaUse::kOff || credentials.tls) return nullptr;
  const bool has_device = HasRdmaDevice();
  Result<net::MakeBypass> bypass =
      has_device ? OpenUcx({.devices = config.network_devices})
                 : Fail(ErrorCode::kUnavailable, "{} lists no RDMA device", kDeviceFolder);
  if (bypass) return OpenRdmaOver(*std::move(bypass), config.streams, credentials);
  if (config.rdma == RdmaUse::kRequired)
    return Fail(ErrorCode::kConfig, "cluster.rdma is required, but {}", bypass.error().message);
  // Most machines have no device, and nobody expects RDMA of them.
  if (has_device || !config.network_devices.empty())
    Warn("using TCP and not RDMA, since {}", bypass.error().message);
  return nullptr;
}

}  // namespace kvtier::cluster

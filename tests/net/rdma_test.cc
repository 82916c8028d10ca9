// UCX's own TCP transport stands in for a network card here. tests/guest has real verbs.

#include "cluster/rdma/rdma.h"

#include <csignal>

#include "base/error.h"
#include "cluster/rdma/ucx.h"
#include "net/net_rig.h"

namespace kvtier::net {
namespace {

using testing::Each;

class NetRdma : public NetRig {
 protected:
  void Start(const MakeBypass& server, const MakeBypass& client) {
    hooks_.bypass = server;
    Serve({MemoryTier(32 * kMiB)});
    rdma_ = cluster::OpenRdmaOver(client, 2, credentials_).value();
    instead_ = rdma_.get();
  }

  void ExpectRoundTrip(size_t count, size_t size) {
    const Names keys = Chain(std::to_string(size), count);
    EXPECT_THAT(Store(keys, size), Each(WriteState::kStored)) << Failure();
    EXPECT_THAT(Fetch(keys, size), AllAre(Status::kOk)) << Failure();
  }

  static MakeBypass Ucx() { return cluster::OpenUcx({"tcp", {"lo"}, 13}).value(); }

  std::unique_ptr<cluster::Rdma> rdma_;
};

TEST_F(NetRdma, BlocksMoveOverUcxAndItsPeerCanRestart) {
  const MakeBypass ucx = Ucx();
  Start(ucx, ucx);
  ExpectRoundTrip(300, 100);
  ExpectRoundTrip(2, 5 * kMiB);
  Serve();
  ExpectRoundTrip(1, 7);
  EXPECT_EQ(rdma_->read_bytes(), 30'000 + 10 * kMiB + 7);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  EXPECT_TRUE(hangup.sa_handler == SIG_DFL || hangup.sa_handler == SIG_IGN);
}

TEST_F(NetRdma, APeerWithoutItIsReachedOverTcp) {
  std::atomic<int> tries = 0;
  Start(nullptr, [&, ucx = Ucx()] { return ++tries, ucx(); });
  ExpectRoundTrip(3, 1000);
  EXPECT_EQ(rdma_->read_bytes(), 0);
  EXPECT_EQ(tries, 1);
}

TEST_F(NetRdma, AFabricThatSaysNothingLeavesTimeForTcp) {
  struct Deaf : Bypass {
    std::string Address() override { return "nowhere"; }
    Result<> Join(std::string_view, int, Deadline) override { return {}; }
    Result<size_t> Write(Slices from, Deadline) override { return from.front().iov_len; }
    Result<size_t> Read(Slices, Deadline deadline) override {
      std::this_thread::sleep_until(std::min(deadline, Now() + Seconds(0.7)));
      return Fail(ErrorCode::kTimeout, "no answer in time");
    }
  };
  const MakeBypass deaf = [] { return std::make_unique<Deaf>(); };
  Start(deaf, deaf);
  Put({"k"}, 1000);
  EXPECT_THAT(Fetch({"k"}, 1000, Now() + Seconds(1.4)), AllAre(Status::kOk)) << Failure();
}

TEST_F(NetRdma, ADeviceThatIsNotThereFailsOnlyIfRequired) {
  ClusterConfig config{.network_devices = {"absent0:1"}};
  EXPECT_EQ(cluster::OpenRdma(config, credentials_).value(), nullptr);
  config.rdma = RdmaUse::kRequired;
  EXPECT_THAT(cluster::OpenRdma(config, credentials_).error().message,
              testing::HasSubstr("cluster.rdma is required, but"));
}

}  // namespace
}  // namespace kvtier::net

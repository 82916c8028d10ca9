#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <charconv>

#include "base/error.h"
#include "cluster/master/redis/redis_state.h"
#include "cluster/master_server.h"
#include "cluster/rpc/protocol.h"
#include "cluster/rpc/service.h"

namespace kvtier::cluster {
namespace {

/// Room for kMaxBlocksPerCall of the longest keys.
constexpr int kMaxRequestBytes = 66 << 20;
/// A call to Redis holds its thread.
constexpr uint32_t kThreadsForRedis = 32;

std::shared_ptr<grpc::ServerCredentials> ServerSide(const std::optional<net::TlsKeys>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls->mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                  : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = tls->ca;
  options.pem_key_cert_pairs.push_back({tls->key, tls->cert});
  return grpc::SslServerCredentials(options);
}

class GrpcServer final : public MasterServer {
 public:
  GrpcServer(MasterServerOptions options, std::unique_ptr<Master> master)
      : options_(std::move(options)), master_(std::move(master)) {}

  ~GrpcServer() override {
    health_.reset();
    if (server_) {
      // gRPC's own grace would be spent waiting for idle clients to acknowledge it.
      stopping_ = true;
      server_->GetHealthCheckService()->Shutdown();
      const Deadline deadline = Now() + options_.master.shutdown;
      for (Backoff backoff; answering_ > 0 && backoff.Wait(deadline);) continue;
      server_->Shutdown(std::chrono::system_clock::now());
    }
    // No operation may start on a queue that is shut.
    for (Backoff backoff; calls_ > 0;) backoff.Wait(Deadline::max());
    if (queue_) queue_->Shutdown();
  }

  Result<> Listen() {
    // Given two addresses, gRPC is content to bind one, so a second master would seem to start.
    if (options_.listen.host == "localhost") options_.listen.host = "127.0.0.1";
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(options_.listen.Text(), ServerSide(options_.credentials.tls), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    // gRPC inflates a request before it applies that limit, and the health check needs no token.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    const uint32_t threads =
        options_.redis.urls.empty() ? std::clamp(UsableCores(), 2U, 32U) : kThreadsForRedis;
    for (uint32_t i = 0; i < threads; ++i) {
      if (server_) Await();
      workers_.push_back(StartThread("kvtier-master", [this] { Work(); }));
    }
    if (!server_) {
      return Fail(ErrorCode::kUnavailable,
                  "cannot listen on {}: the port is in use, or the address is not this host's{}",
                  options_.listen.Text(),
                  options_.credentials.tls ? ", or the TLS key is not the certificate's" : "");
    }
    options_.listen.port = static_cast<uint16_t>(port);
    ShowHealth();
    health_.emplace("kvtier-health", [this](const std::stop_token&) {
      ShowHealth();
      return std::chrono::milliseconds(100);
    });
    return {};
  }

  [[nodiscard]] HostPort address() const override { return options_.listen; }
  Master& master() override { return *master_; }

 private:
  /// It is its own tag, and has one operation on the queue at a time.
  struct Call {
    enum class Stage : uint8_t { kAwaited, kReading, kFinishing };

    Stage stage = Stage::kAwaited;
    rpc::Method method = nullptr;  ///< Set once the call is admitted.
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  void ShowHealth() {
    const bool healthy = master_->stats().healthy;
    if (std::exchange(shown_healthy_, healthy) == healthy) return;
    for (const char* service : {"", "kvtier.cluster.v1.Master", "kvtier.cluster.v1.Router"})
      server_->GetHealthCheckService()->SetServingStatus(service, healthy);
  }

  void Await() {
    ++calls_;
    Call* call = new Call;
    service_.RequestCall(&call->context, &call->stream, queue_.get(), queue_.get(), call);
  }

  void Work() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      Call& call = *static_cast<Call*>(tag);
      if (call.stage == Call::Stage::kAwaited && ok) {
        Await();
        Begin(call);
      } else if (call.stage == Call::Stage::kReading) {
        Reply(call);
      } else {
        if (call.method != nullptr) --answering_;
        delete &call;
        --calls_;
      }
    }
  }

  /// Nothing of a stranger's request is read.
  void Begin(Call& call) {
    master_->Tally(&MasterStats::calls);
    if (stopping_) return Refuse(call, {grpc::UNAVAILABLE, "it is stopping"});
    if (const grpc::Status admitted = Admit(call.context); !admitted.ok()) {
      master_->Tally(&MasterStats::calls_refused);
      return Refuse(call, admitted);
    }
    call.method = rpc::FindMethod(call.context.method());
    if (call.method == nullptr)
      return Refuse(call, {grpc::UNIMPLEMENTED, "it has no such method, and may need upgrading"});
    ++answering_;
    call.stage = Call::Stage::kReading;
    call.stream.Read(&call.request, &call);
  }

  grpc::Status Admit(const grpc::ServerContext& context) {
    const auto item = [&](const char* key) {
      const auto found = context.client_metadata().find(key);
      return found == context.client_metadata().end()
                 ? std::string_view()
                 : std::string_view(found->second.data(), found->second.size());
    };
    if (!options_.credentials.tokens->Accepts(item(rpc::kTokenKey)))
      return {grpc::UNAUTHENTICATED,
              "the token is not the cluster's; copy the master's token file"};
    const std::string_view text = item(rpc::kVersionKey);
    uint32_t version = 0;
    if (std::from_chars(text.begin(), text.end(), version).ptr != text.end()) version = 0;
    if (version >= rpc::kOldestVersion && version <= rpc::kVersion) return {};
    return {
        grpc::FAILED_PRECONDITION,
        fmt::format("the master speaks versions {} to {} of the protocol, and the caller's {} is "
                    "{}; upgrade the {}",
                    rpc::kOldestVersion, rpc::kVersion, rpc::kVersionKey,
                    version == 0 ? "not one" : std::to_string(version),
                    version > rpc::kVersion ? "master" : "caller")};
  }

  void Reply(Call& call) {
    // Its caller has moved on, and what it asked to write may be out of date.
    if (call.context.deadline() < std::chrono::system_clock::now())
      return Refuse(call, {grpc::DEADLINE_EXCEEDED, "the call waited past its deadline"});
    Result<grpc::ByteBuffer> reply = tl::unexpected(Error{ErrorCode::kIo, "it failed"});
    Survive("a call", [&] { reply = call.method(*master_, call.request); });
    if (!reply) {
      master_->Tally(&MasterStats::calls_failed);
      return Refuse(call, rpc::StatusOf(reply.error()));
    }
    call.stage = Call::Stage::kFinishing;
    call.stream.WriteAndFinish(*reply, {}, grpc::Status::OK, &call);
  }

  static void Refuse(Call& call, const grpc::Status& status) {
    call.stage = Call::Stage::kFinishing;
    call.stream.Finish(status, &call);
  }

  MasterServerOptions options_;
  const std::unique_ptr<Master> master_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> answering_ = 0;
  std::optional<bool> shown_healthy_;
  std::vector<std::jthread> workers_;
  std::optional<Routine> health_;
};

}  // namespace

Result<std::unique_ptr<MasterServer>> MasterServer::Start(const MasterServerOptions& options) {
  const net::Credentials& credentials = options.credentials;
  if (!credentials.MayReach(options.listen.host)) {
    return Fail(ErrorCode::kConfig,
                "{} is beyond loopback, so the master needs --tls-cert and --tls-key, or "
                "--trusted-fabric",
                options.listen.host);
  }
  const std::optional<net::TlsKeys>& tls = credentials.tls;
  if (tls && (tls->cert.empty() || tls->key.empty() || (tls->mutual && tls->ca.empty()))) {
    return Fail(ErrorCode::kConfig,
                "TLS needs --tls-cert and --tls-key, and mutual TLS needs --tls-ca too");
  }
  rpc::AdoptGrpcLog();
  Result<std::unique_ptr<State>> state = nullptr;
  if (!options.redis.urls.empty())
    state = OpenRedisState(options.redis, credentials.trusted_fabric);
  KVTIER_TRY(state);
  Result<std::unique_ptr<Master>> master = Master::Start(options.master, *std::move(state));
  KVTIER_TRY(master);
  auto server = std::make_unique<GrpcServer>(options, *std::move(master));
  KVTIER_TRY(server->Listen());
  return server;
}

}  // namespace kvtier::cluster

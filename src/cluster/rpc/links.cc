#include "cluster/rpc/links.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/stage_timer.h"
#include "cluster/master/routine.h"
#include "cluster/rpc/protocol.h"

namespace kvtier::cluster::rpc {
namespace {

using std::chrono::milliseconds;

/// What a master gets for a health check, or for a call that another could take.
constexpr milliseconds kPatience{1000};

/// Debian builds Abseil with its debugging on, which walks the stack whenever gRPC takes a lock.
[[maybe_unused]] const bool kLocksAreUnwatched =
    (absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore), true);

std::chrono::system_clock::time_point OnWallClock(Deadline deadline) {
  const auto left = std::min<Deadline::duration>(deadline - Now(), std::chrono::hours(24));
  return std::chrono::system_clock::now() + left;
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const std::optional<net::TlsKeys>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int>>{
           {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
           {GRPC_ARG_ENABLE_RETRIES, 0},
           {GRPC_ARG_ENABLE_CHANNELZ, 0},
           {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
           {GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1},
           {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
           {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
           {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500},
           {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2000},  // In fact, the time allowed for connecting.
           // Without these, a connection that was cut would wait out TCP's ever longer retries.
           {GRPC_ARG_KEEPALIVE_TIME_MS, 2000},
           {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2000},
           {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0}}) {
    arguments.SetInt(name, value);
  }
  if (tls && !tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return grpc::CreateCustomChannel("dns:///" + address,
                                   tls ? grpc::SslCredentials({tls->ca, tls->key, tls->cert})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

class Links::Link {
 public:
  /// In order of preference.
  enum class Health : uint8_t { kUp, kInDoubt, kDown };

  Link(std::string master, const net::Credentials& credentials)
      : address(std::move(master)),
        tokens_(credentials.tokens),
        channel_(OpenChannel(address, credentials.tls)),
        stub_(channel_),
        prober_("kvtier-link", [this](const std::stop_token& stop) { return Probe(stop); }) {}

  Result<> Call(const std::string& method, const grpc::ByteBuffer& request, Message& reply,
                Deadline deadline) {
    grpc::ClientContext context;
    context.AddMetadata(kTokenKey, tokens_->Current());
    context.AddMetadata(kVersionKey, std::to_string(kVersion));
    grpc::ByteBuffer bytes;
    const grpc::Status status = Exchange(context, method, request, bytes, deadline);
    if (status.ok() && Parse(bytes, reply)) return {};
    const Error error =
        status.ok() ? Explain({grpc::UNAVAILABLE, "its reply cannot be read"}) : Explain(status);
    if (error.code == ErrorCode::kUnavailable || error.code == ErrorCode::kTimeout) {
      // The deadline may only have been short, so the health check decides.
      Health up = Health::kUp;
      if (health.compare_exchange_strong(up, Health::kInDoubt)) prober_.Wake();
    }
    return tl::unexpected(error);
  }

  [[nodiscard]] Error WhyDown() {
    const std::scoped_lock lock(mutex_);
    return {ErrorCode::kUnavailable, why_down_};
  }

  const std::string address;
  std::atomic<Health> health = Health::kInDoubt;

 private:
  [[nodiscard]] Error Explain(const grpc::Status& status) const {
    const ErrorCode code = CodeOf(status);
    return {code, fmt::format("the master at {}: {}", address,
                              code == ErrorCode::kTimeout ? "it did not answer in time"
                                                          : status.error_message())};
  }

  grpc::Status Exchange(grpc::ClientContext& context, const std::string& method,
                        const grpc::ByteBuffer& request, grpc::ByteBuffer& reply,
                        Deadline deadline) {
    context.set_deadline(OnWallClock(deadline));
    grpc::CompletionQueue queue;
    grpc::Status status;
    const auto call = stub_.PrepareUnaryCall(&context, method, request, &queue);
    call->StartCall();
    call->Finish(&reply, &status, this);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    return status;
  }

  grpc::Status CheckHealth(const std::stop_token& stop) {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    const grpc::Slice nothing;
    grpc::ByteBuffer reply;
    grpc::Status status =
        Exchange(context, "/grpc.health.v1.Health/Check", {&nothing, 1}, reply, Now() + kPatience);
    if (!status.ok()) return status;
    constexpr std::string_view kServing = "\x08\x01";  // A HealthCheckResponse.
    grpc::Slice bytes;
    if (reply.DumpToSingleSlice(&bytes).ok() && std::ranges::equal(bytes, kServing)) return {};
    return {grpc::UNAVAILABLE, "it is stopping, or cannot reach its Redis"};
  }

  Routine::Rest Probe(const std::stop_token& stop) {
    const grpc::Status status = CheckHealth(stop);
    if (status.ok()) {
      health = Health::kUp;
      return std::chrono::seconds(5);
    }
    {
      const std::scoped_lock lock(mutex_);
      why_down_ = Explain(status).message;
    }
    health = Health::kDown;
    if (channel_->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) return milliseconds(200);
    // gRPC makes progress with a connection only while some thread waits on it.
    channel_->WaitForConnected(OnWallClock(Now() + milliseconds(200)));
    return milliseconds(1);
  }

  const std::shared_ptr<net::Tokens> tokens_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  std::mutex mutex_;
  std::string why_down_;
  Routine prober_;
};

// Nodes start at different masters, to share the load.
Links::Links(const std::vector<std::string>& masters, const net::Credentials& credentials)
    : current_(RandomId(masters.size()) - 1) {
  AdoptGrpcLog();
  links_.reserve(masters.size());
  for (const std::string& master : masters)
    links_.push_back(std::make_unique<Link>(master, credentials));
}

Links::~Links() = default;

const std::string& Links::address() const { return links_[current_]->address; }

Result<> Links::Call(std::string_view method, const Message& request, Message& reply,
                     Deadline deadline) {
  const StageTimer stage(Stage::kNetwork);
  std::vector<size_t> order;
  const size_t first = current_;
  for (size_t step = 0, doubtful = 0; step < links_.size(); ++step) {
    const size_t i = (first + step) % links_.size();
    const Link::Health health = links_[i]->health;
    if (health == Link::Health::kDown) continue;
    order.insert(health == Link::Health::kUp ? order.end() - doubtful : order.end(), i);
    doubtful += health == Link::Health::kInDoubt;
  }
  if (order.empty()) return tl::unexpected(links_[first]->WhyDown());

  const std::string name = std::string(kMasterService).append(method);
  const grpc::ByteBuffer bytes = Serialize(request);
  std::optional<Error> failure;
  for (const size_t i : order) {
    const TimePoint now = Now();
    if (now >= deadline) break;
    const Deadline limit =
        i == order.back() ? deadline
                          : now + std::min<Deadline::duration>(kPatience, (deadline - now) / 2);
    Result<> called = links_[i]->Call(name, bytes, reply, limit);
    if (called) current_ = i;
    if (called || called.error().code == ErrorCode::kInvalidArgument) return called;
    // During an upgrade or a rotation, another master may accept what this one refuses.
    if (!failure || failure->code != ErrorCode::kConfig) failure = called.error();
  }
  if (failure) return tl::unexpected(*failure);
  return Fail(ErrorCode::kTimeout, "there was no time left to ask the master");
}

}  // namespace kvtier::cluster::rpc

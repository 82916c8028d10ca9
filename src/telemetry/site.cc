#include "telemetry/site.h"

#include <http_parser.h>
#include <sodium.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/token.h"
#include "telemetry/http_server.h"
#include "telemetry/metrics.h"
#include "telemetry/overview.h"
#include "telemetry/page.h"

namespace kvtier::telemetry {
namespace {

/// What follows the scheme's name in an Authorization header, if it has that scheme.
std::string_view CredentialsOf(std::string_view header, const std::string& scheme) {
  const bool matches = header.size() > scheme.size() &&
                       strncasecmp(std::string(header).c_str(), scheme.c_str(), scheme.size()) == 0;
  return matches ? header.substr(scheme.size()) : "";
}

/// A scraper sends it as a bearer token, and a browser as the password of any user.
std::string TokenIn(std::string_view header) {
  const std::string_view basic = CredentialsOf(header, "Basic ");
  if (basic.empty()) return std::string(CredentialsOf(header, "Bearer "));
  std::string pair(basic.size(), '\0');
  size_t size = 0;
  if (sodium_base642bin(reinterpret_cast<unsigned char*>(pair.data()), pair.size(), basic.data(),
                        basic.size(), nullptr, &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL) != 0) {
    return "";
  }
  pair.resize(size);
  return pair.substr(pair.find(':') + 1);
}

/// Any port will do, since a tunnel has one of its own.
bool NamesLoopback(const std::string& host_header) {
  std::optional<HostPort> named = HostPort::Parse(host_header);
  if (!named) named = HostPort::Parse(host_header + ":80");
  return named && IsLoopback(named->host);
}

class ServedSite final : public Site {
 public:
  ServedSite(const HostPort& address, std::string token, Subject subject)
      : on_loopback_(IsLoopback(address.host)),
        token_(std::move(token)),
        subject_(std::move(subject)),
        server_(
            address, [this](const HttpRequest& request) { return Answer(request); },
            subject_.interval, [this] { Remember(); }) {}

  std::string url() override { return server_.url(); }

 private:
  void Remember() {
    const Snapshot snapshot = subject_.look();
    History::Sample sample;
    if (snapshot.pool) sample[""] = &*snapshot.pool;
    if (snapshot.master) {
      if (!snapshot.master->problem.empty()) return;  // Its nodes are not gone, but unknown.
      for (const NodeView& node : snapshot.master->nodes) {
        if (node.stats) sample[node.id] = &*node.stats;
      }
    }
    history_.Add(sample, Now());
  }

  [[nodiscard]] HttpResponse Answer(const HttpRequest& request) const {
    const std::string& path = request.path;
    // A page elsewhere can point its own name at 127.0.0.1, but cannot choose this header.
    if (on_loopback_ && !NamesLoopback(request.host))
      return {HTTP_STATUS_FORBIDDEN, "on loopback, the Host header must name loopback\n"};
    if (path == "/healthz") return {.body = "ok\n"};
    if (path == "/readyz") {
      if (subject_.ready()) return {.body = "ready\n"};
      return {HTTP_STATUS_SERVICE_UNAVAILABLE, "not ready\n"};
    }
    if (!token_.empty() && !TokenMatches(token_, TokenIn(request.authorization))) {
      return {
          .status = HTTP_STATUS_UNAUTHORIZED,
          .body = "give the telemetry token: as a bearer token, or as the password of any user\n",
          .headers = "WWW-Authenticate: Basic realm=\"kvtier\", charset=\"UTF-8\"\r\n"};
    }
    if (path == "/metrics")
      return {.body = FormatMetrics(subject_.look()),
              .type = "text/plain; version=0.0.4; charset=utf-8"};
    if (path == "/api/stats")
      return {.body = FormatStats(subject_.look()), .type = "application/json"};
    if (path == "/api/overview")
      return {.body = FormatOverview(subject_.look(), history_), .type = "application/json"};
    for (const PageFile& file : PageFiles()) {
      if (path == file.path) return {.body = std::string(file.text), .type = file.type};
    }
    return {HTTP_STATUS_NOT_FOUND,
            "try /, /metrics, /api/stats, /api/overview, /healthz or /readyz\n"};
  }

  const bool on_loopback_;
  const std::string token_;
  const Subject subject_;
  History history_;
  HttpServer server_;  // Last, since its thread uses the rest.
};

}  // namespace

Result<std::unique_ptr<Site>> Site::Open(const TelemetryConfig& config, Subject subject) {
  const std::string listen = config.listen.value_or("");
  const std::optional<HostPort> address = HostPort::Parse(listen);
  if (!address)
    return Fail(ErrorCode::kConfig,
                "telemetry listens at HOST:PORT, such as 127.0.0.1:9400, and not at \"{}\"",
                listen);
  Result<std::string> token = ReadToken(config.token_file);
  KVTIER_TRY(token);
  if (token->empty() && !IsLoopback(address->host))
    return Fail(ErrorCode::kConfig, "{} is beyond loopback, so telemetry needs a token file",
                listen);
  return std::make_unique<ServedSite>(*address, *std::move(token), std::move(subject));
}

}  // namespace kvtier::telemetry

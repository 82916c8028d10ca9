#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/descriptor.h"

namespace kvtier::telemetry {

/// A GET or a HEAD. A header that came twice has both values, with a comma between them.
struct HttpRequest {
  std::string path;  ///< Without the query, and not decoded.
  std::string host;
  std::string authorization;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view type = "text/plain; charset=utf-8";
  std::string_view headers;  ///< More of them, each ending in CRLF.
};

using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

/// One connection, which carries one request. Its size and its time are bounded.
class HttpExchange {
 public:
  explicit HttpExchange(Descriptor socket);

  [[nodiscard]] pollfd Watch() const;
  /// Goes as far as it can without waiting. False once it is over.
  bool Advance(const HttpHandler& handle);
  [[nodiscard]] bool expired() const { return Now() >= deadline_; }

 private:
  enum class Phase : uint8_t { kReading, kWriting, kLingering };

  void Answer(const HttpHandler& handle);
  void Begin(const HttpResponse& response, bool with_body = true);

  Descriptor socket_;
  Phase phase_ = Phase::kReading;
  Deadline deadline_;
  std::string bytes_;  // The request, and then the response.
  size_t sent_ = 0;
};

}  // namespace kvtier::telemetry

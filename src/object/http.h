#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "kvtier/status.h"

namespace kvtier {

/// Where the body of a 200 or 206 goes. What does not fit is not fetched.
struct HttpDownload {
  std::span<std::byte> into{};
  /// Where `into` starts in a 200's body. A 206's is taken from its first byte.
  uint64_t offset = 0;
};

struct HttpRequest {
  std::string method = "GET";
  std::string url{};                   ///< http or https. It is sent as it is: see EscapeUrl().
  std::vector<std::string> headers{};  ///< Each "Name: value".
  std::span<const std::byte> body{};   ///< For PUT, POST and PATCH.
  std::optional<HttpDownload> download{};
  uint64_t max_text_bytes = 8 * kMiB;  ///< Any other body that is longer fails the request.

  std::string user{};  ///< For basic authentication.
  std::string password{};
  bool verify_tls = true;
  std::filesystem::path ca_file{};  ///< Empty means the system's certificates.
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers{};  ///< By their names in lower case.
  std::string text{};       ///< The body, unless it was downloaded.
  uint64_t body_bytes = 0;  ///< How much of a download arrived, kept or not.

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }
  /// Empty if there is none.
  [[nodiscard]] std::string_view header(std::string_view name) const;
};

/// Percent-encodes all but letters, digits, "-._~" and the characters in `keep`.
std::string EscapeUrl(std::string_view text, std::string_view keep = {});

/// Sends HTTP/1.1 requests on the caller's thread, over connections that later calls of any thread
/// use again. It follows no redirect, raises no signal, and touches no buffer once a call has
/// returned. Thread-safe.
///
/// Any status is a response. Errors are kTimeout at the deadline, kClosed after Cancel(), kIo if
/// another try may help, and kConfig if not, as with a bad URL or certificate.
class HttpClient {
 public:
  HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  Result<HttpResponse> Send(const HttpRequest& request, Deadline deadline);

  /// Sends `parallelism` at a time, in order, and starts no more once one is not ok(). Returns the
  /// outcomes of those that it started, which include the first.
  std::vector<Result<HttpResponse>> SendAll(std::span<const HttpRequest> requests,
                                            size_t parallelism, Deadline deadline);

  /// Makes calls, those under way and later ones, fail at once.
  void Cancel();

 private:
  class Session;

  std::shared_ptr<Session> TakeSession();

  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::vector<Session*> idle_;  // The last has the connections that are likeliest to be alive.
};

}  // namespace kvtier

#include "telemetry/http_exchange.h"

#include <fmt/core.h>
#include <http_parser.h>
#include <strings.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "base/log.h"

namespace kvtier::telemetry {
namespace {

/// Browsers send along the cookies of every other program on localhost.
constexpr size_t kMaxHeadBytes = 32 << 10;
constexpr auto kRequestPatience = std::chrono::seconds(5);
constexpr auto kResponsePatience = std::chrono::seconds(15);
constexpr auto kLinger = std::chrono::seconds(1);

constexpr std::string_view kCommonHeaders =
    "Connection: close\r\n"
    "Cache-Control: no-store\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n";

struct RequestHead {
  HttpRequest request;
  unsigned method = 0;
  std::string* field = nullptr;  // Where the value of the current header goes.
  bool whole = false;
};

/// `text` has the whole head, so the parser hands over each part of it in one piece.
RequestHead ParseHead(std::string_view text) {
  static constexpr auto kHead = [](http_parser* parser) -> RequestHead& {
    return *static_cast<RequestHead*>(parser->data);
  };
  http_parser_settings settings{};
  settings.on_url = [](http_parser* parser, const char* at, size_t size) {
    const std::string_view target(at, size);
    kHead(parser).request.path = target.substr(0, target.find('?'));
    return 0;
  };
  settings.on_header_field = [](http_parser* parser, const char* at, size_t size) {
    const auto is = [&](const char* name) {
      return size == std::strlen(name) && strncasecmp(at, name, size) == 0;
    };
    RequestHead& head = kHead(parser);
    head.field = is("host")            ? &head.request.host
                 : is("authorization") ? &head.request.authorization
                                       : nullptr;
    return 0;
  };
  settings.on_header_value = [](http_parser* parser, const char* at, size_t size) {
    if (std::string* field = kHead(parser).field)
      field->append(field->empty() ? "" : ",").append(at, size);
    return 0;
  };
  settings.on_headers_complete = [](http_parser* parser) {
    kHead(parser).method = parser->method;
    kHead(parser).whole = true;
    return -1;  // Whatever follows is not read.
  };
  RequestHead head;
  http_parser parser{.data = &head};
  http_parser_init(&parser, HTTP_REQUEST);
  http_parser_execute(&parser, &settings, text.data(), text.size());
  return head;
}

}  // namespace

HttpExchange::HttpExchange(Descriptor socket)
    : socket_(std::move(socket)), deadline_(Now() + kRequestPatience) {}

pollfd HttpExchange::Watch() const {
  return phase_ == Phase::kWriting ? pollfd{socket_.get(), POLLOUT, 0}
                                   : pollfd{socket_.get(), POLLIN, 0};
}

bool HttpExchange::Advance(const HttpHandler& handle) {
  if (phase_ != Phase::kWriting) {
    std::array<char, 4096> buffer{};
    const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    if (phase_ == Phase::kLingering) return true;
    const size_t known = bytes_.size() - std::min<size_t>(bytes_.size(), 3);
    bytes_.append(buffer.data(), static_cast<size_t>(size));
    if (bytes_.size() > kMaxHeadBytes) {
      Begin({HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "the request is too long\n"});
    } else if (bytes_.find("\r\n\r\n", known) != std::string::npos) {
      Answer(handle);
    } else {
      return true;
    }
  }
  const ssize_t size = send(socket_.get(), &bytes_[sent_], bytes_.size() - sent_, MSG_NOSIGNAL);
  if (size < 0) return errno == EAGAIN;
  sent_ += static_cast<size_t>(size);
  if (sent_ < bytes_.size()) return true;
  // Closing with input unread would reset the connection, and could lose the response.
  shutdown(socket_.get(), SHUT_WR);
  phase_ = Phase::kLingering;
  deadline_ = Now() + kLinger;
  std::string().swap(bytes_);
  return true;
}

void HttpExchange::Answer(const HttpHandler& handle) {
  const RequestHead head = ParseHead(bytes_);
  if (!head.whole) return Begin({HTTP_STATUS_BAD_REQUEST, "this is not an HTTP request\n"});
  if (head.method != HTTP_GET && head.method != HTTP_HEAD) {
    return Begin({.status = HTTP_STATUS_METHOD_NOT_ALLOWED,
                  .body = "nothing can be changed here\n",
                  .headers = "Allow: GET, HEAD\r\n"});
  }
  const HttpResponse response = handle(head.request);
  Log(LogLevel::kDebug, "telemetry answered {} for {}", response.status,
      head.request.path.substr(0, 100));
  Begin(response, head.method == HTTP_GET);
}

void HttpExchange::Begin(const HttpResponse& response, bool with_body) {
  bytes_ = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n{}",
                       response.status, http_status_str(static_cast<http_status>(response.status)),
                       response.type, response.body.size(), kCommonHeaders, response.headers,
                       with_body ? std::string_view(response.body) : "");
  phase_ = Phase::kWriting;
  deadline_ = Now() + kResponsePatience;
}

}  // namespace kvtier::telemetry

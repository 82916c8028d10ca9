#include "object/http_transfer.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/fork.h"

namespace kvtier {
namespace {

constexpr uint64_t kMaxHeaderBytes = 256 * kKiB;
constexpr long kBufferBytes = 256 * kKiB;
// These give up on a dead address or connection while a long deadline has room for another try.
constexpr long kConnectSeconds = 10;
constexpr long kSilenceSeconds = 15;

curl_socket_t OpenSocket(void*, curlsocktype, curl_sockaddr* address) noexcept {
  try {
    return MakeUninherited([address] {
      return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    });
  } catch (const std::bad_alloc&) {
    return CURL_SOCKET_BAD;
  }
}

int CloseSocket(void*, curl_socket_t fd) noexcept {
  KeepInForkedChildren(fd);
  return close(fd);
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

bool HasCertificateFolder() {
  static const bool kHas = curl_version_info(CURLVERSION_NOW)->capath != nullptr;
  return kHas;
}

bool IsPermanent(CURLcode code) {
  return code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
         code == CURLE_LOGIN_DENIED || code == CURLE_PEER_FAILED_VERIFICATION ||
         code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

HttpTransfer::HttpTransfer() {
  if (!handle_) throw std::bad_alloc();
}

Result<> HttpTransfer::Prepare(const HttpRequest& request) {
  request_ = &request;
  response_ = {};
  sent_bytes_ = header_bytes_ = 0;
  filled_ = too_long_ = false;
  error_[0] = '\0';
  curl_easy_reset(handle());
  // Asking for leave to send a body would cost a round trip.
  headers_.reset(curl_slist_append(nullptr, "Expect:"));
  if (!headers_) throw std::bad_alloc();
  for (const std::string& header : request.headers) {
    if (std::ranges::any_of(header, [](unsigned char c) { return c < ' '; })) {
      return Fail(ErrorCode::kConfig, "the value for the header {} has a control character",
                  header.substr(0, header.find(':')));
    }
    if (curl_slist_append(headers_.get(), header.c_str()) == nullptr) throw std::bad_alloc();
  }

  CURLcode code = CURLE_OK;
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = curl_easy_setopt(handle(), option, value);
  };
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Otherwise, giving up waits for the name server.
  set(CURLOPT_OPENSOCKETFUNCTION, OpenSocket);
  set(CURLOPT_CLOSESOCKETFUNCTION, CloseSocket);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, "kvtier/" KVTIER_VERSION);
  set(CURLOPT_DISALLOW_USERNAME_IN_URL, 1L);
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_NOBODY, long{request.method == "HEAD"});
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_HEADERFUNCTION, Callback<&HttpTransfer::OnHeader>);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_WRITEFUNCTION, Callback<&HttpTransfer::OnBody>);
  set(CURLOPT_WRITEDATA, this);
  if (request.download) set(CURLOPT_BUFFERSIZE, kBufferBytes);
  if (request.method == "PUT" || request.method == "POST" || request.method == "PATCH") {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_READFUNCTION, Callback<&HttpTransfer::OnUpload>);
    set(CURLOPT_READDATA, this);
    set(CURLOPT_SEEKFUNCTION, Rewind);
    set(CURLOPT_SEEKDATA, this);
  }
  if (!request.user.empty()) {
    set(CURLOPT_USERNAME, request.user.c_str());
    set(CURLOPT_PASSWORD, request.password.c_str());
  }
  set(CURLOPT_SSL_VERIFYPEER, long{request.verify_tls});
  set(CURLOPT_SSL_VERIFYHOST, request.verify_tls ? 2L : 0L);
  // Given both a file and a folder of certificates, libcurl parses the whole file for each
  // connection. It keeps a file that comes alone, and reads a folder only as needed.
  constexpr const char* kNone = nullptr;
  if (!request.ca_file.empty()) {
    set(CURLOPT_CAINFO, request.ca_file.c_str());
    set(CURLOPT_CAPATH, kNone);
  } else if (HasCertificateFolder()) {
    set(CURLOPT_CAINFO, kNone);
  }
  if (code != CURLE_OK)
    return Fail(ErrorCode::kConfig, "libcurl refused a setting: {}", curl_easy_strerror(code));
  return {};
}

Result<HttpResponse> HttpTransfer::Finish(CURLcode code) {
  request_ = nullptr;
  if (code == CURLE_OK || filled_) return std::move(response_);
  if (too_long_) return Fail(ErrorCode::kIo, "the server's answer is too long");
  // libcurl quotes the whole of a proxy's URL that it cannot use, password and all.
  std::string_view text = error_[0] != '\0' ? error_.data() : curl_easy_strerror(code);
  if (text.starts_with("Unsupported proxy"))
    text = "libcurl cannot use the proxy's URL; check http_proxy, https_proxy and all_proxy";
  return Fail(IsPermanent(code) ? ErrorCode::kConfig : ErrorCode::kIo, "{}", text);
}

template <auto Method>
size_t HttpTransfer::Callback(char* data, size_t unit, size_t count, void* self) noexcept {
  try {
    return (static_cast<HttpTransfer*>(self)->*Method)({data, unit * count});
  } catch (const std::bad_alloc&) {
    return CURL_WRITEFUNC_ERROR;
  }
}

// libcurl starts again by itself if a connection that it kept turns out to be closed.
int HttpTransfer::Rewind(void* self, curl_off_t offset, int origin) noexcept {
  if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_FAIL;
  static_cast<HttpTransfer*>(self)->sent_bytes_ = 0;
  return CURL_SEEKFUNC_OK;
}

size_t HttpTransfer::OnHeader(std::span<char> line) {
  header_bytes_ += line.size();
  too_long_ = header_bytes_ > kMaxHeaderBytes;
  if (too_long_) return CURL_WRITEFUNC_ERROR;
  const std::string_view text(line.data(), line.size());
  if (text.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    response_ = {.status = static_cast<int>(status)};
  } else if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    std::string name(text.substr(0, colon));
    for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    response_.headers.insert_or_assign(std::move(name), Trim(text.substr(colon + 1)));
  }
  return line.size();
}

size_t HttpTransfer::OnBody(std::span<char> data) {
  if (!request_->download || (response_.status != 200 && response_.status != 206)) {
    too_long_ = response_.text.size() + data.size() > request_->max_text_bytes;
    if (too_long_) return CURL_WRITEFUNC_ERROR;
    response_.text.append(data.data(), data.size());
    return data.size();
  }
  const std::span<std::byte> into = request_->download->into;
  const uint64_t wanted = response_.status == 200 ? request_->download->offset : 0;
  const uint64_t at = std::exchange(response_.body_bytes, response_.body_bytes + data.size());
  const uint64_t begin = std::max(at, wanted);
  const uint64_t end = std::min(response_.body_bytes, wanted + into.size());
  if (begin < end) std::memcpy(&into[begin - wanted], &data[begin - at], end - begin);
  filled_ = response_.body_bytes > wanted + into.size();
  return filled_ ? CURL_WRITEFUNC_ERROR : data.size();
}

size_t HttpTransfer::OnUpload(std::span<char> room) {
  const std::span<const std::byte> rest = request_->body.subspan(sent_bytes_);
  const size_t size = std::min(room.size(), rest.size());
  if (size > 0) std::memcpy(room.data(), rest.data(), size);
  sent_bytes_ += size;
  return size;
}

}  // namespace kvtier

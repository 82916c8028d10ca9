#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>

#include "object/http.h"

namespace kvtier {

/// A libcurl handle, and the state of the one request that it is sending.
class HttpTransfer {
 public:
  HttpTransfer();
  HttpTransfer(const HttpTransfer&) = delete;
  HttpTransfer& operator=(const HttpTransfer&) = delete;

  /// Readies the handle. `request` must live until Finish().
  Result<> Prepare(const HttpRequest& request);
  /// Takes the outcome, given how libcurl ended the transfer.
  Result<HttpResponse> Finish(CURLcode code);

  [[nodiscard]] CURL* handle() const { return handle_.get(); }

 private:
  template <auto Method>
  static size_t Callback(char* data, size_t unit, size_t count, void* self) noexcept;
  static int Rewind(void* self, curl_off_t offset, int origin) noexcept;
  size_t OnHeader(std::span<char> line);
  size_t OnBody(std::span<char> data);
  size_t OnUpload(std::span<char> room);

  const HttpRequest* request_ = nullptr;
  HttpResponse response_;
  uint64_t sent_bytes_ = 0;
  uint64_t header_bytes_ = 0;
  bool filled_ = false;
  bool too_long_ = false;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace kvtier

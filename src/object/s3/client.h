#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "object/http.h"
#include "object/s3/credentials.h"

namespace kvtier::s3 {

struct Request {
  const char* action;  ///< S3's name for it, for errors.
  const char* method;
  std::string key{};                           ///< Empty for the bucket itself.
  std::map<std::string, std::string> query{};  ///< In order, as the signature needs.
  std::vector<std::string> headers{};          ///< With their names in lower case.
  std::span<const std::byte> body{};
  std::optional<HttpDownload> download{};
  /// Says what is wrong with a successful answer, which is then asked for again. Null if nothing.
  std::function<const char*(const HttpResponse&)> check{};
};

/// The server's last word on a request.
struct Answer {
  HttpResponse response{};
  std::string code{};  ///< Such as "NoSuchKey".
  Result<> outcome{};  ///< An error if the server refused.
};

/// Signs requests to one bucket, and sends them until they get an answer that another try would not
/// change. Thread-safe.
class Client {
 public:
  explicit Client(const S3Config& config) : bucket_(config.bucket), credentials_(config) {}

  Result<Answer> Send(const Request& request, Deadline deadline);
  /// Fails unless every one of them succeeds.
  Result<std::vector<Answer>> SendAll(std::span<const Request> requests, size_t parallelism,
                                      Deadline deadline);

  void Cancel();
  /// Empty before the first request.
  [[nodiscard]] std::string scheme() const;

 private:
  /// An answer for each request, or else only the first refusal.
  Result<std::vector<Answer>> Exchange(std::span<const Request> requests, size_t parallelism,
                                       Deadline deadline);
  [[nodiscard]] Result<Answer> Judge(const Request& request, const Access& access,
                                     Result<HttpResponse> response) const;
  /// False if the deadline or Cancel() would come first.
  bool Pause(int failures, Deadline deadline);

  const std::string bucket_;
  Credentials credentials_;
  HttpClient http_;
  std::mutex mutex_;
  std::condition_variable cancelling_;
  bool cancelled_ = false;
};

}  // namespace kvtier::s3

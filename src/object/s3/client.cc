#include "object/s3/client.h"

#include <algorithm>
#include <numeric>
#include <pugixml.hpp>
#include <random>

#include "base/error.h"
#include "object/s3/signature.h"
#include "object/s3/text.h"

namespace kvtier::s3 {
namespace {

constexpr int kMaxTries = 6;
constexpr auto kFirstPause = std::chrono::microseconds(20'000);
constexpr size_t kMaxQuotedBytes = 300;

HttpRequest ToHttp(const Request& request, const Access& access) {
  HttpRequest http{.method = request.method,
                   .url = access.bucket_url + "/" + EscapeUrl(request.key, "/"),
                   .headers = request.headers,
                   .body = request.body,
                   .download = request.download,
                   .ca_file = access.ca_file};
  char separator = '?';
  for (const auto& [name, value] : request.query)
    http.url += std::exchange(separator, '&') + name + "=" + EscapeUrl(value);
  Sign(http, access, std::time(nullptr));
  return http;
}

/// A server's words, fit for a log. Some repeat the request's headers.
std::string Quote(std::string text, const Access& access) {
  text.resize(std::min(text.size(), kMaxQuotedBytes + access.token.size() + access.secret.size()));
  for (const std::string* secret : {&access.token, &access.secret, &access.key_id}) {
    if (secret->empty()) continue;
    // Blanking keeps the length, so a secret that was cut above is still past the second cut.
    for (size_t at = 0; (at = text.find(*secret, at)) != std::string::npos; at += secret->size())
      text.replace(at, secret->size(), secret->size(), '*');
  }
  return Printable(text.substr(0, kMaxQuotedBytes));
}

bool IsOneOf(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool IsPassing(const Answer& answer) {
  const int status = answer.response.status;
  return (status >= 500 && status != 501) || status == 408 || status == 429 ||
         IsOneOf(answer.code, {"InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout",
                               "IncompleteBody", "ConditionalRequestConflict", "OperationAborted"});
}

bool BlamesCredentials(const Answer& answer) {
  return IsOneOf(answer.code,
                 {"ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired",
                  "InvalidAccessKeyId", "SignatureDoesNotMatch"});
}

}  // namespace

Result<Answer> Client::Send(const Request& request, Deadline deadline) {
  auto answers = Exchange({&request, 1}, 1, deadline);
  KVTIER_TRY(answers);
  return std::move(answers->front());
}

Result<std::vector<Answer>> Client::SendAll(std::span<const Request> requests, size_t parallelism,
                                            Deadline deadline) {
  auto answers = Exchange(requests, parallelism, deadline);
  if (answers && !answers->empty()) KVTIER_TRY(answers->front().outcome);
  return answers;
}

Result<std::vector<Answer>> Client::Exchange(std::span<const Request> requests, size_t parallelism,
                                             Deadline deadline) {
  std::vector<Answer> answers(requests.size());
  std::vector<int> failures(requests.size());
  std::vector<size_t> open(requests.size());
  std::iota(open.begin(), open.end(), 0);
  while (!open.empty()) {
    const auto access = credentials_.Get(deadline);
    KVTIER_TRY(access);
    std::vector<HttpRequest> round;
    round.reserve(open.size());
    for (const size_t index : open) round.push_back(ToHttp(requests[index], **access));
    auto responses = http_.SendAll(round, parallelism, deadline);

    std::vector<size_t> again;
    Result<> setback;
    int most_failures = 0;
    for (size_t sent = 0; sent < responses.size(); ++sent) {
      const size_t index = open[sent];
      Result<Answer> answer = Judge(requests[index], **access, std::move(responses[sent]));
      if (answer && answer->outcome) {
        answers[index] = *std::move(answer);
        continue;
      }
      if (!answer && answer.error().code != ErrorCode::kIo) return tl::unexpected(answer.error());
      if (answer && !IsPassing(*answer) &&
          !(BlamesCredentials(*answer) && credentials_.Renew(*access, deadline))) {
        return std::vector{*std::move(answer)};
      }
      setback = tl::unexpected(answer ? answer->outcome.error() : answer.error());
      most_failures = std::max(most_failures, ++failures[index]);
      again.push_back(index);
    }
    if (!setback && (most_failures == kMaxTries || !Pause(most_failures, deadline)))
      return tl::unexpected(setback.error());
    again.insert(again.end(), open.begin() + std::ssize(responses), open.end());
    open = std::move(again);
  }
  return answers;
}

Result<Answer> Client::Judge(const Request& request, const Access& access,
                             Result<HttpResponse> response) const {
  const auto fail = [&](ErrorCode code, std::string_view reason) {
    return Fail(code, "{} at {}: {}", request.action, access.bucket_url, reason);
  };
  if (!response) return fail(response.error().code, response.error().message);
  Answer answer{.response = *std::move(response)};
  const HttpResponse& http = answer.response;
  // A request that takes long gets its 200 at once, and may still end in an error.
  pugi::xml_document document;
  if (http.text.find("<Error") != std::string::npos)
    document.load_buffer(http.text.data(), http.text.size());
  const pugi::xml_node error = document.child("Error");
  if (http.ok() && !error) {
    const char* fault = request.check ? request.check(http) : nullptr;
    if (fault != nullptr) return fail(ErrorCode::kIo, fault);
    return answer;
  }

  answer.code = error.child_value("Code");
  std::string reason = fmt::format("HTTP {}", http.status);
  if (error) reason += fmt::format(" {}: {}", answer.code, error.child_value("Message"));
  std::string region(http.header("x-amz-bucket-region"));
  if (region.empty()) region = error.child_value("Region");
  if (!region.empty() && region != access.region && http.status != 404 && !IsPassing(answer)) {
    reason = fmt::format("bucket {} is in {}, not {}; set the tier's region to {} ({})", bucket_,
                         region, access.region, region, reason);
  }
  answer.outcome = fail(ErrorCode::kIo, Quote(std::move(reason), access));
  return answer;
}

bool Client::Pause(int failures, Deadline deadline) {
  // The clock is seed enough to keep hosts and threads out of step.
  std::minstd_rand random(Now().time_since_epoch().count());
  const int64_t longest = kFirstPause.count() << (failures - 1);
  const TimePoint until =
      Now() + std::chrono::microseconds(std::uniform_int_distribution<int64_t>(0, longest)(random));
  std::unique_lock lock(mutex_);
  return until < deadline && !cancelling_.wait_until(lock, until, [this] { return cancelled_; });
}

void Client::Cancel() {
  credentials_.Cancel();
  http_.Cancel();
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  cancelling_.notify_all();
}

std::string Client::scheme() const {
  const Credentials::Snapshot access = credentials_.current();
  return access ? access->bucket_url.substr(0, access->bucket_url.find(':')) : "";
}

}  // namespace kvtier::s3

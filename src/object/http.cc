#include "object/http.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "base/error.h"
#include "object/http_transfer.h"

namespace kvtier {

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::string EscapeUrl(std::string_view text, std::string_view keep) {
  constexpr std::string_view kMarks = "-._~";
  std::string escaped;
  for (const char c : text) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
        kMarks.find(c) != std::string_view::npos || keep.find(c) != std::string_view::npos) {
      escaped += c;
    } else {
      fmt::format_to(std::back_inserter(escaped), "%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return escaped;
}

/// A multi handle, which keeps its connections. One call uses it at a time.
class HttpClient::Session {
 public:
  Session() {
    static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (kStarted == CURLE_OK) multi_.reset(curl_multi_init());
    if (!multi_) throw std::bad_alloc();
  }

  std::vector<Result<HttpResponse>> Run(std::span<const HttpRequest> requests, size_t parallelism,
                                        Deadline deadline, const std::atomic<bool>& cancelled) {
    const size_t width = std::clamp<size_t>(parallelism, 1, requests.size());
    while (lanes_.size() < width) lanes_.push_back(std::make_unique<Lane>());
    curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, static_cast<long>(lanes_.size()));
    outcomes_.clear();
    failed_ = false;
    while (true) {
      if (cancelled) return GiveUp({ErrorCode::kClosed, "the request was cancelled"});
      if (Now() >= deadline) return GiveUp({ErrorCode::kTimeout, "no full answer came in time"});
      for (size_t lane = 0; lane < width && !failed_ && outcomes_.size() < requests.size(); ++lane)
        if (!lanes_[lane]->request) Start(*lanes_[lane], requests[outcomes_.size()]);
      int running = 0;
      CURLMcode code = curl_multi_perform(multi_.get(), &running);
      const bool progressed = Collect();
      if (code == CURLM_OK && running == 0 && (failed_ || outcomes_.size() == requests.size()))
        return std::move(outcomes_);
      if (code == CURLM_OK && !progressed) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Now()).count();
        code =
            curl_multi_poll(multi_.get(), nullptr, 0, std::clamp<int64_t>(left, 0, 1000), nullptr);
      }
      if (code != CURLM_OK) return GiveUp({ErrorCode::kIo, curl_multi_strerror(code)});
    }
  }

  /// Ends the transfers that are under way, and closes their connections.
  void Drop() {
    for (const auto& lane : lanes_)
      if (lane->request) Release(*lane);
  }

  /// Any thread may call this.
  void Wake() { curl_multi_wakeup(multi_.get()); }

 private:
  struct Lane {
    HttpTransfer transfer;
    std::optional<size_t> request;
  };

  void Start(Lane& lane, const HttpRequest& request) {
    outcomes_.emplace_back();
    Result<> started = lane.transfer.Prepare(request);
    if (started) {
      const CURLMcode code = curl_multi_add_handle(multi_.get(), lane.transfer.handle());
      if (code != CURLM_OK) started = Fail(ErrorCode::kIo, "{}", curl_multi_strerror(code));
    }
    if (started) {
      lane.request = outcomes_.size() - 1;
    } else {
      outcomes_.back() = tl::unexpected(started.error());
      failed_ = true;
    }
  }

  size_t Release(Lane& lane) {
    curl_multi_remove_handle(multi_.get(), lane.transfer.handle());
    return *std::exchange(lane.request, std::nullopt);
  }

  /// Whether any transfer had ended.
  bool Collect() {
    bool any = false;
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      const CURLcode code = message->data.result;
      Lane& lane = **std::ranges::find(lanes_, message->easy_handle,
                                       [](const auto& each) { return each->transfer.handle(); });
      Result<HttpResponse>& outcome = outcomes_[Release(lane)];
      outcome = lane.transfer.Finish(code);
      failed_ = failed_ || !outcome || !outcome->ok();
      any = true;
    }
    return any;
  }

  std::vector<Result<HttpResponse>> GiveUp(const Error& error) {
    if (outcomes_.empty()) outcomes_.emplace_back(tl::unexpected(error));
    for (const auto& lane : lanes_)
      if (lane->request) outcomes_[Release(*lane)] = tl::unexpected(error);
    return std::move(outcomes_);
  }

  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{nullptr, curl_multi_cleanup};
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Result<HttpResponse>> outcomes_;
  bool failed_ = false;
};

HttpClient::HttpClient() = default;
HttpClient::~HttpClient() = default;

std::shared_ptr<HttpClient::Session> HttpClient::TakeSession() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    idle_.reserve(sessions_.size() + 1);  // So that giving one back cannot fail.
    idle_.push_back(sessions_.emplace_back(std::make_unique<Session>()).get());
  }
  Session* session = idle_.back();
  idle_.pop_back();
  lock.unlock();
  return {session, [this](Session* used) {
            used->Drop();  // An exception may have cut its call short.
            const std::scoped_lock returning(mutex_);
            idle_.push_back(used);
          }};
}

Result<HttpResponse> HttpClient::Send(const HttpRequest& request, Deadline deadline) {
  return std::move(SendAll({&request, 1}, 1, deadline).front());
}

std::vector<Result<HttpResponse>> HttpClient::SendAll(std::span<const HttpRequest> requests,
                                                      size_t parallelism, Deadline deadline) {
  if (requests.empty()) return {};
  return TakeSession()->Run(requests, parallelism, deadline, cancelled_);
}

void HttpClient::Cancel() {
  cancelled_ = true;
  const std::scoped_lock lock(mutex_);
  for (const auto& session : sessions_) session->Wake();
}

}  // namespace kvtier

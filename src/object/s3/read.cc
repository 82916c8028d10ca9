#include <algorithm>

#include "base/error.h"
#include "object/s3/bucket.h"
#include "object/s3/text.h"

namespace kvtier::s3 {
namespace {

ObjectInfo InfoOf(const HttpResponse& response, uint64_t size) {
  const std::string_view modified = response.header("last-modified");
  const std::string_view tag = response.header("etag");
  return {.size = size,
          .modified_ns = ParseHttpTime(modified).value_or(0),
          .version = std::hash<std::string_view>()(tag.empty() ? modified : tag)};
}

/// libcurl has already held the body to its Content-Length.
const char* CheckBody(const HttpResponse& response, const HttpDownload& download) {
  if (response.status == 200) return nullptr;
  const auto range = ParseContentRange(response.header("content-range"));
  if (response.status != 206 || !range || range->begin != download.offset ||
      range->end != std::min(range->total, download.offset + download.into.size())) {
    return "the server sent another range than was asked for";
  }
  return response.body_bytes == range->end - range->begin ? nullptr
                                                          : "the body is not as long as its range";
}

}  // namespace

// The answer to a HEAD has no body, so it cannot tell a missing key from a missing bucket, or say
// that a token has expired. A GET of one byte costs the same.
Result<Found> Bucket::Stat(std::string_view name, Deadline deadline) {
  if (!config_.byte_range_reads) {
    if (auto found = Head(name, deadline); !found || *found) return found;
  }
  std::byte first{};
  return Get(name, {.into = {&first, 1}}, deadline);
}

Result<Found> Bucket::Read(std::string_view name, uint64_t offset, std::span<std::byte> into,
                           Deadline deadline) {
  return into.empty() ? Stat(name, deadline) : Get(name, {into, offset}, deadline);
}

Result<Found> Bucket::Get(std::string_view name, const HttpDownload& download, Deadline deadline) {
  const uint64_t end = download.offset + download.into.size();
  Request request{.action = "GetObject", .method = "GET", .key = Key(name), .download = download};
  request.check = [&](const HttpResponse& response) { return CheckBody(response, download); };
  if (config_.byte_range_reads)
    request.headers = {fmt::format("range: bytes={}-{}", download.offset, end - 1)};
  const auto answer = client_.Send(request, deadline);
  KVTIER_TRY(answer);
  if (answer->code == "NoSuchKey") return std::nullopt;
  const HttpResponse& response = answer->response;
  const bool past_the_end = response.status == 416;
  if (!past_the_end) {
    KVTIER_TRY(answer->outcome);
    if (response.status == 206)
      return InfoOf(response, ParseContentRange(response.header("content-range"))->total);
    if (response.body_bytes <= end) return InfoOf(response, response.body_bytes);
    if (const auto size = ParseNumber(response.header("content-length")); size > end)
      return InfoOf(response, *size);
  }
  // The answer did not give the object's size.
  auto found = Head(name, deadline);
  if (found && *found &&
      (past_the_end ? (*found)->size > download.offset
                    : (*found)->version != InfoOf(response, 0).version)) {
    return Fail(ErrorCode::kIo, "{} was replaced while it was read", name);
  }
  return found;
}

/// Empty if the server refuses, for whatever reason.
Result<Found> Bucket::Head(std::string_view name, Deadline deadline) {
  const auto answer =
      client_.Send({.action = "HeadObject", .method = "HEAD", .key = Key(name)}, deadline);
  KVTIER_TRY(answer);
  const auto size = ParseNumber(answer->response.header("content-length"));
  if (!answer->outcome || !size) return std::nullopt;
  return InfoOf(answer->response, *size);
}

}  // namespace kvtier::s3

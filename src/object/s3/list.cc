#include <map>

#include "base/error.h"
#include "object/names.h"
#include "object/s3/bucket.h"
#include "object/s3/document.h"
#include "object/s3/text.h"

namespace kvtier::s3 {
namespace {

/// Keys are asked for URL-encoded, since XML cannot hold all text. Not every server obliges.
std::string KeyIn(const pugi::xml_node& page, const char* text) {
  return page.child_value("EncodingType") == std::string_view("url") ? DecodeKey(text) : text;
}

bool IsLast(const pugi::xml_node& page) { return !page.child("IsTruncated").text().as_bool(); }

/// Asks for the next page, which must be another.
Result<> Advance(Request& request, const std::map<std::string, std::string>& markers) {
  const auto before = request.query;
  for (const auto& [name, value] : markers)
    if (!value.empty()) request.query[name] = value;
  if (request.query == before)
    return Fail(ErrorCode::kIo, "{} did not say where its next page starts", request.action);
  return {};
}

}  // namespace

Result<> Bucket::List(std::string_view folder, const Visitor& visit, Deadline deadline) {
  const std::string prefix = folder.empty() ? root_ : Key(folder) + "/";
  Request request{.action = "ListObjectsV2",
                  .method = "GET",
                  .query = {{"encoding-type", "url"}, {"list-type", "2"}, {"prefix", prefix}}};
  Document document;
  document.Expect(request, "ListBucketResult");
  while (true) {
    const auto answer = client_.Send(request, deadline);
    KVTIER_TRY(answer);
    KVTIER_TRY(answer->outcome);
    const pugi::xml_node page = document.root();
    for (const pugi::xml_node& object : page.children("Contents")) {
      const std::string key = KeyIn(page, object.child_value("Key"));
      if (!key.starts_with(prefix)) continue;
      const std::string_view name = std::string_view(key).substr(root_.size());
      const auto size = ParseNumber(object.child_value("Size"));
      const auto modified = ParseIsoTime(object.child_value("LastModified"));
      if (!size || !modified)
        return Fail(ErrorCode::kIo, "ListObjectsV2 gave an object no size or no time");
      if (IsObjectName(name) && !visit(name, {.size = *size, .modified_ns = *modified})) return {};
    }
    if (IsLast(page)) return {};
    KVTIER_TRY(
        Advance(request, {{"continuation-token", page.child_value("NextContinuationToken")}}));
  }
}

Result<> Bucket::Tidy(std::chrono::seconds age, Deadline deadline) {
  Request request{.action = "ListMultipartUploads",
                  .method = "GET",
                  .query = {{"encoding-type", "url"}, {"prefix", root_}, {"uploads", ""}}};
  Document document;
  document.Expect(request, "ListMultipartUploadsResult");
  while (true) {
    const auto answer = client_.Send(request, deadline);
    KVTIER_TRY(answer);
    KVTIER_TRY(answer->outcome);
    // By the server's clock, which also dated the uploads.
    const uint64_t now = ParseHttpTime(answer->response.header("date")).value_or(WallNanoseconds());
    const pugi::xml_node page = document.root();
    for (const pugi::xml_node& upload : page.children("Upload")) {
      const std::string key = KeyIn(page, upload.child_value("Key"));
      const std::string id = upload.child_value("UploadId");
      const uint64_t begun = ParseIsoTime(upload.child_value("Initiated")).value_or(now);
      if (key.starts_with(root_) && IsObjectName(std::string_view(key).substr(root_.size())) &&
          !id.empty() && begun < now && std::chrono::nanoseconds(now - begun) > age) {
        KVTIER_TRY(Abort(key, id, deadline));
      }
    }
    if (IsLast(page)) return {};
    KVTIER_TRY(Advance(request, {{"key-marker", KeyIn(page, page.child_value("NextKeyMarker"))},
                                 {"upload-id-marker", page.child_value("NextUploadIdMarker")}}));
  }
}

}  // namespace kvtier::s3

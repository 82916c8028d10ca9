#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "object/s3/bucket.h"
#include "object/s3/document.h"

namespace kvtier::s3 {
namespace {

constexpr std::string_view kUnlessPresent = "if-none-match: *";
// An upload that has run out of time still has to be aborted.
constexpr auto kAbortPatience = std::chrono::milliseconds(250);

const char* CheckTag(const HttpResponse& response) {
  return response.header("etag").empty() ? "the answer has no ETag" : nullptr;
}

bool RejectsConditions(const Answer& answer) {
  return answer.response.status == 501 || answer.response.status == 400;
}

std::vector<std::string> EncryptionHeaders(const S3Config& config) {
  std::vector<std::string> headers;
  if (!config.server_side_encryption.empty())
    headers.push_back("x-amz-server-side-encryption: " + config.server_side_encryption);
  if (!config.sse_kms_key_id.empty())
    headers.push_back("x-amz-server-side-encryption-aws-kms-key-id: " + config.sse_kms_key_id);
  return headers;
}

std::string ListOfParts(std::span<const Answer> parts) {
  pugi::xml_document document;
  pugi::xml_node list = document.append_child("CompleteMultipartUpload");
  list.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  for (size_t index = 0; index < parts.size(); ++index) {
    pugi::xml_node part = list.append_child("Part");
    part.append_child("PartNumber").text() = index + 1;
    part.append_child("ETag").text() = std::string(parts[index].response.header("etag")).c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

}  // namespace

// A server that ignores the condition says nothing of it, so the only test is to write over
// something. The empty object stays, and later tests take one request.
Result<> Bucket::Connect(Deadline deadline) {
  Request request = PutRequest(Key("condition-test"), {});
  request.headers.emplace_back(kUnlessPresent);
  auto answer = client_.Send(request, deadline);
  if (answer && answer->outcome) answer = client_.Send(request, deadline);
  KVTIER_TRY(answer);
  const bool honoured = answer->response.status == 412;
  if (RejectsConditions(*answer)) {
    request.headers.pop_back();
    answer = client_.Send(request, deadline);
    KVTIER_TRY(answer);
  }
  if (!honoured) KVTIER_TRY(answer->outcome);
  honours_conditions_ = honoured;
  return {};
}

Request Bucket::PutRequest(const std::string& key, std::span<const std::byte> bytes) const {
  return {.action = "PutObject",
          .method = "PUT",
          .key = key,
          .headers = EncryptionHeaders(config_),
          .body = bytes,
          .check = CheckTag};
}

Result<bool> Bucket::Write(std::string_view name, std::span<const std::byte> bytes,
                           IfPresent if_present, Deadline deadline) {
  const std::string key = Key(name);
  const bool in_parts = bytes.size() > 2 * kPartBytes;
  // Parts are all sent before a condition is looked at.
  if (if_present == IfPresent::kKeep && (in_parts || !honours_conditions_)) {
    const auto found = Stat(name, deadline);
    KVTIER_TRY(found);
    if (*found) return false;
  }
  if (!in_parts) return Publish(PutRequest(key, bytes), if_present, deadline);

  Request request{.action = "CreateMultipartUpload",
                  .method = "POST",
                  .key = key,
                  .query = {{"uploads", ""}},
                  .headers = EncryptionHeaders(config_)};
  Document created;
  created.Expect(request, "InitiateMultipartUploadResult");
  const auto answer = client_.Send(request, deadline);
  KVTIER_TRY(answer);
  KVTIER_TRY(answer->outcome);
  const std::string upload = created.root().child_value("UploadId");
  // Some servers would take an abort with no id for a DeleteObject.
  if (upload.empty()) return Fail(ErrorCode::kIo, "CreateMultipartUpload gave no UploadId");
  auto written = WriteParts(key, upload, bytes, if_present, deadline);
  // If this fails too, Tidy() finds the upload.
  if (!written || !*written) (void)Abort(key, upload, std::max(deadline, Now() + kAbortPatience));
  return written;
}

Result<bool> Bucket::WriteParts(const std::string& key, const std::string& upload,
                                std::span<const std::byte> bytes, IfPresent if_present,
                                Deadline deadline) {
  std::vector<Request> parts;
  for (uint64_t at = 0; at < bytes.size(); at += kPartBytes) {
    parts.push_back(
        {.action = "UploadPart",
         .method = "PUT",
         .key = key,
         .query = {{"partNumber", std::to_string(parts.size() + 1)}, {"uploadId", upload}},
         .body = bytes.subspan(at, std::min(kPartBytes, bytes.size() - at)),
         .check = CheckTag});
  }
  const auto sent = client_.SendAll(parts, config_.multipart_parallelism, deadline);
  KVTIER_TRY(sent);
  const std::string list = ListOfParts(*sent);
  Request request{.action = "CompleteMultipartUpload",
                  .method = "POST",
                  .key = key,
                  .query = {{"uploadId", upload}},
                  .headers = {"content-type: application/xml"},
                  .body = std::as_bytes(std::span(list))};
  Document completed;
  completed.Expect(request, "CompleteMultipartUploadResult");
  return Publish(std::move(request), if_present, deadline);
}

Result<bool> Bucket::Publish(Request request, IfPresent if_present, Deadline deadline) {
  const bool conditional = if_present == IfPresent::kKeep && honours_conditions_;
  if (conditional) request.headers.emplace_back(kUnlessPresent);
  auto answer = client_.Send(request, deadline);
  KVTIER_TRY(answer);
  if (conditional && answer->response.status == 412) return false;
  // Some servers take the condition on a PutObject only. Write() has looked already.
  if (conditional && !request.query.empty() && RejectsConditions(*answer)) {
    request.headers.pop_back();
    return Publish(std::move(request), IfPresent::kReplace, deadline);
  }
  KVTIER_TRY(answer->outcome);
  return true;
}

Result<> Bucket::Abort(const std::string& key, const std::string& upload, Deadline deadline) {
  const auto answer = client_.Send({.action = "AbortMultipartUpload",
                                    .method = "DELETE",
                                    .key = key,
                                    .query = {{"uploadId", upload}}},
                                   deadline);
  KVTIER_TRY(answer);
  return answer->code == "NoSuchUpload" ? Result<>() : answer->outcome;
}

Result<> Bucket::Delete(std::string_view name, Deadline deadline) {
  const auto answer =
      client_.Send({.action = "DeleteObject", .method = "DELETE", .key = Key(name)}, deadline);
  KVTIER_TRY(answer);
  return answer->code == "NoSuchKey" ? Result<>() : answer->outcome;
}

}  // namespace kvtier::s3

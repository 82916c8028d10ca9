#include "object/ontap/rest.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "base/error.h"

namespace kvtier {

struct OntapRest::Document {
  /// Null if the reply lacks it.
  [[nodiscard]] const nlohmann::json& At(const char* pointer) const {
    static const nlohmann::json kNull;
    const nlohmann::json::json_pointer where(pointer);
    return json.contains(where) ? json.at(where) : kNull;
  }

  [[nodiscard]] std::string Text(const char* pointer) const {
    const nlohmann::json& value = At(pointer);
    return value.is_string() ? value.get<std::string>() : "";
  }

  nlohmann::json json;
};

namespace {

constexpr size_t kMaxPages = 100;
constexpr auto kJobPoll = std::chrono::milliseconds(250);

std::string PasswordIn(const std::string& credentials) {
  const size_t colon = credentials.find(':');
  return colon == std::string::npos ? "" : credentials.substr(colon + 1);
}

std::string VolumeTarget(const OntapVolume& volume) {
  return "/api/storage/volumes/" + EscapeUrl(volume.uuid);
}

}  // namespace

Result<std::vector<OntapVolume>> OntapRest::VolumesAt(std::string_view address, Deadline deadline) {
  const auto interfaces = Collect(
      "/api/network/ip/interfaces?fields=svm.name,svm.uuid&ip.address=" + EscapeUrl(address, ":"),
      deadline);
  KVTIER_TRY(interfaces);
  std::set<std::string> svms;
  for (const Document& record : *interfaces) {
    if (IsInChosenSvm(record)) svms.insert(record.Text("/svm/uuid"));
  }
  svms.erase("");
  if (svms.size() > 1) {
    return Fail(ErrorCode::kConfig, "several storage VMs serve at {}; set rest.svm", address);
  }
  if (svms.empty()) {
    return Fail(ErrorCode::kConfig, "the mount's server, {}, is not an interface of {} on {}",
                address, config_.svm.empty() ? "any storage VM" : config_.svm, config_.host);
  }
  const auto records = Collect(
      "/api/storage/volumes?fields=name,nas.path,is_svm_root&svm.uuid=" + EscapeUrl(*svms.begin()),
      deadline);
  KVTIER_TRY(records);
  std::vector<OntapVolume> volumes;
  for (const Document& record : *records) {
    OntapVolume volume{.uuid = record.Text("/uuid"),
                       .name = record.Text("/name"),
                       .junction = record.Text("/nas/path"),
                       .is_svm_root = record.At("/is_svm_root") == true};
    // A PATCH without a uuid would address the whole collection.
    if (!volume.uuid.empty() && volume.junction.is_absolute()) volumes.push_back(std::move(volume));
  }
  return volumes;
}

Result<std::string> OntapRest::QosPolicyOf(const OntapVolume& volume, Deadline deadline) {
  const auto reply = Call("GET", VolumeTarget(volume) + "?fields=qos.policy.name", deadline);
  KVTIER_TRY(reply);
  return reply->Text("/qos/policy/name");
}

Result<> OntapRest::SetQosPolicy(const OntapVolume& volume, const std::string& policy,
                                 Deadline deadline) {
  nlohmann::json change;
  change["qos"]["policy"]["name"] = policy;
  const auto accepted = Call("PATCH", VolumeTarget(volume), deadline,
                             change.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  KVTIER_TRY(accepted);
  const std::string job = accepted->Text("/job/uuid");
  if (job.empty()) return {};
  while (true) {
    const auto reply =
        Call("GET", "/api/cluster/jobs/" + EscapeUrl(job) + "?fields=state,message", deadline);
    KVTIER_TRY(reply);
    const std::string state = reply->Text("/state");
    if (state == "success") return {};
    if (state == "failure") {
      return Fail(ErrorCode::kIo, "the array's job failed: {}", Quote(reply->Text("/message")));
    }
    std::this_thread::sleep_for(kJobPoll);
  }
}

Result<std::vector<std::filesystem::path>> OntapRest::FlexCacheJunctions(Deadline deadline) {
  const auto records = Collect("/api/storage/flexcache/flexcaches?fields=path,svm.name", deadline);
  KVTIER_TRY(records);
  std::vector<std::filesystem::path> junctions;
  for (const Document& record : *records) {
    std::filesystem::path junction = record.Text("/path");
    if (IsInChosenSvm(record) && junction.is_absolute()) junctions.push_back(std::move(junction));
  }
  return junctions;
}

Result<OntapRest::Document> OntapRest::Call(const char* method, const std::string& target,
                                            Deadline deadline, const std::string& body) {
  HttpRequest request{.method = method,
                      .url = "https://" + config_.host + target,
                      .headers = {"Accept: application/hal+json"},
                      .body = std::as_bytes(std::span(body)),
                      .user = config_.credentials.substr(0, config_.credentials.find(':')),
                      .password = PasswordIn(config_.credentials),
                      .verify_tls = config_.verify_tls,
                      .ca_file = config_.ca_file};
  if (!body.empty()) request.headers.emplace_back("Content-Type: application/json");
  const auto response = http_.Send(request, deadline);
  if (!response) {
    return Fail(response.error().code, "{}: {}", config_.host, response.error().message);
  }
  Document reply{nlohmann::json::parse(response->text, nullptr, /*allow_exceptions=*/false)};
  if (response->ok() && reply.json.is_object()) return reply;
  std::string reason = Quote(reply.Text("/error/message"));
  if (response->ok()) reason = "it is not ONTAP's JSON";
  if (response->status == 401) reason = "set rest.credentials_env to a variable with user:password";
  return Fail(ErrorCode::kIo, "{} answered {} to {} {}: {}", config_.host, response->status, method,
              target.substr(0, target.find('?')), reason);
}

Result<std::vector<OntapRest::Document>> OntapRest::Collect(std::string target, Deadline deadline) {
  std::vector<Document> records;
  // Any other start could make the next page another host's, which would get the password.
  for (size_t pages = 0; pages < kMaxPages && target.starts_with("/api/"); ++pages) {
    auto page = Call("GET", target, deadline);
    KVTIER_TRY(page);
    if (page->At("/records").is_array()) {
      for (nlohmann::json& record : page->json["records"]) records.push_back({std::move(record)});
    }
    target = page->Text("/_links/next/href");
    if (target.empty()) return records;
  }
  return Fail(ErrorCode::kIo, "{} sent a list that cannot be followed to its end", config_.host);
}

// Compared here, since "*", "|" and "!" are operators in a query.
bool OntapRest::IsInChosenSvm(const Document& record) const {
  return config_.svm.empty() || record.Text("/svm/name") == config_.svm;
}

std::string OntapRest::Quote(std::string text) const {
  constexpr size_t kMaxBytes = 300;
  const std::string password = PasswordIn(config_.credentials);
  if (!password.empty() && text.find(password) != std::string::npos) return "(withheld)";
  text.resize(std::min(text.size(), kMaxBytes));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

}  // namespace kvtier

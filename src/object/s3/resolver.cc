#include "object/s3/resolver.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <yaml-cpp/yaml.h>

#include <csignal>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "object/s3/address.h"
#include "object/s3/text.h"

namespace kvtier::s3 {

extern const char kResolveScript[];  // resolve.py

namespace {

constexpr auto kPatience = std::chrono::seconds(30);
constexpr size_t kMaxOutputBytes = 256 * kKiB;

/// The last line that the script printed. Start-up hooks may print others.
Result<std::string> RunScript(const S3Config& config, const std::atomic<bool>& cancelled) {
  const auto input = MemoryFile("kvtier-resolve", kResolveScript);
  KVTIER_TRY(input);
  const auto output = MemoryFile("kvtier-resolved", "");
  KVTIER_TRY(output);
  // A credential_process may write anything there.
  const auto errors = Descriptor::Open("/dev/null", O_WRONLY);
  KVTIER_TRY(errors);
  const auto child =
      Spawn({config.python, "-", config.region, config.endpoint_url.empty() ? "1" : "0",
             std::to_string(2 * kPatience.count())},
            *input, *output, *errors);
  if (!child) {
    return Fail(ErrorCode::kConfig,
                "{}; set the tier's python to an interpreter that has kvtier's s3 extra",
                child.error().message);
  }
  // Where SIGCHLD is ignored, waitpid() fails once the child has ended, and gives no status.
  const Deadline deadline = Now() + kPatience;
  for (Backoff backoff; waitpid(*child, nullptr, WNOHANG) == 0;) {
    if (!cancelled && backoff.Wait(deadline)) continue;
    kill(-*child, SIGKILL);
    waitpid(*child, nullptr, 0);
    return Fail(ErrorCode::kTimeout, "botocore did not answer in {} s", kPatience.count());
  }
  std::string text(kMaxOutputBytes, '\0');
  const ssize_t size = pread(output->get(), text.data(), text.size(), 0);
  if (size < 0) return FailErrno("read", "a file in memory");
  text.resize(size);
  return text.substr(text.rfind('\n') + 1);
}

Result<Access> Parse(const S3Config& config, const std::string& line) {
  const YAML::Node answer = YAML::Load(line);
  const auto text = [&](const char* key) { return answer[key].as<std::string>(""); };
  if (answer["Error"]) return Fail(ErrorCode::kConfig, "{}", text("Error"));
  Access access{.key_id = answer["AccessKeyId"].as<std::string>(),
                .secret = text("SecretAccessKey"),
                .token = text("SessionToken"),
                .expires_ns = ParseIsoTime(text("Expiration")),
                .region = text("Region"),
                .ca_file = text("CaBundle")};
  const auto url = BucketUrl(config, {.region = access.region,
                                      .endpoint = text("Endpoint"),
                                      .addressing_style = text("AddressingStyle")});
  KVTIER_TRY(url);
  access.bucket_url = *url;
  return access;
}

}  // namespace

Result<Access> ResolveAccess(const S3Config& config, const std::atomic<bool>& cancelled) {
  const auto parse = [&](const std::string& line) -> Result<Access> {
    try {
      return Parse(config, line);
    } catch (const YAML::Exception&) {
      return Fail(ErrorCode::kConfig, "{} ended without an answer; is it Python 3.10 or later?",
                  config.python.native());
    }
  };
  return RunScript(config, cancelled).and_then(parse).map_error([](Error error) {
    error.message = "cannot get AWS credentials and settings: " + error.message;
    return error;
  });
}

}  // namespace kvtier::s3

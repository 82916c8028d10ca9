#include "host/auto_start.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <string>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/process.h"

namespace kvtier {
namespace {

constexpr double kIdleExitSeconds = 600;
constexpr auto kDetachPatience = std::chrono::seconds(5);
constexpr uintmax_t kMaxLogBytes = kMiB;

}  // namespace

Result<> StartServer(Config config, const std::filesystem::path& log) {
  config.host.attach_only = config.host.auto_start = false;
  config.host.idle_exit_s = config.host.idle_exit_s.value_or(kIdleExitSeconds);
  const auto input = MemoryFile("kvtier-config", FormatConfig(config));
  KVTIER_TRY(input);
  std::error_code absent;
  const int fresh = file_size(log, absent) > kMaxLogBytes ? O_TRUNC : 0;
  const auto output =
      Descriptor::Open(log, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | (absent ? 0 : fresh));
  KVTIER_TRY(output);
  const auto child =
      Spawn({config.host.executable, "serve", "--detach", "--config", "/proc/self/fd/0"}, *input,
            *output, *output);
  if (!child) {
    return Fail(ErrorCode::kConfig, "host.auto_start {}; set host.executable to the kvtier command",
                child.error().message);
  }
  // It exits as soon as it has forked the server.
  const Deadline patience = Now() + kDetachPatience;
  int status = 0;
  for (Backoff backoff; waitpid(*child, &status, WNOHANG) == 0 && backoff.Wait(patience);) {
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
    return Fail(ErrorCode::kConfig, "host.auto_start: `{} serve` exited with status {}; see {}",
                config.host.executable.native(), WEXITSTATUS(status), log.native());
  }
  return {};
}

}  // namespace kvtier

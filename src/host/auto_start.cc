#include "host/auto_start.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"

namespace kvtier {
namespace {

constexpr double kIdleExitSeconds = 600;
constexpr auto kDetachPatience = std::chrono::seconds(5);
constexpr uintmax_t kMaxLogBytes = kMiB;

/// Runs the program with none of the engine's descriptors, signal settings or terminal.
int Spawn(pid_t& child, const std::filesystem::path& program, const Descriptor& input,
          const Descriptor& output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const std::array<const char*, 6> arguments = {program.c_str(), "serve",           "--detach",
                                                "--config",      "/proc/self/fd/0", nullptr};
  const int error = posix_spawnp(&child, program.c_str(), &files, &attributes,
                                 const_cast<char* const*>(arguments.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

Result<> StartServer(Config config, const std::filesystem::path& log) {
  config.host.attach_only = config.host.auto_start = false;
  config.host.idle_exit_s = config.host.idle_exit_s.value_or(kIdleExitSeconds);
  const Descriptor input =
      Descriptor::Make([] { return memfd_create("kvtier-config", MFD_CLOEXEC); });
  if (!input) return FailErrno("create", "a file in memory");
  const std::string text = FormatConfig(config);
  if (write(input.get(), text.data(), text.size()) != std::ssize(text))
    return FailErrno("write", "a file in memory");
  std::error_code absent;
  const int fresh = file_size(log, absent) > kMaxLogBytes ? O_TRUNC : 0;
  const auto output =
      Descriptor::Open(log, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | (absent ? 0 : fresh));
  KVTIER_TRY(output);
  pid_t child = 0;
  if (const int error = Spawn(child, config.host.executable, input, *output); error != 0) {
    return Fail(ErrorCode::kConfig,
                "host.auto_start cannot run {}: {}; set host.executable to the kvtier command",
                config.host.executable.native(), ErrnoText(error));
  }
  // It exits as soon as it has forked the server.
  const Deadline patience = Now() + kDetachPatience;
  int status = 0;
  for (Backoff backoff; waitpid(child, &status, WNOHANG) == 0 && backoff.Wait(patience);) {
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
    return Fail(ErrorCode::kConfig, "host.auto_start: `{} serve` exited with status {}; see {}",
                config.host.executable.native(), WEXITSTATUS(status), log.native());
  }
  return {};
}

}  // namespace kvtier

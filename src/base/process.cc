#include "base/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"

namespace kvtier {

Result<Descriptor> MemoryFile(const char* name, std::string_view contents) {
  Descriptor file = Descriptor::Make([name] { return memfd_create(name, MFD_CLOEXEC); });
  if (!file) return FailErrno("create", "a file in memory");
  if (pwrite(file.get(), contents.data(), contents.size(), 0) != std::ssize(contents))
    return FailErrno("write", "a file in memory");
  return file;
}

Result<pid_t> Spawn(const std::vector<std::string>& command, const Descriptor& input,
                    const Descriptor& output, const Descriptor& errors) {
  std::vector<const char*> arguments(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index) arguments[index] = command[index].c_str();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors.get(), STDERR_FILENO);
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
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, &attributes,
                                 const_cast<char* const*>(arguments.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return FailErrno("run", command[0], error);
  return child;
}

}  // namespace kvtier

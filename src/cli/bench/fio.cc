#include "cli/bench/fio.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "cli/bench/interrupt.h"
#include "cli/bench/json.h"
#include "cli/bench/plan.h"

namespace kvtier::bench {
namespace {

std::string Contents(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// Runs fio to its end, with both of its output streams in `log`.
Result<> RunFio(std::vector<std::string> arguments, const std::filesystem::path& log) {
  arguments.insert(arguments.begin(), "fio");
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, "fio", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return Fail(ErrorCode::kUnavailable, "cannot run fio: {}; install it or leave out --fio",
                ErrnoText(error));
  }

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (CaughtSignal() != 0) kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (status != 0) return Fail(ErrorCode::kIo, "fio failed: {}", Contents(log));
  return {};
}

/// fio reads a colon in a file name as a separator.
std::string EscapeColons(const std::string& name) {
  std::string escaped;
  for (const char c : name) {
    if (c == ':') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

Result<double> Measure(const FioJob& job) {
  const std::filesystem::path folder = job.files.front().parent_path();
  const std::filesystem::path report = folder / "fio.json";
  const char* direction = job.op == Op::kPut ? "write" : "read";
  std::vector<std::string> arguments{"--output-format=json",
                                     "--output=" + report.native(),
                                     "--thread",
                                     "--group_reporting",
                                     "--ioengine=io_uring",
                                     "--direct=1",
                                     "--allow_file_create=0",
                                     "--overwrite=1",
                                     "--end_fsync=1",
                                     fmt::format("--rw={}", direction),
                                     fmt::format("--size={}", job.file_bytes),
                                     fmt::format("--bs={}", job.transfer_bytes),
                                     fmt::format("--iodepth={}", job.depth)};
  for (const auto& file : job.files) {
    arguments.emplace_back("--name=ceiling");
    arguments.push_back("--filename=" + EscapeColons(file));
  }
  KVTIER_TRY(RunFio(std::move(arguments), folder / "fio.log"));
  return ParseFioRate(Contents(report), direction);
}

}  // namespace

Probe MakeFioProbe(const FioJob& job) {
  return {fmt::format("fio {} x{}", SizeText(job.transfer_bytes), job.depth * job.files.size()),
          [job] { return Measure(job); }};
}

Result<> CheckFio() { return RunFio({"--version"}, "/dev/null"); }

}  // namespace kvtier::bench

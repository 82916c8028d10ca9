#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <exception>

#include "cli/arguments.h"
#include "cli/bench/bench.h"
#include "cli/bench/interrupt.h"
#include "cli/bench/native_driver.h"
#include "cli/bench/options.h"
#include "cli/bench/plan.h"

namespace kvtier {
namespace {

constexpr int kExitSignalBase = 128;
constexpr uint64_t kMaxBlocks = 1'000'000'000;
constexpr uint64_t kMaxThreads = 256;

void AddBench(CLI::App& parent, bench::Options& options) {
  using bench::CellKind;
  CLI::App& app = *parent.add_subcommand(
      "bench", "Measure the store against this machine's ceilings. Lists are comma-separated.");
  AddList(app, "--tiers", options.tiers, "Tiers to measure; stack is memory over disk [all]")
      ->check(CLI::IsMember(bench::Choices(&CellKind::tier)));
  AddList(app, "--ops", options.ops, "Operations to measure [all]")
      ->check(CLI::IsMember(bench::Choices(&CellKind::op)));
  AddList(app, "--cases", options.cases, "Variants of those operations [all]")
      ->check(CLI::IsMember(bench::Choices(&CellKind::variant)));
  AddList(app, "--block-sizes", options.block_sizes, "Bytes a block [16K,64K,192K,1M,2M,32M]")
      ->transform(SizeUpTo(kMaxBlockBytes));
  AddList(app, "--batch-sizes", options.batch_sizes, "Keys a call [128]")
      ->transform(Between(1, kMaxBlocks));
  AddList(app, "--threads", options.threads, "Threads that call the store [1]")
      ->transform(Between(1, kMaxThreads));
  AddNumber(app, "--copy-threads", options.copy_threads, Between(0, kMaxThreads),
            "Threads that share a call's copying [0: one a core, up to 8]");
  AddNumber(app, "--pieces", options.pieces, Between(1, 65536),
            "Buffers a block is split into [1]");
  AddNumber(app, "--misalign", options.misalign, Between(0, bench::kPageBytes - 1),
            "Bytes by which the buffers start past a page boundary [0]");
  AddNumber(app, "--working-set", options.working_set_bytes, SizeUpTo(kMaxSizeArgument),
            "Bytes that a round moves [1G, or more with a large CPU cache or large blocks]");
  AddNumber(app, "--rounds", options.rounds, Between(1, 1000),
            "Timed rounds of each cell [5; 3 when a drive is timed]");
  AddNumber(app, "--stored-blocks", options.stored_blocks, Between(1, kMaxBlocks),
            "Blocks stored for lookup and for the disk footprint [1000000]");
  AddNumber(app, "--restart-blocks", options.restart_blocks, Between(1, kMaxBlocks),
            "Blocks stored for restart [100000]");
  app.add_option("--path", options.paths,
                 "Where to make a temporary folder; repeat it to stripe [$TMPDIR, or /tmp]")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
  app.add_option("--config", options.config_file, "Use this file's settings, but not its paths")
      ->type_name("FILE");
  app.add_option("--api", options.api, "The interface to call [cpp]")
      ->check(CLI::IsMember({"cpp", "python"}));
  app.add_flag("--fio", options.fio, "Also try fio for the disk ceiling");
  CLI::Option* sharing = app.add_flag("--sharing", options.sharing,
                                      "Measure stores that are attached to another process's pool");
  app.add_flag("--redis", options.redis, "With --sharing, also run Redis on the same blocks")
      ->needs(sharing);
  app.add_flag("--json", options.json, "Print JSON instead of a table");
}

int Bench(const bench::Options& options, bench::Driver* python_driver) {
  const auto native_driver = bench::MakeNativeDriver();
  bench::Driver* driver = options.api == "python" ? python_driver : native_driver.get();
  if (driver == nullptr) {
    return Complain(kExitUsage,
                    "--api python needs the Python package: install it with `pip install .` and "
                    "run `python -m kvtier bench --api python`");
  }
  const auto plan = bench::MakePlan(options);
  if (!plan) return Complain(kExitUsage, plan.error().message);

  const bench::InterruptScope interrupts;
  const Result<> result = bench::RunBench(*plan, *driver);
  if (const int signal = bench::CaughtSignal()) {
    return Complain(kExitSignalBase + signal, "interrupted");
  }
  return result ? 0 : Complain(kExitFailure, result.error().message);
}

}  // namespace

int RunCommand(std::vector<std::string> arguments, bench::Driver* python_driver,
               void (*add_commands)(CLI::App&)) {
  CLI::App app("A tiered store for LLM KV caches.", "kvtier");
  app.set_version_flag("--version", fmt::format("kvtier {}", Version()));
  app.require_subcommand(0, 1);
  bench::Options bench_options;
  AddBench(app, bench_options);
  if (add_commands != nullptr) add_commands(app);

  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
    if (app.got_subcommand("bench")) return Bench(bench_options, python_driver);
    if (!app.get_subcommands().empty()) return 0;
    fmt::print(stderr, "{}", app.help());
    return kExitUsage;
  } catch (const CLI::RuntimeError& error) {
    return error.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  } catch (const std::exception& error) {
    // Catching unwinds the stack, which removes the temporary folders.
    return Complain(kExitFailure, error.what());
  }
}

}  // namespace kvtier

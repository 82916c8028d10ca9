#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <exception>

#include "cli/bench/bench.h"
#include "cli/bench/interrupt.h"
#include "cli/bench/native_driver.h"
#include "cli/bench/options.h"
#include "cli/bench/plan.h"
#include "cli/engine_config.h"
#include "cli/serve.h"

namespace kvtier {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;
constexpr int kExitSignalBase = 128;

constexpr uint64_t kMaxWorkingSetBytes = uint64_t{1} << 50;
constexpr uint64_t kMaxBlocks = 1'000'000'000;
constexpr uint64_t kMaxThreads = 256;

// CLI11's own conversion wraps a negative number around and reads "010" as octal.
CLI::Validator Between(uint64_t low, uint64_t high) {
  const auto check = [=](std::string& text) {
    uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < low || value > high) {
      return fmt::format("\"{}\" is not a whole number from {} to {}", text, low, high);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

/// Turns "64K" into "65536".
bool ExpandUnit(std::string& text) {
  try {
    return !text.starts_with('-') && CLI::AsSizeValue(/*kb_is_1000=*/false)(text).empty();
  } catch (const CLI::ValidationError&) {
    return false;
  }
}

CLI::Validator SizeUpTo(uint64_t high) {
  const auto check = [=](std::string& text) {
    const std::string given = text;
    const bool valid = ExpandUnit(text) && Between(1, high)(text).empty();
    return valid ? std::string()
                 : fmt::format("\"{}\" is not a size from 1 to {}, such as 12000, 64K or 2M", given,
                               bench::SizeText(high));
  };
  return {check, ""};
}

template <typename T>
CLI::Option* AddList(CLI::App& app, const char* name, std::vector<T>& list, const char* help) {
  return app.add_option(name, list, help)->delimiter(',')->type_name("LIST");
}

template <typename T>
void AddNumber(CLI::App& app, const char* name, T& value, const CLI::Validator& range,
               const char* help) {
  app.add_option(name, value, help)->transform(range)->type_name("N");
}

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
  AddNumber(app, "--working-set", options.working_set_bytes, SizeUpTo(kMaxWorkingSetBytes),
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

void AddServe(CLI::App& parent, ServeOptions& options) {
  CLI::App& app = *parent.add_subcommand(
      "serve", "Own this host's pool, so that its memory outlives the engines.");
  app.add_option("--config", options.config_file,
                 "The engines' config [$KVTIER_CONFIG, or the defaults]")
      ->type_name("FILE");
  app.add_flag("--wait", options.wait, "If the pool has an owner, take over when it goes");
  app.add_flag("--detach", options.detach, "Return at once, and go on in the background");
}

void AddEngineConfig(CLI::App& parent, EngineOptions& options) {
  CLI::App& app = *parent.add_subcommand(
      "engine-config", "Print the flags that plug kvtier into an engine, quoted for a shell.");
  app.require_subcommand(1);
  const auto not_blank = [](const std::string& text) {
    return text.find_first_not_of(" \t\n") == std::string::npos ? "it is empty" : "";
  };
  const auto add_engine = [&](const char* name, Engine engine, const char* help) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([&options, engine] { options.engine = engine; });
    command
        .add_option("--config", options.config_file,
                    "The store's config [the engine's $KVTIER_CONFIG, or the defaults]")
        ->check(not_blank)
        ->type_name("FILE");
    command
        .add_option("--weights-id", options.weights_id,
                    "Your own name for the weights, in place of their fingerprint")
        ->check(not_blank)
        ->type_name("ID");
    return command;
  };

  CLI::App& vllm = add_engine("vllm", Engine::kVllm, "Flags for `vllm serve`.");
  CLI::Option* tier = vllm.add_flag("--tier", options.tier,
                                    "Be a tier below vLLM's CPU offloading, and not its connector");
  vllm.add_option("--cpu-bytes", options.cpu_bytes, "The size of vLLM's own CPU tier [4G]")
      ->transform(SizeUpTo(kMaxWorkingSetBytes))
      ->type_name("N")
      ->needs(tier);

  add_engine("sglang", Engine::kSglang, "Flags for `sglang serve`.")
      .add_flag("--linker", options.linker, "Be the direct linker, and not a HiCache backend");

  CLI::App& lmcache = add_engine("lmcache", Engine::kLmcache, "Flags for `lmcache server`.");
  lmcache.add_option("--model", options.models, "A model, as its engine names it; may be repeated")
      ->required()
      ->allow_extra_args(false)
      ->check(not_blank)
      ->type_name("NAME");
  lmcache
      .add_option("--engine-settings", options.engine_settings,
                  "For each model, its engine's name, version and flags, which LMCache cannot see")
      ->required()
      ->allow_extra_args(false)
      ->check(not_blank)
      ->type_name("TEXT");
}

int Complain(int status, std::string_view message) {
  fmt::print(stderr, "kvtier: {}\n", message);
  return status;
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

int RunCommand(std::vector<std::string> arguments, bench::Driver* python_driver) {
  CLI::App app("A tiered store for LLM KV caches.", "kvtier");
  app.set_version_flag("--version", fmt::format("kvtier {}", Version()));
  app.require_subcommand(0, 1);
  bench::Options bench_options;
  AddBench(app, bench_options);
  ServeOptions serve_options;
  AddServe(app, serve_options);
  EngineOptions engine_options;
  AddEngineConfig(app, engine_options);

  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
    if (app.got_subcommand("bench")) return Bench(bench_options, python_driver);
    if (app.got_subcommand("serve")) {
      const Result<> served = Serve(serve_options);
      if (served) return 0;
      return Complain(served.error().code == ErrorCode::kConfig ? kExitUsage : kExitFailure,
                      served.error().message);
    }
    if (app.got_subcommand("engine-config")) {
      const Result<std::string> flags = EngineFlags(engine_options);
      if (!flags) return Complain(kExitUsage, flags.error().message);
      fmt::print("{}\n", *flags);
      return 0;
    }
    fmt::print(stderr, "{}", app.help());
    return kExitUsage;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  } catch (const std::exception& error) {
    // Catching unwinds the stack, which removes the temporary folders.
    return Complain(kExitFailure, error.what());
  }
}

}  // namespace kvtier

// `kvtier replay` and `kvtier plan`, which take a trace in the same way.

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "cli/bench/files.h"
#include "cli/bench/interrupt.h"
#include "cli/commands/commands.h"
#include "kvtier/store.h"
#include "trace/plan.h"
#include "trace/replay.h"

namespace kvtier {
namespace {

constexpr uint64_t kMaxPlannedNodes = 1024;

CLI::Option* AddSize(CLI::App& app, const char* name, uint64_t& bytes, uint64_t most,
                     const char* help) {
  return app.add_option(name, bytes, help)->transform(SizeUpTo(most))->type_name("SIZE");
}

void AddPositive(CLI::App& app, const char* name, double& value, const char* help) {
  const auto check = [](const std::string& text) {
    double number = 0;
    const bool valid = CLI::detail::lexical_cast(text, number) && number > 0 && number < 1e12;
    return valid ? std::string() : fmt::format("\"{}\" is not a number above 0", text);
  };
  app.add_option(name, value, help)->check(check)->type_name("X");
}

void AddTraceSource(CLI::App& app, trace::Source& source) {
  app.add_option("TRACE", source.path,
                 "A recording, or a trace of Mooncake's or UMBP's; maybe compressed; - for stdin")
      ->required()
      ->type_name("");
  CLI::Option* model = app.add_option("--model", source.model,
                                      "A config.json, its folder, or a name such as llama-3.1-8b")
                           ->type_name("MODEL");
  app.add_option("--kv-dtype", source.kv_dtype, "fp32, bf16, fp16, fp8 or int8 [the model's]")
      ->needs(model)
      ->type_name("TYPE");
  CLI::Option* per_token = AddSize(app, "--bytes-per-token", source.bytes_per_token, kMaxBlockBytes,
                                   "In place of a model: KV bytes over all layers and ranks")
                               ->excludes(model);
  AddSize(app, "--block-size", source.block_bytes, kMaxBlockBytes,
          "In place of a model: the bytes of every block")
      ->excludes(model)
      ->excludes(per_token);
  AddNumber(app, "--block-tokens", source.block_tokens, Between(1, 1 << 20),
            "Tokens for each of a request's hash_ids [512]");
}

struct ReplayArguments {
  trace::Source source;
  trace::ReplayOptions options;
  bench::Paths paths;
};

Result<> RunReplay(ReplayArguments& arguments) {
  const Result<Config> config = trace::ReplayConfig(arguments.options);
  KVTIER_TRY(config);
  const Result<trace::Workload> workload = trace::Workload::Load(arguments.source);
  KVTIER_TRY(workload);
  if (arguments.options.payloads && arguments.paths.empty())
    arguments.paths = {std::filesystem::temp_directory_path()};
  for (auto& path : arguments.paths) path = std::filesystem::canonical(path);
  const bench::InterruptScope interrupts;
  const auto folders = bench::TempFolders::Make(arguments.paths, "kvtier-replay");
  KVTIER_TRY(folders);
  return trace::Replay(*workload, *config, arguments.options, folders->paths(),
                       bench::CheckInterrupt);
}

}  // namespace

void AddReplay(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand(
      "replay", "Run a trace through a private pool, and report its hits and writes.");
  const auto arguments = std::make_shared<ReplayArguments>();
  trace::ReplayOptions& options = arguments->options;
  AddTraceSource(app, arguments->source);
  AddConfigFile(app, options.config_file);
  AddSize(app, "--dram", options.dram_bytes, kMaxSizeArgument,
          "In place of a config: a memory tier")
      ->excludes("--config");
  AddSize(app, "--disk", options.disk_bytes, kMaxSizeArgument, "In place of a config: a disk tier")
      ->excludes("--config");
  std::vector<std::string> policies;
  policies.reserve(trace::kPolicyNames.size());
  for (const auto& [name, policy] : trace::kPolicyNames) policies.emplace_back(name);
  const auto choose = [&options](const std::string& chosen) {
    for (const auto& [name, policy] : trace::kPolicyNames) {
      if (chosen == name) options.policy = policy;
    }
  };
  app.add_option_function<std::string>("--policy", choose, "The eviction policy [the config's]")
      ->check(CLI::IsMember(policies));
  AddPositive(app, "--write-budget", options.write_budget_tb_per_day,
              "TB a day of the trace's time, for each disk tier [the config's]");
  CLI::Option* payloads =
      app.add_flag("--payloads", options.payloads, "Store real bytes, and verify each read");
  app.add_option(
         "--path", arguments->paths,
         "Where to make a temporary folder for them; repeat it to stripe [$TMPDIR, or /tmp]")
      ->check(CLI::ExistingDirectory.description(""))
      ->allow_extra_args(false)
      ->needs(payloads)
      ->type_name("DIR");
  AddPositive(app, "--speed", options.speed, "Times the trace's own pace [as fast as it goes]");
  app.add_flag("--json", options.json, "Print JSON instead of a table");
  Perform(app, [arguments] { return RunReplay(*arguments); });
}

void AddPlan(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand(
      "plan", "Show how much DRAM and disk a trace needs. Lists are comma-separated.");
  const auto source = std::make_shared<trace::Source>();
  const auto options = std::make_shared<trace::PlanOptions>();
  AddTraceSource(app, *source);
  AddList(app, "--dram", options->dram_bytes, "Sizes of each node's memory [doublings, up to 256G]")
      ->allow_extra_args(false)
      ->transform(SizeUpTo(kMaxSizeArgument));
  AddList(app, "--disk", options->disk_bytes,
          "Sizes of each node's disk [doublings, until all fits]")
      ->allow_extra_args(false)
      ->transform(SizeUpTo(kMaxSizeArgument));
  AddNumber(app, "--nodes", options->nodes, Between(1, kMaxPlannedNodes),
            "Nodes that share the traffic, and pool their tiers [1]");
  AddSize(app, "--engine-cache", options->engine_cache_bytes, kMaxSizeArgument,
          "The prefix cache that each node's engine has itself [none]");
  const auto route = [options](const std::string& name) {
    options->routing = name == "prefix" ? trace::Routing::kPrefix : trace::Routing::kRoundRobin;
  };
  app.add_option_function<std::string>("--routing", route,
                                       "How requests reach the engines [prefix]")
      ->check(CLI::IsMember({"prefix", "round-robin"}))
      ->needs("--engine-cache");
  AddPositive(app, "--write-budget", options->write_budget_tb_per_day,
              "TB a day for each node's disk [none]");
  AddNumber(app, "--target", options->target_percent, Between(1, 100),
            "The percentage of all possible hits to buy for [90]");
  app.add_option("--svg", options->svg_file, "Also draw the chart in this file")->type_name("FILE");
  app.add_flag("--json", options->json, "Print JSON instead of a table");
  Perform(app, [source, options]() -> Result<> {
    Result<trace::Workload> workload = trace::Workload::Load(*source);
    KVTIER_TRY(workload);
    return trace::MakePlan(*workload, *options).and_then(trace::ReportPlan);
  });
}

}  // namespace kvtier

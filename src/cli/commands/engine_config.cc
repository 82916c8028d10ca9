#include "cli/engine_config.h"

#include "base/error.h"
#include "cli/commands/commands.h"

namespace kvtier {

void AddEngineConfig(CLI::App& parent) {
  const auto shared = std::make_shared<EngineOptions>();
  EngineOptions& options = *shared;
  CLI::App& app = *parent.add_subcommand(
      "engine-config", "Print the flags that plug kvtier into an engine, quoted for a shell.");
  app.require_subcommand(1);
  Perform(app, [shared]() -> Result<> {
    const Result<std::string> flags = EngineFlags(*shared);
    if (!flags) return Fail(ErrorCode::kConfig, "{}", flags.error().message);
    fmt::print("{}\n", *flags);
    return {};
  });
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
      ->transform(SizeUpTo(kMaxSizeArgument))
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

}  // namespace kvtier

#include "cli/engine_config.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "kvtier/config.h"

namespace kvtier {
namespace {

using Json = nlohmann::ordered_json;

/// One shell word. JSON can spell a quote as an escape, so the shell never meets one.
Result<std::string> Quoted(const Json& value) {
  std::string text;
  try {
    text = value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  } catch (const Json::type_error&) {
    return Fail(ErrorCode::kInvalidArgument,
                "engines take their options as JSON, so every path and name must be UTF-8");
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "\\u0027" : std::string(1, letter);
  return word + "'";
}

Result<std::string> EndingIn(std::string_view flags, const Json& value) {
  return Quoted(value).map([&](const auto& word) { return fmt::format("{} {}", flags, word); });
}

/// The options that every adapter takes.
Result<Json> AdapterOptions(const EngineOptions& options) {
  Json own = Json::object();
  if (!options.config_file.empty()) {
    KVTIER_TRY(LoadConfig(std::filesystem::path(options.config_file)));
    // Links stay as they are, since a mounted config is often one that moves.
    own["config"] = std::filesystem::absolute(options.config_file).native();
  }
  if (!options.weights_id.empty()) own["weights_id"] = options.weights_id;
  return own;
}

Result<std::string> VllmFlags(const EngineOptions& options, const Json& own) {
  Json transfer = {{"kv_connector", options.tier ? "OffloadingConnector" : "KVTierConnector"},
                   {"kv_role", "kv_both"},
                   {"kv_load_failure_policy", "recompute"}};
  if (options.tier) {
    Json tier = {{"type", "KVTierSecondaryTier"},
                 {"module_path", "kvtier.integrations.vllm.secondary_tier"}};
    tier.update(own);
    transfer["kv_connector_extra_config"] = {{"spec_name", "TieringOffloadingSpec"},
                                             {"cpu_bytes_to_use", options.cpu_bytes},
                                             {"secondary_tiers", Json::array({tier})}};
  } else {
    transfer["kv_connector_module_path"] = "kvtier.integrations.vllm";
    if (!own.empty()) transfer["kv_connector_extra_config"] = own;
  }
  return EndingIn("--kv-transfer-config", transfer);
}

Result<std::string> SglangFlags(const EngineOptions& options, const Json& own) {
  if (options.linker) {
    return EndingIn(
        "--page-size 64 --enable-unified-cache-external-linker "
        "--unified-cache-external-linker-backend dynamic --unified-cache-external-linker-config",
        {{"linker", "KVTierLinker"},
         {"linker_module_path", "kvtier.integrations.sglang"},
         {"linker_extra_config", own}});
  }
  Json backend = {{"backend_name", "kvtier"},
                  {"module_path", "kvtier.integrations.sglang"},
                  {"class_name", "KVTierStorage"},
                  {"interface_v1", 1},
                  {"hicache_storage_pass_prefix_keys", true}};
  backend.update(own);
  return EndingIn(
      "--enable-hierarchical-cache --page-size 64 --hicache-storage-backend dynamic "
      "--hicache-storage-backend-extra-config",
      backend);
}

Result<std::string> LmcacheFlags(const EngineOptions& options, Json own) {
  if (options.models.size() != options.engine_settings.size()) {
    return Fail(ErrorCode::kInvalidArgument, "give one --engine-settings for each --model");
  }
  for (size_t i = 0; i < options.models.size(); ++i) {
    if (own["models"].contains(options.models[i])) {
      return Fail(ErrorCode::kInvalidArgument,
                  "--model {} is given twice, and LMCache could not tell the two apart",
                  options.models[i]);
    }
    own["models"][options.models[i]]["engine_settings"] = options.engine_settings[i];
  }
  return EndingIn(
      R"(--server-module '{"module_path":"kvtier.integrations.lmcache.server_module"}' )"
      "--l2-adapter",
      {{"type", "native_plugin"},
       {"module_path", "kvtier.integrations.lmcache"},
       {"class_name", "KVTierConnector"},
       {"adapter_params", own}});
}

}  // namespace

Result<std::string> EngineFlags(const EngineOptions& options) {
  const Result<Json> own = AdapterOptions(options);
  KVTIER_TRY(own);
  if (options.engine == Engine::kVllm) return VllmFlags(options, *own);
  return options.engine == Engine::kSglang ? SglangFlags(options, *own)
                                           : LmcacheFlags(options, *own);
}

}  // namespace kvtier

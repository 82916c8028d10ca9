#include "trace/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <initializer_list>
#include <stdexcept>

#include "base/bytes.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "trace/json.h"

namespace kvtier::trace {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxModelConfigBytes = 16 * kMiB;
constexpr double kMaxDimension = 1 << 18;

struct Attention {
  uint64_t layers = 0;
  uint64_t values = 0;  // For each layer and token.
  std::string dtype = "bfloat16";
  std::string remark{};
};

struct KnownModel {
  std::string_view name;
  uint64_t layers;
  uint64_t values;
};

constexpr uint64_t Heads(uint64_t count) { return 2 * count * 128; }
constexpr uint64_t kLatentValues = 512 + 64;

constexpr std::array<KnownModel, 9> kKnownModels{{{"llama-3.1-8b", 32, Heads(8)},
                                                  {"llama-3.1-70b", 80, Heads(8)},
                                                  {"llama-3.1-405b", 126, Heads(8)},
                                                  {"qwen3-8b", 36, Heads(8)},
                                                  {"qwen3-32b", 64, Heads(8)},
                                                  {"qwen3-235b-a22b", 94, Heads(4)},
                                                  {"deepseek-v3", 61, kLatentValues},
                                                  {"deepseek-r1", 61, kLatentValues},
                                                  {"kimi-k2", 61, kLatentValues}}};

uint64_t BytesOfDtype(std::string_view dtype) {
  if (dtype == "float32" || dtype == "fp32") return 4;
  if (dtype == "bfloat16" || dtype == "bf16" || dtype == "float16" || dtype == "fp16") return 2;
  return dtype.starts_with("fp8") || dtype.starts_with("float8") || dtype == "int8" ? 1 : 0;
}

/// The first of these that is set, or 0. Throws std::invalid_argument if it is no size.
uint64_t Dimension(const Json& config, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!config.contains(name) || config[name].is_null()) continue;
    const double size = config[name].is_number() ? config[name].get<double>() : -1;
    if (size < 0 || size > kMaxDimension || size != std::floor(size))
      throw std::invalid_argument(fmt::format("its {} is {}", name, Shown(config[name])));
    return static_cast<uint64_t>(size);
  }
  return 0;
}

bool IsSet(const Json& config, const char* name) {
  return config.contains(name) && config[name] == true;
}

Result<uint64_t> ValuesOfLayer(const Json& config) {
  if (const uint64_t latent = Dimension(config, {"kv_lora_rank"}); latent > 0)
    return latent + Dimension(config, {"qk_rope_head_dim"});
  const uint64_t heads = Dimension(config, {"num_attention_heads", "n_head", "n_heads"});
  if (heads == 0) return Fail(ErrorCode::kInvalidArgument, "it has no num_attention_heads");
  const bool nested = config.contains("attn_config") && config["attn_config"].is_object();
  uint64_t kv_heads =
      Dimension(config, {"num_key_value_heads", "multi_query_group_num", "num_kv_heads",
                         "n_kv_heads", "n_head_kv", "num_query_groups"});
  if (kv_heads == 0 && nested) kv_heads = Dimension(config["attn_config"], {"kv_n_heads"});
  if (IsSet(config, "multi_query") && !IsSet(config, "new_decoder_architecture")) kv_heads = 1;
  uint64_t key = Dimension(config, {"head_dim", "attention_head_dim", "kv_channels"});
  // Gemma's files leave out what equals its defaults.
  const Json type = config.value("model_type", Json());
  if (key == 0 && type.is_string() && type.get<std::string>().starts_with("gemma")) key = 256;
  if (key == 0) key = Dimension(config, {"hidden_size", "n_embd", "d_model"}) / heads;
  if (key == 0) return Fail(ErrorCode::kInvalidArgument, "it has no head_dim or hidden_size");
  const uint64_t value = Dimension(config, {"v_head_dim"});
  return (kv_heads > 0 ? kv_heads : heads) * (key + (value > 0 ? value : key));
}

/// Each of `names` means that the layers' caches are not all of one size.
Result<> CheckUniform(const Json& config, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (config.contains(name) && !config[name].is_null())
      return Fail(ErrorCode::kInvalidArgument, "it has {}, so its layers differ", name);
  }
  return {};
}

Result<> CountLayers(const Json& config, Attention& attention) {
  attention.layers = Dimension(config, {"num_hidden_layers", "n_layer", "num_layers", "n_layers"});
  if (attention.layers == 0)
    return Fail(ErrorCode::kInvalidArgument, "it has no num_hidden_layers");
  KVTIER_TRY(
      CheckUniform(config, {"block_configs", "num_key_value_heads_per_layer", "global_head_dim",
                            "per_layer_config", "cross_attention_layers"}));
  if (config.contains("layer_types") && config["layer_types"].is_array()) {
    const Json& types = config["layer_types"];
    attention.layers = std::count_if(types.begin(), types.end(), [](const Json& type) {
      return type.is_string() && type != "linear_attention" &&
             type.get_ref<const std::string&>().ends_with("attention");
    });
    if (attention.layers == 0) return Fail(ErrorCode::kInvalidArgument, "no layer has a KV cache");
    if (attention.layers < types.size()) attention.remark = ", without its recurrent states";
  } else {
    KVTIER_TRY(
        CheckUniform(config, {"full_attention_interval", "attn_layer_period", "attn_layer_indices",
                              "hybrid_override_pattern", "linear_attn_config", "attn_type_list",
                              "layers_block_type", "block_types", "full_attn_idxs"}));
  }
  attention.layers -= std::min(attention.layers - 1, Dimension(config, {"num_kv_shared_layers"}));
  if (config.contains("index_head_dim")) attention.remark += ", without its indexer's keys";
  return {};
}

Result<Attention> ReadAttention(const std::filesystem::path& file) try {
  std::error_code error;
  if (std::filesystem::file_size(file, error) > kMaxModelConfigBytes)
    return Fail(ErrorCode::kInvalidArgument, "{}", error ? error.message() : "it is too large");
  const Result<Json> top = ReadFile(file).and_then(ParseObject);
  KVTIER_TRY(top);
  Attention attention;
  const Json* config = nullptr;
  const auto enter = [&](const Json& level) {
    config = &level;
    for (const char* name : {"torch_dtype", "dtype"}) {
      if (level.contains(name) && level[name].is_string()) attention.dtype = level[name];
    }
  };
  enter(*top);
  for (const char* name : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (config->contains(name) && (*config)[name].is_object()) enter((*config)[name]);
  }
  KVTIER_TRY(CountLayers(*config, attention));
  return ValuesOfLayer(*config).map([&](uint64_t values) {
    attention.values = values;
    return attention;
  });
} catch (const std::invalid_argument& error) {
  return Fail(ErrorCode::kInvalidArgument, "{}", error.what());
}

Result<Attention> FindAttention(const std::string& name) {
  std::error_code ignored;
  if (std::filesystem::path file = name; std::filesystem::exists(file, ignored)) {
    if (std::filesystem::is_directory(file, ignored)) file /= "config.json";
    Result<Attention> attention = ReadAttention(file);
    if (attention) return attention;
    return Fail(ErrorCode::kInvalidArgument,
                "cannot size a KV cache from {}: {}; give --bytes-per-token instead", file.native(),
                attention.error().message);
  }
  std::string lower = name.substr(name.rfind('/') + 1);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  if (lower.starts_with("meta-")) lower.erase(0, lower.find('-') + 1);
  if (lower.ends_with("-instruct")) lower.resize(lower.rfind('-'));
  std::string names;
  for (const KnownModel& known : kKnownModels) {
    if (known.name == lower) return Attention{known.layers, known.values};
    names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
  }
  return Fail(ErrorCode::kInvalidArgument,
              "--model {} is not a config.json, a folder with one, or one of {}", name, names);
}

}  // namespace

Result<Model> FindModel(const std::string& name, const std::string& dtype) {
  const Result<Attention> attention = FindAttention(name);
  KVTIER_TRY(attention);
  const std::string& type = dtype.empty() ? attention->dtype : dtype;
  const uint64_t bytes = BytesOfDtype(type);
  if (bytes == 0) {
    return Fail(ErrorCode::kInvalidArgument,
                "the dtype \"{}\" is not known; --kv-dtype takes fp32, bf16, fp16, fp8 or int8",
                type);
  }
  return Model{attention->layers * attention->values * bytes,
               fmt::format("{} layers of {} values in {}{}", attention->layers, attention->values,
                           type, attention->remark)};
}

}  // namespace kvtier::trace

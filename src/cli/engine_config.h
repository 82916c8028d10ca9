#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvtier/status.h"

namespace kvtier {

enum class Engine : uint8_t { kVllm, kSglang, kLmcache };

struct EngineOptions {
  Engine engine = Engine::kVllm;
  std::string config_file;  ///< Empty to leave the choice to the engine's environment.
  std::string weights_id;   ///< Empty to fingerprint the weights.

  bool tier = false;                       ///< vLLM: the secondary tier, and not the connector.
  uint64_t cpu_bytes = uint64_t{4} << 30;  ///< vLLM's own tier above that.

  bool linker = false;  ///< SGLang: the direct linker, and not the HiCache backend.

  std::vector<std::string> models;           ///< LMCache's.
  std::vector<std::string> engine_settings;  ///< One for each model.
};

/// The engine's flags, as one line of ASCII that a POSIX shell splits into exactly those words.
/// Fails if the config does not load.
Result<std::string> EngineFlags(const EngineOptions& options);

}  // namespace kvtier

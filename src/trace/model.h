#pragma once

#include <cstdint>
#include <string>

#include "kvtier/status.h"

namespace kvtier::trace {

/// The size of a model's KV cache, over all its ranks.
struct Model {
  uint64_t bytes_per_token = 0;
  std::string description;  ///< How that figure came about.
};

/// `name` is a Hugging Face config.json, a folder that has one, or a well-known model. An empty
/// `dtype` means the model's own.
Result<Model> FindModel(const std::string& name, const std::string& dtype);

}  // namespace kvtier::trace

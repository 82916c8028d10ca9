#pragma once

#include <cstdint>
#include <filesystem>

namespace kvtier::config {

/// The tightest of physical memory and the limits of this process's cgroups (v1 and v2) and their
/// ancestors. `root` is the folder that holds proc/ and sys/. What cannot be read is no limit.
uint64_t MemoryLimitBytes(const std::filesystem::path& root);

}  // namespace kvtier::config

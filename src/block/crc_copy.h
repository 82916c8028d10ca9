#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace kvtier {

/// Continues a CRC-64/XZ over `bytes`. A new one starts from 0.
uint64_t Crc64(uint64_t crc, std::span<const std::byte> bytes);

enum class CopyMode : uint8_t {
  kCached,
  /// Bypasses the CPU's cache. The thread must call FinishStreaming() before others read the copy.
  kStreaming,
};

/// One implementation of CopyWithCrc64().
struct CopyKernel {
  std::string_view name;
  uint64_t (*run)(uint64_t crc, std::byte* to, const std::byte* from, size_t size, CopyMode mode,
                  const std::byte* upcoming);
};

/// The kernels that this CPU can run, fastest first.
std::vector<CopyKernel> CopyKernels();

/// Copies `size` bytes, at any alignment, and continues a CRC over them in the same pass.
/// `upcoming` is where the next copy will read, if that is not where this one ends. It is a hint.
uint64_t CopyWithCrc64(uint64_t crc, std::byte* to, const std::byte* from, size_t size,
                       CopyMode mode, const std::byte* upcoming = nullptr);

void FinishStreaming();

}  // namespace kvtier

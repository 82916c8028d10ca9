#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpu/double/double.h"
#include "gpu/gpu.h"
#include "support/rig.h"

// What an engine does with a GPU, through the driver's own API.

namespace kvtier {

/// Throws unless the driver's call succeeded.
void Must(cuda::Code code);
/// Starts the driver, and makes a GPU the calling thread's.
void UseGpu(int ordinal = 0);
void* MakeStream();

/// Zeroed memory for a test to copy to and from.
class Memory {
 public:
  enum Kind : uint8_t { kGpu, kSecondGpu, kPageable, kRegion };

  Memory(Kind kind, size_t size);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  void Write(std::string_view bytes, size_t at = 0) const;
  [[nodiscard]] std::string Read() const;

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] cuda::Address address() const { return reinterpret_cast<cuda::Address>(data_); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] Gpu* gpu() const { return gpu_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_;
  Gpu* gpu_ = nullptr;
  Mapping host_;
  std::unique_ptr<HostRegion> region_;
};

/// Blocks of one size, in pieces that lie shuffled in one Memory, with untouched gaps between them.
class Pages {
 public:
  Pages(Memory::Kind kind, size_t blocks, size_t block_bytes, size_t piece_bytes,
        size_t gap_bytes = 0);

  void Fill(const std::vector<std::string>& blocks) const { memory.Write(ImageOf(blocks)); }
  /// Whether the pieces hold these blocks, and all else is zero.
  [[nodiscard]] bool Hold(const std::vector<std::string>& blocks) const {
    return memory.Read() == ImageOf(blocks);
  }

  Memory memory;
  BufferList buffers;

 private:
  [[nodiscard]] std::string ImageOf(const std::vector<std::string>& blocks) const;
};

std::vector<std::string> Payloads(const Names& keys, size_t size);
std::vector<uint64_t> CrcsOf(std::string_view block);

/// Copies every block, and returns their CRCs.
Result<std::vector<std::vector<uint64_t>>> CopyAll(const BufferList& to, Gpu* to_gpu,
                                                   const BufferList& from, Gpu* from_gpu);
/// Copies between two layouts, and checks the bytes and the CRCs.
void ExpectCopies(const Pages& to, const Pages& from);

/// Holds a stream up from its construction until Release().
class Blocker {
 public:
  explicit Blocker(void* stream);
  Blocker(const Blocker&) = delete;
  Blocker& operator=(const Blocker&) = delete;
  ~Blocker();

  void Release() { gate_.Open(); }

 private:
  void* stream_;
  Gate gate_;
};

MATCHER_P2(FailsWith, code, words, "") {
  if (arg) return false;
  *result_listener << arg.error().message;
  return arg.error().code == code && arg.error().message.find(words) != std::string::npos;
}

}  // namespace kvtier

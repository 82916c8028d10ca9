#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kvtier {

/// Where the buffers of one batch live.
enum class MemoryKind : uint8_t {
  kHost,
  kGpu,     ///< All on one GPU.
  kDetect,  ///< One of those two. The GPU's driver is asked, if the process has loaded it.
};

/// A run of memory, at any alignment, that holds bytes [offset, offset + size) of a block.
struct Piece {
  std::byte* data;
  uint64_t size;
  uint64_t offset;
};

/// The buffers of one batch: for each block, a list of pieces. It owns none of the memory.
/// Put() only reads that memory; gets write it.
class BufferList {
 public:
  explicit BufferList(MemoryKind kind = MemoryKind::kHost) : kind_(kind) {}

  /// Adds a block that is one piece.
  void Add(const void* data, uint64_t size) {
    StartBlock();
    Append(data, size);
  }

  /// Adds a block with no pieces yet.
  void StartBlock() {
    starts_.push_back(pieces_.size());
    next_offset_ = 0;
  }

  /// Gives the newest block a piece that follows the one before.
  void Append(const void* data, uint64_t size) { AppendAt(next_offset_, data, size); }

  /// Gives the newest block a piece for the range at `offset`, for Store::GetRanges().
  void AppendAt(uint64_t offset, const void* data, uint64_t size) {
    if (size > 0) {
      pieces_.push_back({static_cast<std::byte*>(const_cast<void*>(data)), size, offset});
    }
    next_offset_ = offset + size;
    bytes_ += size;
  }

  /// For GPU memory: the call comes after the work that this stream (a `cudaStream_t`) has by then.
  /// The default is the legacy default stream.
  void set_stream(uintptr_t stream) { stream_ = stream; }

  void Reserve(size_t blocks, size_t pieces) {
    starts_.reserve(blocks);
    pieces_.reserve(pieces);
  }

  [[nodiscard]] std::span<const Piece> operator[](size_t block) const {
    const size_t end = block + 1 < starts_.size() ? starts_[block + 1] : pieces_.size();
    return std::span(pieces_).subspan(starts_[block], end - starts_[block]);
  }

  /// The number of blocks.
  [[nodiscard]] size_t size() const { return starts_.size(); }
  /// Of all the pieces.
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  [[nodiscard]] MemoryKind kind() const { return kind_; }
  [[nodiscard]] uintptr_t stream() const { return stream_; }

 private:
  std::vector<Piece> pieces_;
  std::vector<size_t> starts_;
  uint64_t next_offset_ = 0;
  uint64_t bytes_ = 0;
  uintptr_t stream_ = 0;
  MemoryKind kind_;
};

}  // namespace kvtier

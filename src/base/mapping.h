#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/bytes.h"
#include "base/descriptor.h"

namespace kvtier {

inline constexpr uint64_t kHugePageBytes = 2 * kMiB;

/// Zeroed memory that costs nothing until it is touched. A forked child does not inherit
/// it, so a fork neither copies its page tables nor makes later writes to it fault.
class Mapping {
 public:
  Mapping() = default;
  /// Private memory. Throws std::bad_alloc.
  explicit Mapping(uint64_t size_bytes);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(file_, other.file_);
    return *this;
  }
  ~Mapping();

  /// Memory that other processes can Attach(). It has no name, so it goes when its last user does,
  /// and nobody can change its size. It starts at a huge page. With `reserved_pages`, it comes from
  /// the administrator's pool of huge pages, and fails if that has too few.
  static Result<Mapping> Shareable(uint64_t size_bytes, bool reserved_pages = false);
  /// Maps the whole of another's descriptor().
  static Result<Mapping> Attach(Descriptor file);

  /// Asks for transparent huge pages. False if the kernel has none.
  bool AdviseHugePages();
  /// Gives shared memory a transparent huge page at `offset`, which most systems do not of their
  /// own accord. False, with errno set, if it cannot.
  bool Collapse(uint64_t offset);
  /// For private memory. Keeps the contents, which may move. Throws std::bad_alloc.
  void Grow(uint64_t size_bytes);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  /// -1 for private memory.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  /// The memory stays mapped without it.
  Descriptor TakeDescriptor() { return std::exchange(file_, {}); }

 private:
  void Adopt(void* data, uint64_t size_bytes);

  std::byte* data_ = nullptr;
  uint64_t size_ = 0;
  Descriptor file_;
};

/// An array of zero-initialised values that grows without copying, and takes RAM only for the part
/// in use. Growth invalidates references.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class MappedArray {
 public:
  /// Makes indices below `count` valid.
  void Ensure(size_t count) {
    if (count <= size_) return;
    if (count * sizeof(T) > mapping_.size()) {
      mapping_.Grow(std::bit_ceil(RoundUp(count * sizeof(T), 64 * kKiB)));
      // Huge pages spare lookups their TLB misses, but a half-used one would bloat a small array.
      if (count * sizeof(T) >= 8 * kHugePageBytes) mapping_.AdviseHugePages();
    }
    size_ = count;
  }

  T& operator[](size_t index) { return reinterpret_cast<T*>(mapping_.data())[index]; }
  const T& operator[](size_t index) const {
    return reinterpret_cast<const T*>(mapping_.data())[index];
  }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] uint64_t bytes() const { return size_ * sizeof(T); }

 private:
  Mapping mapping_;
  size_t size_ = 0;
};

}  // namespace kvtier

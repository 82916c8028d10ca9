#include "base/mapping.h"

#include <linux/mman.h>
#include <sys/mman.h>

#include <new>

namespace kvtier {

Mapping::Mapping(uint64_t size_bytes) { Grow(size_bytes); }

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Mapping Mapping::FromHugePagePool(uint64_t size_bytes) {
  // Without MAP_NORESERVE the kernel sets the pages aside now, so a later touch cannot fail.
  Mapping mapping;
  mapping.Map(RoundUp(size_bytes, kHugePageBytes), MAP_HUGETLB | MAP_HUGE_2MB);
  return mapping;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the memory that this owns.
bool Mapping::AdviseHugePages() { return madvise(data_, size_, MADV_HUGEPAGE) == 0; }

void Mapping::Grow(uint64_t size_bytes) {
  if (data_ == nullptr) {
    if (!Map(size_bytes, MAP_NORESERVE)) throw std::bad_alloc();
    return;
  }
#if defined(__SANITIZE_THREAD__)
  // ThreadSanitizer does not follow mremap, and would report the old owner of the new addresses.
  Mapping larger(size_bytes);
  std::memcpy(larger.data_, data_, size_);
  *this = std::move(larger);
#else
  void* moved = mremap(data_, size_, size_bytes, MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(moved);
  size_ = size_bytes;
#endif
}

bool Mapping::Map(uint64_t size_bytes, int flags) {
  void* data =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (data == MAP_FAILED) return false;
  data_ = static_cast<std::byte*>(data);
  size_ = size_bytes;
  madvise(data_, size_, MADV_DONTFORK);
  madvise(data_, size_, MADV_DONTDUMP);  // Gigabytes of users' prompts do not belong in a core.
  return true;
}

}  // namespace kvtier

#include "base/mapping.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <new>

#include "base/error.h"

namespace kvtier {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

void* MapPrivate(uint64_t size_bytes) {
  return mmap(nullptr, size_bytes, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

Mapping::Mapping(uint64_t size_bytes) { Grow(size_bytes); }

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Result<Mapping> Mapping::Shareable(uint64_t size_bytes, bool reserved_pages) {
  size_bytes = RoundUp(size_bytes, kHugePageBytes);
  const std::string what = fmt::format("{} bytes of shared memory", size_bytes);
  // Passing this limit would raise a signal that ends the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size_bytes) {
    return Fail(ErrorCode::kIo, "{} would pass `ulimit -f`", what);
  }
  const unsigned flags = reserved_pages ? MFD_HUGETLB | MFD_HUGE_2MB : 0;
  Descriptor file = Descriptor::Make(
      [&] { return memfd_create("kvtier", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags); });
  if (!file || ftruncate(file.get(), static_cast<off_t>(size_bytes)) != 0 ||
      fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return FailErrno("create", what);
  }
  return Attach(std::move(file));
}

Result<Mapping> Mapping::Attach(Descriptor file) {
  struct stat info{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  // A touch past the end of a file that has shrunk would be SIGBUS.
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &info) != 0) {
    return Fail(ErrorCode::kIo, "a descriptor is not sealed shared memory");
  }
  const auto size = static_cast<uint64_t>(info.st_size);
  const auto fail = [&] { return FailErrno("map", fmt::format("{} bytes of memory", size)); };
  // Huge pages need an address that is aligned like the file.
  void* room = MapPrivate(size + kHugePageBytes);
  if (room == MAP_FAILED) return fail();
  const size_t lead = -reinterpret_cast<uintptr_t>(room) % kHugePageBytes;
  Mapping mapping;
  mapping.data_ = static_cast<std::byte*>(room) + lead;
  mapping.size_ = size;
  munmap(room, lead);
  munmap(mapping.data_ + size, kHugePageBytes - lead);
  // Without MAP_NORESERVE the kernel sets reserved pages aside now, so a later touch cannot fail.
  if (mmap(mapping.data_, size, kReadWrite, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
    return fail();
  }
  mapping.Adopt(mapping.data_, size);
  mapping.file_ = std::move(file);
  return mapping;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the memory that this owns.
bool Mapping::AdviseHugePages() { return madvise(data_, size_, MADV_HUGEPAGE) == 0; }

// NOLINTNEXTLINE(readability-make-member-function-const): the same.
bool Mapping::Collapse(uint64_t offset) {
  // The kernel collapses only a range that has a page already.
  return madvise(data_ + offset, kPageBytes, MADV_POPULATE_WRITE) == 0 &&
         madvise(data_ + offset, kHugePageBytes, MADV_COLLAPSE) == 0;
}

void Mapping::Grow(uint64_t size_bytes) {
  if (data_ == nullptr) {
    void* data = MapPrivate(size_bytes);
    if (data == MAP_FAILED) throw std::bad_alloc();
    return Adopt(data, size_bytes);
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

void Mapping::Adopt(void* data, uint64_t size_bytes) {
  data_ = static_cast<std::byte*>(data);
  size_ = size_bytes;
  madvise(data_, size_, MADV_DONTFORK);
  madvise(data_, size_, MADV_DONTDUMP);  // Gigabytes of users' prompts do not belong in a core.
}

}  // namespace kvtier

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "base/bytes.h"
#include "gpu/double/machine.h"

namespace kvtier::cuda {
namespace {

constexpr uint64_t kGpuBytes = 8192 * kMiB;
constexpr uint64_t kGranuleBytes = 2 * kMiB;
/// The GPUs' addresses are never accessible. The bytes lie this far above them.
constexpr uint64_t kArenaBytes = 4 * kGpuBytes;

struct Run {
  uint64_t size = 0;
  int ordinal = -1;
  int accessible_from = -1;
};

using Runs = std::map<Address, Run>;

Runs::iterator Holding(Runs& runs, Address address) {
  auto next = runs.upper_bound(address);
  if (next == runs.begin()) return runs.end();
  --next;
  return address - next->first < next->second.size ? next : runs.end();
}

bool Overlaps(Runs& runs, Address address, uint64_t size) {
  const auto next = runs.lower_bound(address);
  return Holding(runs, address) != runs.end() ||
         (next != runs.end() && next->first < address + size);
}

void* MapNothing(void* at, uint64_t size, int protection) {
  const int fixed = at != nullptr ? MAP_FIXED : 0;
  return mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | fixed, -1, 0);
}

struct Memory {
  /// The first fit, with a hole on each side.
  Address Reserve(uint64_t size) {
    Address at = arena + kGranuleBytes;
    for (const auto& [start, run] : reserved) {
      if (at + size + kGranuleBytes <= start) break;
      at = RoundUp(start + run.size, kGranuleBytes) + kGranuleBytes;
    }
    if (at + size > arena + kArenaBytes) return 0;
    reserved[at] = {size};
    return at;
  }

  Code Unmap(Address address) {
    const auto found = mapped.find(address);
    if (found == mapped.end()) return kInvalidValue;
    MapNothing(At(address + kArenaBytes), found->second.size, PROT_NONE);
    mapped.erase(found);
    return kSuccess;
  }

  [[nodiscard]] uint64_t FreeBytes(int ordinal) const {
    uint64_t used = 0;
    for (const auto& [start, run] : mapped) used += run.ordinal == ordinal ? run.size : 0;
    return kGpuBytes - std::min(used, kGpuBytes);
  }

  std::mutex mutex;
  const Address arena = RoundUp(
      reinterpret_cast<Address>(MapNothing(nullptr, 2 * kArenaBytes + kGranuleBytes, PROT_NONE)),
      kGranuleBytes);
  Runs reserved;
  Runs mapped;
  Runs pinned;
};

struct Locked {
  Memory* operator->() const { return &The<Memory>(); }
  std::scoped_lock<std::mutex> lock{The<Memory>().mutex};
};

/// An allocation is a memfd. What its size has over a whole granule is its GPU's ordinal.
Run Inspect(Allocation allocation) {
  struct stat status{};
  if (fstat(static_cast<int>(allocation), &status) != 0) return {};
  const auto size = static_cast<uint64_t>(status.st_size);
  return {RoundDown(size, kGranuleBytes), static_cast<int>(size % kGranuleBytes)};
}

}  // namespace

std::byte* Resolve(int ordinal, Address address, size_t size, Reach reach) {
  const Locked memory;
  const bool on_gpu = address - memory->arena < kArenaBytes;
  Runs& runs = on_gpu ? memory->mapped : memory->pinned;
  const bool host_dma = !on_gpu && reach == Reach::kDma;
  if (host_dma && Holding(runs, address) == runs.end()) return At(address);
  for (Address at = address; at < address + size;) {
    const auto run = Holding(runs, at);
    if (run == runs.end() || (on_gpu && run->second.accessible_from != ordinal)) return nullptr;
    if (host_dma && at != address) return nullptr;
    at = run->first + run->second.size;
  }
  return At(on_gpu ? address + kArenaBytes : address);
}

Code cuPointerGetAttributes(unsigned count, PointerAttribute* names, void** values,
                            Address address) {
  ADMIT(kDriver);
  const Locked memory;
  const auto found = Holding(memory->mapped, address);
  const bool on_gpu = found != memory->mapped.end();
  const bool pinned = Overlaps(memory->pinned, address, 1);
  const bool reached = Current() != nullptr &&
                       (on_gpu ? found->second.accessible_from == Current()->ordinal() : pinned);
  for (unsigned i = 0; i < count; ++i) {
    auto* const out = static_cast<std::byte*>(values[i]);
    switch (names[i]) {
      case kPointerContext:
        Emit(out, uint64_t{0});
        break;
      case kPointerMemoryType:
        Emit(out, on_gpu ? kMemoryTypeDevice : pinned ? kMemoryTypeHost : 0);
        break;
      case kPointerOnDevice:
        Emit(out, reached ? address : 0);
        break;
      case kPointerOrdinal:
        Emit(out, on_gpu ? found->second.ordinal : pinned ? 0 : -2);
        break;
      default:
        return kInvalidValue;
    }
  }
  return kSuccess;
}

Code cuMemGetAddressRange_v2(Address* begin, size_t* size, Address address) {
  ADMIT(kContext);
  const Locked memory;
  const auto found = Holding(memory->mapped, address);
  if (found == memory->mapped.end()) return kInvalidValue;
  *begin = found->first;
  *size = found->second.size;
  return kSuccess;
}

Code cuMemGetInfo_v2(size_t* free, size_t* total) {
  ADMIT(kContext);
  *free = Locked()->FreeBytes(Current()->ordinal());
  *total = kGpuBytes;
  return kSuccess;
}

Code cuMemAlloc_v2(Address* address, size_t size) {
  ADMIT(kNoCapture);
  if (size == 0) return kInvalidValue;
  const Locked memory;
  const int ordinal = Current()->ordinal();
  *address = size <= memory->FreeBytes(ordinal) ? memory->Reserve(size) : 0;
  if (*address == 0) return kOutOfMemory;
  MapNothing(At(*address + kArenaBytes), size, PROT_READ | PROT_WRITE);
  memory->mapped[*address] = {size, ordinal, ordinal};
  return kSuccess;
}

Code cuMemFree_v2(Address address) {
  ADMIT(kNoCapture);
  Drain(*Current());
  const Locked memory;
  memory->reserved.erase(address);
  return memory->Unmap(address);
}

Code cuMemHostAlloc(void** data, size_t size, unsigned /*flags*/) {
  ADMIT(kNoCapture);
  *data = MapNothing(nullptr, size, PROT_READ | PROT_WRITE);
  if (*data == MAP_FAILED) return kOutOfMemory;
  Locked()->pinned[reinterpret_cast<Address>(*data)] = {size};
  return kSuccess;
}

Code cuMemFreeHost(void* data) {
  ADMIT(kNoCapture);
  const auto freed = Locked()->pinned.extract(reinterpret_cast<Address>(data));
  return freed && munmap(data, freed.mapped().size) == 0 ? kSuccess : kInvalidValue;
}

Code cuMemHostRegister_v2(void* data, size_t size, unsigned /*flags*/) {
  ADMIT(kNoCapture);
  const Locked memory;
  const auto address = reinterpret_cast<Address>(data);
  if (Overlaps(memory->pinned, address, size)) return kAlreadyRegistered;
  memory->pinned[address] = {size};
  return kSuccess;
}

Code cuMemHostUnregister(void* data) {
  ADMIT(kNoCapture);
  return Locked()->pinned.erase(reinterpret_cast<Address>(data)) == 1 ? kSuccess : kNotRegistered;
}

Code cuMemHostGetDevicePointer_v2(Address* address, void* data, unsigned /*flags*/) {
  ADMIT(kContext);
  const Locked memory;
  if (!Overlaps(memory->pinned, reinterpret_cast<Address>(data), 1)) return kInvalidValue;
  *address = reinterpret_cast<Address>(data);
  return kSuccess;
}

Code cuMemCreate(Allocation* allocation, size_t size, const AllocationProperties* properties,
                 uint64_t /*flags*/) {
  ADMIT(kDriver);
  const int ordinal = properties->location.ordinal;
  if (ordinal < 0 || ordinal >= kGpus) return kInvalidDevice;
  if (size == 0 || size % kGranuleBytes != 0) return kInvalidValue;
  if (size > Locked()->FreeBytes(ordinal)) return kOutOfMemory;
  const int fd = memfd_create("gpu", MFD_CLOEXEC);
  if (ftruncate(fd, static_cast<off_t>(size) + ordinal) != 0) return kOutOfMemory;
  *allocation = static_cast<Allocation>(fd);
  return kSuccess;
}

Code cuMemRelease(Allocation allocation) {
  ADMIT(kDriver);
  return close(static_cast<int>(allocation)) == 0 ? kSuccess : kInvalidValue;
}

Code cuMemExportToShareableHandle(void* handle, Allocation allocation, int /*type*/,
                                  uint64_t /*flags*/) {
  ADMIT(kDriver);
  *static_cast<int*>(handle) = dup(static_cast<int>(allocation));
  return kSuccess;
}

Code cuMemImportFromShareableHandle(Allocation* allocation, void* handle, int /*type*/) {
  ADMIT(kDriver);
  const Run run = Inspect(reinterpret_cast<Allocation>(handle));
  if (run.size == 0 || run.ordinal >= kGpus) return kInvalidValue;
  *allocation = static_cast<Allocation>(dup(static_cast<int>(reinterpret_cast<intptr_t>(handle))));
  return kSuccess;
}

Code cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties,
                                            Allocation allocation) {
  ADMIT(kDriver);
  *properties = {.location = {.ordinal = Inspect(allocation).ordinal}};
  return kSuccess;
}

Code cuMemAddressReserve(Address* address, size_t size, size_t /*alignment*/, Address /*hint*/,
                         uint64_t /*flags*/) {
  ADMIT(kDriver);
  *address = Locked()->Reserve(size);
  return *address != 0 ? kSuccess : kOutOfMemory;
}

Code cuMemAddressFree(Address address, size_t size) {
  ADMIT(kDriver);
  const Locked memory;
  return !Overlaps(memory->mapped, address, size) && memory->reserved.erase(address) == 1
             ? kSuccess
             : kInvalidValue;
}

Code cuMemMap(Address address, size_t size, size_t offset, Allocation allocation,
              uint64_t /*flags*/) {
  ADMIT(kDriver);
  const Locked memory;
  const Run run = Inspect(allocation);
  const auto range = Holding(memory->reserved, address);
  if (offset != 0 || size != run.size || range == memory->reserved.end() ||
      address + size > range->first + range->second.size ||
      Overlaps(memory->mapped, address, size)) {
    return kInvalidValue;
  }
  if (mmap(At(address + kArenaBytes), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
           static_cast<int>(allocation), 0) == MAP_FAILED) {
    return kOutOfMemory;
  }
  memory->mapped[address] = run;
  return kSuccess;
}

Code cuMemUnmap(Address address, size_t /*size*/) {
  ADMIT(kDriver);
  return Locked()->Unmap(address);
}

Code cuMemSetAccess(Address address, size_t size, const Access* access, size_t /*count*/) {
  ADMIT(kDriver);
  const Locked memory;
  for (Address at = address; at < address + size;) {
    const auto run = memory->mapped.find(at);
    if (run == memory->mapped.end()) return kInvalidValue;
    run->second.accessible_from = access->flags == kAccessReadWrite ? access->location.ordinal : -1;
    at += run->second.size;
  }
  return kSuccess;
}

}  // namespace kvtier::cuda

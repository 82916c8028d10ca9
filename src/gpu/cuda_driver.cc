#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"
#include "gpu/cuda_api.h"
#include "gpu/driver.h"

namespace kvtier {

/// Made by cmake/gpu.cmake. Empty if the build had no compiler for it.
extern const char kKernelPtx[];

namespace driver {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

/// Null until it is loaded. It is never unloaded.
std::atomic<void*> library = nullptr;

/// What a call gives if the driver lacks the function: CUDA_ERROR_NOT_FOUND.
constexpr cuda::Code kMissing = 500;

// Calls a function of cuda_api.h, which is looked up the first time.
#define CUDA(name, ...)                                                          \
  [&] {                                                                          \
    static std::atomic<void*> found = nullptr;                                   \
    if (found == nullptr) found = dlsym(library, #name);                         \
    const auto function = reinterpret_cast<decltype(&cuda::name)>(found.load()); \
    return function != nullptr ? function(__VA_ARGS__) : kMissing;               \
  }()

template <typename... Args>
Result<> Check(cuda::Code code, fmt::format_string<Args...> action, Args&&... args) {
  if (code == cuda::kSuccess) return {};
  const char* name = nullptr;
  CUDA(cuGetErrorName, code, &name);
  return Fail(code == cuda::kOutOfMemory ? ErrorCode::kUnavailable : ErrorCode::kIo,
              "cannot {}: {}", fmt::format(action, std::forward<Args>(args)...),
              name != nullptr ? name : fmt::format("CUDA error {}", code));
}

template <typename Release>
Resource Own(Context context, void* handle, Release release) {
  return {handle, [context, release](void* owned) {
            const Scope scope(context);
            release(owned);
          }};
}

/// Changes whenever the process loads a library.
uint64_t LibrariesLoaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* out) {
        *static_cast<uint64_t*>(out) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

}  // namespace

Result<int> Start() {
  if (kKernelPtx[0] == '\0') {
    return Fail(ErrorCode::kUnavailable,
                "this build cannot reach GPU memory; install the package clang-14 (or a later "
                "clang), and build kvtier again");
  }
  if (library == nullptr) {
    void* loaded = dlopen(kLibrary, RTLD_NOW);
    if (loaded == nullptr) {
      return Fail(ErrorCode::kUnavailable, "GPU memory needs NVIDIA's driver: {}", dlerror());
    }
    library = loaded;
  }
  const cuda::Code code = CUDA(cuInit, 0);
  if (code == cuda::kNotInitialized) {
    return Fail(ErrorCode::kUnavailable,
                "CUDA does not work in a process forked from one that used it; spawn it instead");
  }
  KVTIER_TRY(Check(code, "start CUDA"));
  int count = 0;
  KVTIER_TRY(Check(CUDA(cuDeviceGetCount, &count), "count GPUs"));
  return count;
}

bool IsRunning() {
  if (library == nullptr) {
    // Looking for a library that is not loaded searches the filesystem, so it is done rarely.
    static std::atomic<uint64_t> looked_at = 0;
    const uint64_t loaded = LibrariesLoaded();
    if (looked_at == loaded) return false;
    void* found = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
    if (found == nullptr) {
      looked_at = loaded;
      return false;
    }
    library = found;
  }
  int count = 0;
  return CUDA(cuDeviceGetCount, &count) == cuda::kSuccess;
}

Result<Context> OpenContext(int ordinal) {
  int device = 0;
  Context context{ordinal};
  KVTIER_TRY(Check(CUDA(cuDeviceGet, &device, ordinal), "find GPU {}", ordinal));
  KVTIER_TRY(
      Check(CUDA(cuDevicePrimaryCtxRetain, &context.handle, device), "open GPU {}", ordinal));
  return context;
}

Scope::Scope(Context context)
    : entered_(CUDA(cuCtxPushCurrent_v2, context.handle) == cuda::kSuccess),
      capture_mode_(cuda::kCaptureModeRelaxed) {
  if (entered_) CUDA(cuThreadExchangeStreamCaptureMode, &capture_mode_);
}

Scope::~Scope() {
  if (!entered_) return;
  CUDA(cuThreadExchangeStreamCaptureMode, &capture_mode_);
  void* left = nullptr;
  CUDA(cuCtxPopCurrent_v2, &left);
}

int OrdinalAt(uint64_t address) {
  int type = 0;
  int ordinal = -1;
  std::array names{cuda::kPointerMemoryType, cuda::kPointerOrdinal};
  std::array<void*, names.size()> values{&type, &ordinal};
  CUDA(cuPointerGetAttributes, names.size(), names.data(), values.data(), address);
  return type == cuda::kMemoryTypeDevice ? ordinal : -1;
}

AddressInfo Describe(Context context, uint64_t address) {
  int type = 0;
  int ordinal = -1;
  void* owner = nullptr;
  cuda::Address reached_at = 0;
  std::array names{cuda::kPointerMemoryType, cuda::kPointerOrdinal, cuda::kPointerContext,
                   cuda::kPointerOnDevice};
  std::array<void*, names.size()> values{&type, &ordinal, static_cast<void*>(&owner), &reached_at};
  CUDA(cuPointerGetAttributes, names.size(), names.data(), values.data(), address);
  if (type != cuda::kMemoryTypeDevice) return {};
  // This gives one mapping, where the range attributes would give a whole reservation.
  cuda::Address begin = 0;
  size_t size = 0;
  CUDA(cuMemGetAddressRange_v2, &begin, &size, address);
  return {.ordinal = ordinal,
          .usable = reached_at == address && (owner == nullptr || owner == context.handle),
          .begin = begin,
          .end = begin + size};
}

Result<Resource> AllocateOnGpu(Context context, uint64_t size_bytes) {
  cuda::Address address = 0;
  KVTIER_TRY(Check(CUDA(cuMemAlloc_v2, &address, size_bytes), "allocate {} bytes on GPU {}",
                   size_bytes, context.ordinal));
  return Own(context, PointerTo(address), [](void* data) { CUDA(cuMemFree_v2, AddressOf(data)); });
}

Result<Resource> AllocatePinned(Context context, uint64_t size_bytes) {
  void* memory = nullptr;
  KVTIER_TRY(Check(CUDA(cuMemHostAlloc, &memory, size_bytes, cuda::kPortableAndMapped),
                   "allocate {} bytes of pinned host memory", size_bytes));
  return Own(context, memory, [](void* data) { CUDA(cuMemFreeHost, data); });
}

Result<Resource> Pin(Context context, std::span<std::byte> memory) {
  KVTIER_TRY(
      Check(CUDA(cuMemHostRegister_v2, memory.data(), memory.size(), cuda::kPortableAndMapped),
            "pin host memory"));
  Resource pinned =
      Own(context, memory.data(), [](void* data) { CUDA(cuMemHostUnregister, data); });
  cuda::Address address = 0;
  CUDA(cuMemHostGetDevicePointer_v2, &address, memory.data(), 0);
  if (address != AddressOf(memory.data())) {
    return Fail(ErrorCode::kIo, "GPU {} does not share the host's addresses", context.ordinal);
  }
  return pinned;
}

Result<Resource> MakeStream(Context context) {
  int least = 0;
  int greatest = 0;
  CUDA(cuCtxGetStreamPriorityRange, &least, &greatest);
  void* made = nullptr;
  KVTIER_TRY(Check(CUDA(cuStreamCreateWithPriority, &made, cuda::kStreamNonBlocking, greatest),
                   "make a stream on GPU {}", context.ordinal));
  return Own(context, made, [](void* stream) { CUDA(cuStreamDestroy_v2, stream); });
}

Result<> Synchronize(void* stream) {
  return Check(CUDA(cuStreamSynchronize, stream), "finish a GPU copy");
}

Result<Resource> RecordEvent(Context context, uintptr_t stream) {
  // Recording in a capture would make the event a part of the graph.
  int capturing = 0;
  const cuda::Code code = CUDA(cuStreamIsCapturing, PointerTo(stream), &capturing);
  if (code == cuda::kStreamCaptureImplicit || (code == cuda::kSuccess && capturing != 0)) {
    return Fail(ErrorCode::kInvalidArgument,
                "stream {:#x} is part of a CUDA graph capture, which cannot hold a kvtier call",
                stream);
  }
  void* made = nullptr;
  KVTIER_TRY(Check(CUDA(cuEventCreate, &made, cuda::kEventWithoutTiming), "make an event on GPU {}",
                   context.ordinal));
  Resource event = Own(context, made, [](void* owned) { CUDA(cuEventDestroy_v2, owned); });
  const cuda::Code recorded = CUDA(cuEventRecord, made, PointerTo(stream));
  if (recorded == cuda::kInvalidHandle) {
    return Fail(ErrorCode::kInvalidArgument,
                "stream {:#x} is not a stream of GPU {}, where the buffers are", stream,
                context.ordinal);
  }
  KVTIER_TRY(Check(recorded, "wait for stream {:#x}", stream));
  return event;
}

Result<bool> HasHappened(void* event) {
  const cuda::Code code = CUDA(cuEventQuery, event);
  if (code == cuda::kNotReady) return false;
  return Check(code, "wait for the caller's stream").map([] { return true; });
}

Result<> Copy(uint64_t to, uint64_t from, uint64_t size_bytes, void* stream) {
  return Check(CUDA(cuMemcpyAsync, to, from, size_bytes, stream), "start a GPU transfer");
}

Result<> CopyBetweenGpus(Context to_gpu, uint64_t to, Context from_gpu, uint64_t from,
                         uint64_t size_bytes, void* stream) {
  return Check(
      CUDA(cuMemcpyPeerAsync, to, to_gpu.handle, from, from_gpu.handle, size_bytes, stream),
      "copy from GPU {} to GPU {}", from_gpu.ordinal, to_gpu.ordinal);
}

Result<void*> LoadKernel() {
  void* module = nullptr;
  void* kernel = nullptr;
  KVTIER_TRY(Check(CUDA(cuModuleLoadData, &module, kKernelPtx), "load the GPU kernel"));
  KVTIER_TRY(
      Check(CUDA(cuModuleGetFunction, &kernel, module, "kvtier_copy"), "find the GPU kernel"));
  return kernel;
}

Result<> Launch(void* kernel, uint32_t blocks, kernel::Arguments arguments, void* stream) {
  void* first = &arguments;
  return Check(CUDA(cuLaunchKernel, kernel, blocks, 1, 1, kernel::kBlockThreads, 1, 1, 0, stream,
                    &first, nullptr),
               "start the GPU kernel");
}

Result<Descriptor> CreateShared(Context context, uint64_t size_bytes) {
  const cuda::AllocationProperties properties{.location = {.ordinal = context.ordinal}};
  cuda::Allocation allocation = 0;
  KVTIER_TRY(Check(CUDA(cuMemCreate, &allocation, size_bytes, &properties, 0),
                   "allocate {} bytes on GPU {}", size_bytes, context.ordinal));
  int fd = -1;
  const cuda::Code code =
      CUDA(cuMemExportToShareableHandle, &fd, allocation, cuda::kHandleTypeDescriptor, 0);
  CUDA(cuMemRelease, allocation);  // The descriptor keeps the memory.
  KVTIER_TRY(Check(code, "share the memory of GPU {}", context.ordinal));
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Descriptor(fd);
}

Result<Resource> ReserveAddresses(uint64_t size_bytes) {
  cuda::Address address = 0;
  KVTIER_TRY(Check(CUDA(cuMemAddressReserve, &address, size_bytes, kGranuleBytes, 0, 0),
                   "reserve {} bytes of GPU addresses", size_bytes));
  return Resource(PointerTo(address),
                  [=](void* /*data*/) { CUDA(cuMemAddressFree, address, size_bytes); });
}

Result<SharedMapping> MapShared(const Descriptor& shared, uint64_t address, uint64_t size_bytes) {
  cuda::Allocation allocation = 0;
  KVTIER_TRY(Check(CUDA(cuMemImportFromShareableHandle, &allocation, PointerTo(shared.get()),
                        cuda::kHandleTypeDescriptor),
                   "open shared GPU memory (its GPU must be visible to this process)"));
  cuda::AllocationProperties properties;
  cuda::Code code = CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, allocation);
  if (code == cuda::kSuccess) code = CUDA(cuMemMap, address, size_bytes, 0, allocation, 0);
  CUDA(cuMemRelease, allocation);  // The mapping keeps the memory.
  KVTIER_TRY(Check(code, "map {} bytes of shared GPU memory", size_bytes));
  Resource mapping(PointerTo(address),
                   [=](void* /*data*/) { CUDA(cuMemUnmap, address, size_bytes); });
  const cuda::Access access{properties.location};
  KVTIER_TRY(Check(CUDA(cuMemSetAccess, address, size_bytes, &access, 1),
                   "reach shared memory on GPU {}", access.location.ordinal));
  return SharedMapping{std::move(mapping), access.location.ordinal};
}

}  // namespace driver
}  // namespace kvtier

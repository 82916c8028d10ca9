#pragma once

#include <cstddef>
#include <cstdint>

// The part of CUDA's driver API that is used, under the names that libcuda.so.1 has exported since
// CUDA 11. Declaring it here spares the build a toolkit. Nothing links to these: see
// cuda_driver.cc.

namespace kvtier::cuda {

using Code = int;
inline constexpr Code kSuccess = 0;
inline constexpr Code kInvalidValue = 1;
inline constexpr Code kOutOfMemory = 2;
inline constexpr Code kNotInitialized = 3;
inline constexpr Code kInvalidHandle = 400;
inline constexpr Code kNotReady = 600;
inline constexpr Code kStreamCaptureImplicit = 906;

using Address = uint64_t;
using Allocation = uint64_t;

inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kMemoryTypeHost = 1;
inline constexpr int kMemoryTypeDevice = 2;
inline constexpr int kHandleTypeDescriptor = 1;
inline constexpr int kAccessReadWrite = 3;

enum PointerAttribute : int {
  kPointerContext = 1,
  kPointerMemoryType = 2,
  kPointerOnDevice = 3,
  kPointerOrdinal = 9,
};

struct Location {
  int type = 1;  ///< A device.
  int ordinal = 0;
};

struct AllocationProperties {
  int type = 1;  ///< Pinned.
  int handle_types = kHandleTypeDescriptor;
  Location location;
  uint64_t unused[2] = {};
};

struct Access {
  Location location;
  int flags = kAccessReadWrite;
};

#pragma GCC visibility push(default)
extern "C" {
Code cuInit(unsigned flags);
Code cuGetErrorName(Code code, const char** name);
Code cuDeviceGetCount(int* count);
Code cuDeviceGet(int* device, int ordinal);
Code cuDevicePrimaryCtxRetain(void** context, int device);
Code cuCtxPushCurrent_v2(void* context);
Code cuCtxPopCurrent_v2(void** context);
Code cuCtxGetStreamPriorityRange(int* least, int* greatest);
Code cuThreadExchangeStreamCaptureMode(int* mode);
Code cuPointerGetAttributes(unsigned count, PointerAttribute* names, void** values,
                            Address address);

Code cuModuleLoadData(void** module, const void* image);
Code cuModuleGetFunction(void** function, void* module, const char* name);
Code cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                    unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                    void* stream, void** arguments, void** extra);

Code cuStreamCreateWithPriority(void** stream, unsigned flags, int priority);
Code cuStreamDestroy_v2(void* stream);
Code cuStreamSynchronize(void* stream);
Code cuStreamIsCapturing(void* stream, int* status);
Code cuEventCreate(void** event, unsigned flags);
Code cuEventDestroy_v2(void* event);
Code cuEventRecord(void* event, void* stream);
Code cuEventQuery(void* event);

Code cuMemGetAddressRange_v2(Address* begin, size_t* size, Address address);
Code cuMemAlloc_v2(Address* address, size_t size);
Code cuMemFree_v2(Address address);
Code cuMemHostAlloc(void** data, size_t size, unsigned flags);
Code cuMemFreeHost(void* data);
Code cuMemHostRegister_v2(void* data, size_t size, unsigned flags);
Code cuMemHostUnregister(void* data);
Code cuMemHostGetDevicePointer_v2(Address* address, void* data, unsigned flags);
Code cuMemcpyAsync(Address to, Address from, size_t size, void* stream);
Code cuMemcpyPeerAsync(Address to, void* to_context, Address from, void* from_context, size_t size,
                       void* stream);

Code cuMemCreate(Allocation* allocation, size_t size, const AllocationProperties* properties,
                 uint64_t flags);
Code cuMemRelease(Allocation allocation);
Code cuMemExportToShareableHandle(void* handle, Allocation allocation, int type, uint64_t flags);
Code cuMemImportFromShareableHandle(Allocation* allocation, void* handle, int type);
Code cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties,
                                            Allocation allocation);
Code cuMemAddressReserve(Address* address, size_t size, size_t alignment, Address hint,
                         uint64_t flags);
Code cuMemAddressFree(Address address, size_t size);
Code cuMemMap(Address address, size_t size, size_t offset, Allocation allocation, uint64_t flags);
Code cuMemUnmap(Address address, size_t size);
Code cuMemSetAccess(Address address, size_t size, const Access* access, size_t count);
}
#pragma GCC visibility pop

}  // namespace kvtier::cuda

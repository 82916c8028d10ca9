#pragma once

// A stand-in for NVIDIA's driver, with two GPUs of 8 GiB made of host memory.
//
// Build the target cuda_double, which makes BUILD/cuda-double/libcuda.so.1. A process uses it if
// that folder is on its LD_LIBRARY_PATH, which children inherit, or if it loads the file by its
// full path first, as with ctypes.CDLL. Then call the driver API as on hardware: cuInit(0),
// cuDevicePrimaryCtxRetain, cuCtxPushCurrent_v2, cuMemAlloc_v2, cuMemcpy and so on. It has what
// src/gpu/cuda_api.h and this file declare.
//
// - The CPU faults if it touches a GPU's address.
// - Each stream is a thread, which runs the library's own kernel code.
// - A kernel that strays from its GPU's memory and pinned memory ruins the context, as on hardware.
// - A forked child of a process that has started it gets CUDA_ERROR_NOT_INITIALIZED.

#include "gpu/cuda_api.h"

namespace kvtier::cuda {

#pragma GCC visibility push(default)
extern "C" {
// More of the real API, for tests.
Code cuCtxGetCurrent(void** context);
Code cuCtxSetCurrent(void* context);
Code cuCtxSynchronize();
Code cuMemGetInfo_v2(size_t* free, size_t* total);
Code cuMemcpy(Address to, Address from, size_t size);
Code cuMemsetD8Async(Address to, unsigned char value, size_t size, void* stream);
Code cuStreamCreate(void** stream, unsigned flags);
Code cuStreamQuery(void* stream);
Code cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument);
Code cuStreamBeginCapture_v2(void* stream, int mode);
Code cuStreamEndCapture(void* stream, void** graph);

// Only here.

/// After `skip` more calls of a function, such as "cuLaunchKernel", makes `count` return `code`.
void DoubleFail(const char* function, Code code, int skip, int count);
/// How often a function has been called.
int DoubleCalls(const char* function);
/// Keeps a stream busy for a while.
Code DoubleDelay(void* stream, int milliseconds);
}
#pragma GCC visibility pop

}  // namespace kvtier::cuda

#include "gpu/double/machine.h"

#include <unistd.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace kvtier::cuda {
namespace {

struct Function {
  int calls = 0;
  Code code = kSuccess;
  int skip = 0;
  int count = 0;
};

struct Functions {
  std::mutex mutex;
  std::map<std::string, Function, std::less<>> by_name;
};

std::array<Context, kGpus> contexts;
std::atomic<pid_t> started_by = 0;
// Plain data, which exit handlers may still use.
thread_local std::array<Context*, 16> stack;
thread_local size_t depth = 0;
thread_local int capture_mode = 0;

Code Count(const char* name) {
  const std::scoped_lock lock(The<Functions>().mutex);
  Function& function = The<Functions>().by_name[name];
  ++function.calls;
  if (function.count == 0 || function.skip-- > 0) return kSuccess;
  --function.count;
  return function.code;
}

}  // namespace

int Context::ordinal() const { return static_cast<int>(this - contexts.data()); }
Context& ContextOf(int ordinal) { return contexts.at(ordinal); }
Context* Current() { return depth == 0 ? nullptr : stack.at(depth - 1); }

Code Admit(const char* function, Needs needs) {
  if (started_by != getpid()) return kNotInitialized;
  if (const Code injected = Count(function); injected != kSuccess) return injected;
  if (needs == Needs::kDriver) return kSuccess;
  if (Current() == nullptr) return kInvalidContext;
  if (needs == Needs::kNoCapture && capture_mode != kCaptureModeRelaxed && SpoilCaptures()) {
    return kCaptureUnsupported;
  }
  return Current()->ruined;
}

void DoubleFail(const char* function, Code code, int skip, int count) {
  const std::scoped_lock lock(The<Functions>().mutex);
  Function& listed = The<Functions>().by_name[function];
  listed = {listed.calls, code, skip, count};
}

int DoubleCalls(const char* function) {
  const std::scoped_lock lock(The<Functions>().mutex);
  return The<Functions>().by_name[function].calls;
}

Code cuInit(unsigned /*flags*/) {
  if (started_by != 0 && started_by != getpid()) return kNotInitialized;
  const Code injected = Count(__func__);
  if (injected == kSuccess) started_by = getpid();
  return injected;
}

Code cuGetErrorName(Code code, const char** name) {
  *name = code == kOutOfMemory      ? "CUDA_ERROR_OUT_OF_MEMORY"
          : code == kInvalidValue   ? "CUDA_ERROR_INVALID_VALUE"
          : code == kIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                    : nullptr;
  return *name != nullptr ? kSuccess : kInvalidValue;
}

Code cuDeviceGetCount(int* count) {
  ADMIT(kDriver);
  *count = kGpus;
  return kSuccess;
}

Code cuDeviceGet(int* device, int ordinal) {
  ADMIT(kDriver);
  *device = ordinal;
  return ordinal >= 0 && ordinal < kGpus ? kSuccess : kInvalidDevice;
}

Code cuDevicePrimaryCtxRetain(void** context, int device) {
  ADMIT(kDriver);
  if (device < 0 || device >= kGpus) return kInvalidDevice;
  *context = &ContextOf(device);
  return kSuccess;
}

Code cuCtxPushCurrent_v2(void* context) {
  ADMIT(kDriver);
  stack.at(depth++) = static_cast<Context*>(context);
  return kSuccess;
}

Code cuCtxPopCurrent_v2(void** context) {
  ADMIT(kDriver);
  if (depth == 0) return kInvalidContext;
  if (context != nullptr) *context = Current();
  --depth;
  return kSuccess;
}

Code cuCtxGetCurrent(void** context) {
  ADMIT(kDriver);
  *context = Current();
  return kSuccess;
}

Code cuCtxSetCurrent(void* context) {
  ADMIT(kDriver);
  if (depth > 0) --depth;
  if (context != nullptr) stack.at(depth++) = static_cast<Context*>(context);
  return kSuccess;
}

Code cuThreadExchangeStreamCaptureMode(int* mode) {
  ADMIT(kDriver);
  std::swap(*mode, capture_mode);
  return kSuccess;
}

}  // namespace kvtier::cuda

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "base/descriptor.h"
#include "gpu/kernel.h"
#include "kvtier/status.h"

// All that is asked of a GPU's vendor. Every function is thread-safe. Host memory and all GPUs
// share one address space. Running out of memory is kUnavailable, and other failures are kIo.

namespace kvtier::driver {

/// Loads and starts the driver, and counts the GPUs. It, or a true IsRunning(), comes first.
Result<int> Start();
/// Whether something in this process has started the driver. It never does so itself.
bool IsRunning();

/// One GPU's state, shared with the host program. It is never closed.
struct Context {
  int ordinal = 0;
  void* handle = nullptr;
};
Result<Context> OpenContext(int ordinal);

/// Directs the calling thread to a GPU while it lives, and keeps its calls from upsetting a graph
/// that another thread is capturing. Everything below needs one, unless it says otherwise.
class Scope {
 public:
  explicit Scope(Context context);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  bool entered_;
  int capture_mode_;
};

/// Gives something back to the driver when it is destroyed, which needs no Scope.
using Resource = std::shared_ptr<void>;

struct AddressInfo {
  int ordinal = -1;     ///< The GPU that it is on. Negative for host memory, and for no memory.
  bool usable = false;  ///< Whether the context's kernels may read and write there.
  /// The addresses around it that are sure to be alike.
  uint64_t begin = 0;
  uint64_t end = 0;
};
AddressInfo Describe(Context context, uint64_t address);
/// Just the ordinal. It needs no Scope.
int OrdinalAt(uint64_t address);

Result<Resource> AllocateOnGpu(Context context, uint64_t size_bytes);
/// Host memory that every GPU can reach.
Result<Resource> AllocatePinned(Context context, uint64_t size_bytes);
/// Lets every GPU reach existing host memory. One Copy() cannot span two of these.
Result<Resource> Pin(Context context, std::span<std::byte> memory);

/// Streams up to this number are the default ones, and not pointers.
inline constexpr uintptr_t kLastDefaultStream = 2;

/// An urgent stream that waits for no other.
Result<Resource> MakeStream(Context context);
Result<> Synchronize(void* stream);
/// Fails with kInvalidArgument for a stream that cannot be waited for from this GPU.
Result<Resource> RecordEvent(Context context, uintptr_t stream);
Result<bool> HasHappened(void* event);

/// Queues a transfer by a DMA engine, between this GPU and host memory.
Result<> Copy(uint64_t to, uint64_t from, uint64_t size_bytes, void* stream);
Result<> CopyBetweenGpus(Context to_gpu, uint64_t to, Context from_gpu, uint64_t from,
                         uint64_t size_bytes, void* stream);

/// The kernel is never unloaded.
Result<void*> LoadKernel();
Result<> Launch(void* kernel, uint32_t blocks, kernel::Arguments arguments, void* stream);

// GPU memory that processes can share. These need no Scope.

/// The unit of its sizes and addresses. No host memory lies in the same unit as any GPU memory.
inline constexpr uint64_t kGranuleBytes = 2 * kMiB;

Result<Descriptor> CreateShared(Context context, uint64_t size_bytes);
Result<Resource> ReserveAddresses(uint64_t size_bytes);

struct SharedMapping {
  Resource mapping;
  int ordinal;
};
/// Maps all of what CreateShared() made, in any process, into reserved addresses.
Result<SharedMapping> MapShared(const Descriptor& shared, uint64_t address, uint64_t size_bytes);

inline uint64_t AddressOf(const void* data) { return reinterpret_cast<uintptr_t>(data); }

template <typename T = std::byte>
T* PointerTo(uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace kvtier::driver

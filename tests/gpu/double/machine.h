#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "gpu/double/double.h"
#include "gpu/kernel.h"

// What the stand-in's files share.

namespace kvtier::cuda {

inline constexpr Code kInvalidDevice = 101;
inline constexpr Code kInvalidContext = 201;
inline constexpr Code kIllegalAddress = 700;
inline constexpr Code kAlreadyRegistered = 712;
inline constexpr Code kNotRegistered = 713;
inline constexpr Code kCaptureUnsupported = 900;
inline constexpr Code kCaptureInvalidated = 901;

inline constexpr int kGpus = 2;

struct Context {
  /// Once set, every call in the context returns it.
  std::atomic<Code> ruined = kSuccess;

  [[nodiscard]] int ordinal() const;
};

Context& ContextOf(int ordinal);
/// The calling thread's, or null.
Context* Current();

enum class Needs : uint8_t {
  kDriver,
  kContext,
  kNoCapture,  ///< A context, and it spoils a graph capture unless the thread has relaxed that.
};

/// Counts a call, and says whether it may go on.
Code Admit(const char* function, Needs needs);

#define ADMIT(needs) \
  if (const Code admitted = Admit(__func__, Needs::needs); admitted != kSuccess) return admitted

/// Invalidates the captures under way. False if there are none.
bool SpoilCaptures();
/// Waits for all of a context's streams.
void Drain(const Context& context);

enum class Reach : uint8_t {
  kKernel,  ///< The GPU's own memory, and pinned memory.
  kDma,     ///< Also other host memory, but not parts of several pinned ranges.
};

/// Where the CPU finds the bytes that a GPU sees at an address. Null if it cannot reach them all.
std::byte* Resolve(int ordinal, Address address, size_t size, Reach reach);

/// Runs the kernel's code for one segment, whose addresses are resolved.
uint64_t RunWarp(const kernel::Tables& tables, const kernel::Segment& segment);

template <typename T = std::byte>
T* At(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The one T, which is never destroyed, since streams run until the process ends.
template <typename T>
T& The() {
  static T* const kInstance = new T;
  return *kInstance;
}

}  // namespace kvtier::cuda

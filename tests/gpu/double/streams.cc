#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "gpu/double/machine.h"

namespace kvtier::cuda {
namespace {

class Stream {
 public:
  explicit Stream(Context& its_context) : context(its_context) {}

  /// Returns how much work must be done for this to be.
  uint64_t Post(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    if (capturing) return 0;
    if (posted_ == 0) std::thread([this] { Work(); }).detach();
    queue_.push_back(std::move(work));
    changed_.notify_all();
    return ++posted_;
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this, goal = posted_] { return done_ >= goal; });
  }

  bool HasDone(uint64_t count) {
    const std::scoped_lock lock(mutex_);
    return done_ >= std::min(count, posted_);
  }

  Context& context;
  std::atomic<bool> capturing = false;
  std::atomic<bool> spoiled = false;

 private:
  void Work() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !queue_.empty(); });
      const auto work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
      ++done_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  uint64_t posted_ = 0;
  uint64_t done_ = 0;
};

struct Event {
  Context* context;
  Stream* stream = nullptr;
  uint64_t count = 0;
};

/// No stream is ever freed. The first ones are the contexts' default streams.
class Streams {
 public:
  Streams() {
    for (int ordinal = 0; ordinal < kGpus; ++ordinal) Make(ContextOf(ordinal));
  }

  Stream* Make(Context& context) {
    const std::scoped_lock lock(mutex_);
    return all_.emplace_back(new Stream(context));
  }

  std::vector<Stream*> All() {
    const std::scoped_lock lock(mutex_);
    return all_;
  }

 private:
  std::mutex mutex_;
  std::vector<Stream*> all_;
};

Stream& StreamOf(void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) > 2) return *static_cast<Stream*>(handle);
  return *The<Streams>().All().at(Current()->ordinal());
}

void RunKernel(Context& context, const kernel::Arguments& job) {
  const auto reach = [&](Address address, size_t size) {
    std::byte* const found = Resolve(context.ordinal(), address, size, Reach::kKernel);
    if (found == nullptr && context.ruined.exchange(kIllegalAddress) == kSuccess) {
      std::fprintf(stderr, "GPU %d cannot reach %zu bytes at %#lx\n", context.ordinal(), size,
                   address);
    }
    return reinterpret_cast<Address>(found);
  };
  const auto array = [&]<typename T>(T* data, size_t count) {
    return At<T>(reach(reinterpret_cast<Address>(data), count * sizeof(T)));
  };
  const kernel::Tables* tables = array(job.tables, 1);
  const kernel::Segment* segments = array(job.segments, job.count);
  uint64_t* terms = array(job.terms, job.count);
  for (uint32_t i = 0; i < job.count && context.ruined == kSuccess; ++i) {
    kernel::Segment segment = segments[i];
    segment.from = reach(segment.from, segment.size);
    if (segment.to != 0) segment.to = reach(segment.to, segment.size);
    if (context.ruined != kSuccess) return;
    terms[i] = RunWarp(*tables, segment);
  }
}

Code Transfer(const Context& to_gpu, Address to, const Context& from_gpu, Address from, size_t size,
              Stream& stream) {
  std::byte* const target = Resolve(to_gpu.ordinal(), to, size, Reach::kDma);
  const std::byte* const source = Resolve(from_gpu.ordinal(), from, size, Reach::kDma);
  if (target == nullptr || source == nullptr) return kInvalidValue;
  stream.Post([=] { std::memcpy(target, source, size); });
  return kSuccess;
}

}  // namespace

bool SpoilCaptures() {
  bool any = false;
  for (Stream* stream : The<Streams>().All()) {
    if (stream->capturing) stream->spoiled = any = true;
  }
  return any;
}

void Drain(const Context& context) {
  for (Stream* stream : The<Streams>().All()) {
    if (&stream->context == &context) stream->Wait();
  }
}

Code cuCtxSynchronize() {
  ADMIT(kNoCapture);
  Drain(*Current());
  return Current()->ruined;
}

Code cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ADMIT(kContext);
  *least = 0;
  *greatest = -5;
  return kSuccess;
}

Code cuStreamCreateWithPriority(void** stream, unsigned /*flags*/, int /*priority*/) {
  ADMIT(kContext);
  *stream = The<Streams>().Make(*Current());
  return kSuccess;
}

Code cuStreamCreate(void** stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

Code cuStreamDestroy_v2(void* /*stream*/) { return Admit(__func__, Needs::kDriver); }

Code cuStreamSynchronize(void* stream) {
  // A real stream that reports a failure has stopped too.
  const Code admitted = Admit(__func__, Needs::kNoCapture);
  if (admitted == kNotInitialized || admitted == kInvalidContext) return admitted;
  StreamOf(stream).Wait();
  return admitted != kSuccess ? admitted : StreamOf(stream).context.ruined.load();
}

Code cuStreamQuery(void* stream) {
  ADMIT(kNoCapture);
  return StreamOf(stream).HasDone(UINT64_MAX) ? kSuccess : kNotReady;
}

Code cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
  ADMIT(kContext);
  StreamOf(stream).capturing = true;
  return kSuccess;
}

Code cuStreamEndCapture(void* stream, void** graph) {
  ADMIT(kContext);
  *graph = nullptr;
  StreamOf(stream).capturing = false;
  return StreamOf(stream).spoiled.exchange(false) ? kCaptureInvalidated : kSuccess;
}

Code cuStreamIsCapturing(void* stream, int* status) {
  ADMIT(kContext);
  *status = StreamOf(stream).capturing ? 1 : 0;
  return kSuccess;
}

Code cuEventCreate(void** event, unsigned /*flags*/) {
  ADMIT(kContext);
  *event = new Event{Current()};
  return kSuccess;
}

Code cuEventDestroy_v2(void* event) {
  ADMIT(kDriver);
  delete static_cast<Event*>(event);
  return kSuccess;
}

Code cuEventRecord(void* event, void* stream) {
  ADMIT(kContext);
  Event& recorded = *static_cast<Event*>(event);
  if (recorded.context != &StreamOf(stream).context) return kInvalidHandle;
  recorded.stream = &StreamOf(stream);
  recorded.count = recorded.stream->Post([] {});
  return kSuccess;
}

Code cuEventQuery(void* event) {
  ADMIT(kNoCapture);
  const Event& recorded = *static_cast<Event*>(event);
  return recorded.stream == nullptr || recorded.stream->HasDone(recorded.count) ? kSuccess
                                                                                : kNotReady;
}

Code cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  ADMIT(kContext);
  StreamOf(stream).Post([=] { function(argument); });
  return kSuccess;
}

Code DoubleDelay(void* stream, int milliseconds) {
  ADMIT(kContext);
  StreamOf(stream).Post(
      [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
  return kSuccess;
}

Code cuModuleLoadData(void** module, const void* image) {
  ADMIT(kNoCapture);
  *module = Current();
  const bool has_kernel =
      std::strstr(static_cast<const char*>(image), ".entry kvtier_copy(") != nullptr;
  return has_kernel ? kSuccess : kInvalidValue;
}

Code cuModuleGetFunction(void** function, void* module, const char* name) {
  ADMIT(kContext);
  *function = module;
  return std::strcmp(name, "kvtier_copy") == 0 ? kSuccess : kInvalidValue;
}

Code cuLaunchKernel(void* function, unsigned grid_x, unsigned /*grid_y*/, unsigned /*grid_z*/,
                    unsigned block_x, unsigned /*block_y*/, unsigned /*block_z*/,
                    unsigned /*shared_bytes*/, void* stream, void** arguments, void** /*extra*/) {
  ADMIT(kContext);
  Context* const context = Current();
  if (function != context || &StreamOf(stream).context != context) return kInvalidHandle;
  if (grid_x == 0 || block_x != kernel::kBlockThreads) return kInvalidValue;
  const auto job = *static_cast<const kernel::Arguments*>(arguments[0]);
  StreamOf(stream).Post([=] { RunKernel(*context, job); });
  return kSuccess;
}

Code cuMemcpyAsync(Address to, Address from, size_t size, void* stream) {
  ADMIT(kContext);
  return Transfer(*Current(), to, *Current(), from, size, StreamOf(stream));
}

Code cuMemcpyPeerAsync(Address to, void* to_context, Address from, void* from_context, size_t size,
                       void* stream) {
  ADMIT(kContext);
  return Transfer(*static_cast<Context*>(to_context), to, *static_cast<Context*>(from_context),
                  from, size, StreamOf(stream));
}

Code cuMemcpy(Address to, Address from, size_t size) {
  ADMIT(kNoCapture);
  const Code code = Transfer(*Current(), to, *Current(), from, size, StreamOf(nullptr));
  StreamOf(nullptr).Wait();
  return code;
}

Code cuMemsetD8Async(Address to, unsigned char value, size_t size, void* stream) {
  ADMIT(kContext);
  std::byte* const target = Resolve(Current()->ordinal(), to, size, Reach::kKernel);
  if (target == nullptr) return kInvalidValue;
  StreamOf(stream).Post([=] { std::memset(target, value, size); });
  return kSuccess;
}

}  // namespace kvtier::cuda

#include "cli/bench/copy_ceiling.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "cli/bench/options.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

constexpr uint64_t kLineBytes = 64;
// Large enough to hide the handing out of jobs, and small enough that threads finish together.
constexpr uint64_t kJobBytes = kMiB;

struct Copy {
  std::byte* to;
  const std::byte* from;
  uint64_t size;
};
using Job = std::vector<Copy>;
using Kernel = void (*)(const Job&);

struct CopyPlan {
  Region arena;
  std::vector<Job> jobs;
};

void Memcpy(const Job& job) {
  for (const Copy& copy : job) std::memcpy(copy.to, copy.from, copy.size);
}

#if defined(__x86_64__)
__attribute__((target("avx512f"))) void StreamLinesAvx512(Copy lines) {
  for (uint64_t i = 0; i < lines.size; i += sizeof(__m512i)) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(lines.to + i),
                        _mm512_loadu_si512(lines.from + i));
  }
}

__attribute__((target("avx"))) void StreamLinesAvx(Copy lines) {
  for (uint64_t i = 0; i < lines.size; i += sizeof(__m256i)) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(lines.to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lines.from + i)));
  }
}

template <void (*kStreamLines)(Copy)>
void StreamCopy(const Job& job) {
  for (const auto& [to, from, size] : job) {
    const uint64_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % kLineBytes);
    const uint64_t body = (size - head) / kLineBytes * kLineBytes;
    std::memcpy(to, from, head);
    kStreamLines({to + head, from + head, body});
    std::memcpy(to + head + body, from + head + body, size - head - body);
  }
  _mm_sfence();
}
#endif

std::vector<std::pair<const char*, Kernel>> Kernels() {
  std::vector<std::pair<const char*, Kernel>> kernels{{"memcpy", Memcpy}};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx")) {
    kernels.emplace_back("stream256", StreamCopy<StreamLinesAvx>);
  }
  if (__builtin_cpu_supports("avx512f")) {
    kernels.emplace_back("stream512", StreamCopy<StreamLinesAvx512>);
  }
#endif
  return kernels;
}

std::vector<Job> MakeJobs(const Workload& workload, Op op, std::byte* arena, uint64_t stride) {
  std::vector<Job> jobs;
  uint64_t job_bytes = kJobBytes;
  const auto add = [&](const Piece& piece, std::byte* block) {
    for (uint64_t done = 0; done < piece.size; done += kJobBytes) {
      if (job_bytes >= kJobBytes) {
        jobs.emplace_back();
        job_bytes = 0;
      }
      std::byte* outside = piece.data + done;
      std::byte* inside = block + piece.offset + done;
      const uint64_t size = std::min(kJobBytes, piece.size - done);
      jobs.back().push_back(op == Op::kPut ? Copy{inside, outside, size}
                                           : Copy{outside, inside, size});
      job_bytes += size;
    }
  };
  for (const auto& batches : workload.MakeSchedule(op)) {
    for (const Batch& batch : batches) {
      for (size_t i = 0; i < batch.keys.size(); ++i) {
        std::byte* block = arena + (workload.FirstBlock(batch) + i) * stride;
        for (const Piece& piece : batch.buffers[i]) add(piece, block);
      }
    }
  }
  return jobs;
}

}  // namespace

Result<Ceiling> MakeCopyCeiling(const Workload& workload, Op op, uint32_t threads) {
  const uint64_t stride = RoundUp(workload.shape().block_bytes, kLineBytes);
  Result<Region> arena = MakeRandomRegion(stride * workload.shape().blocks, /*seed=*/2);
  KVTIER_TRY(arena);
  const auto plan = std::make_shared<CopyPlan>();
  plan->jobs = MakeJobs(workload, op, arena->get(), stride);
  plan->arena = std::move(*arena);

  const auto bytes = static_cast<double>(workload.shape().bytes());
  std::vector<Probe> probes;
  for (const auto& [name, kernel] : Kernels()) {
    const auto copy = [plan, run = kernel](uint64_t job) -> Result<> {
      run(plan->jobs[job]);
      return {};
    };
    probes.push_back({fmt::format("{} x{}", name, threads), [=] {
                        return TimeItems(threads, plan->jobs.size(), copy).map([&](double seconds) {
                          return bytes / seconds;
                        });
                      }});
  }
  return Sweep(probes);
}

}  // namespace kvtier::bench

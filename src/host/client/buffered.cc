#include "host/client/buffered.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "base/log.h"
#include "host/client/attachment.h"

namespace kvtier {
namespace {

constexpr uint64_t kMinStepBytes = 2 * kMiB;
constexpr uint64_t kMaxStepBytes = 16 * kMiB;
/// Steps up to this size alternate between two halves of the buffer.
constexpr uint64_t kMaxOverlappedBytes = 128 * kMiB;
/// A larger buffer is given up after its call.
constexpr uint64_t kMaxKeptBytes = 2 * kMaxOverlappedBytes;
constexpr uint64_t kTaskBytes = 256 * kKiB;
/// With a window of keys, this many ranges still fit in a message.
constexpr size_t kMaxRangesPerStep = wire::kMaxMessageBytes / 2 / sizeof(Extent);

/// Blocks that go in one request, and where they lie in the buffer.
struct Step {
  size_t first;
  size_t count;
  uint64_t at = 0;
};

bool CopyBlocks(std::span<const GpuCopy> copies, Gpu* to, Gpu* from, WorkerPool& workers) {
  if (to != nullptr || from != nullptr) {
    const Result<> copied = CopyWithGpu(copies, to, from);
    if (!copied) Warn("{}", copied.error().message);
    return copied.has_value();
  }
  std::vector<std::pair<const GpuCopy*, uint64_t>> tasks;
  for (const GpuCopy& copy : copies) {
    for (uint64_t at = 0; at < EndOf(copy.to); at += kTaskBytes) tasks.emplace_back(&copy, at);
  }
  workers.ParallelFor(tasks.size(), [&](size_t task) {
    const GpuCopy& copy = *tasks[task].first;
    const uint64_t at = tasks[task].second;
    ForEachPiece(copy.to, {at, at + kTaskBytes}, [&](const Piece& target) {
      ForEachPiece(
          copy.from, {target.offset, target.offset + target.size}, [&](const Piece& source) {
            std::memcpy(target.data + (source.offset - target.offset), source.data, source.size);
          });
    });
  });
  return true;
}

bool EnsureBuffer(Call& call, uint64_t bytes) {
  if (!call) return false;
  Link::Line& line = call.line();
  if (line.buffer.size() >= bytes) return true;
  line.region.reset();
  line.buffer = {};
  if (!call.Send(wire::NewBuffer{bytes})) return false;
  const std::optional<wire::Packet> reply = line.channel.Receive(call.deadline());
  if (wire::Refusal refusal; reply && reply->Parse(refusal)) {
    Warn("the pool's owner has no buffer of {} bytes for this call: {}", bytes,
         refusal.error.message);
    return false;
  }
  if (!reply || !reply->Is<wire::Done>()) return call.Fail();
  std::vector<Descriptor> descriptors = line.channel.TakeDescriptors();
  descriptors.resize(1);
  auto buffer = Mapping::Attach(std::move(descriptors.front()));
  if (!buffer || buffer->size() < bytes) return call.Fail();
  line.buffer = *std::move(buffer);
  line.region.emplace(std::span(line.buffer.data(), line.buffer.size()),
                      [size = line.buffer.size()] { return size; });
  return true;
}

/// Cuts blocks of these sizes into steps, and runs `begin` and then `end` on each, until one
/// returns false. The owner works on one step while this process copies another. `weight_of` may
/// count a block as more than its size.
template <typename WeightOf, typename Begin, typename End>
void RunSteps(Call& call, std::span<const uint64_t> sizes, WeightOf weight_of, Begin begin,
              End end) {
  const auto sum = [&](size_t first, size_t count) {
    const auto some = sizes.subspan(first, count);
    return std::reduce(some.begin(), some.end());
  };
  std::vector<Step> steps;
  uint64_t largest = 1;
  ForEachWindow(sizes.size(), std::clamp(sum(0, sizes.size()) / 4, kMinStepBytes, kMaxStepBytes),
                weight_of, [&](size_t first, size_t count) {
                  steps.push_back({first, count});
                  largest = std::max(largest, sum(first, count));
                });
  const size_t slots = steps.size() > 1 && largest <= kMaxOverlappedBytes ? 2 : 1;
  const uint64_t slot_bytes = largest <= kMaxOverlappedBytes ? std::bit_ceil(largest) : largest;
  if (!EnsureBuffer(call, slots * slot_bytes)) return;
  for (size_t i = 0; i < steps.size() + slots; ++i) {
    if (i < steps.size()) steps[i].at = i % slots * slot_bytes;
    // The buffer goes with the line, so an owner that is late never sees it reused.
    if ((i >= slots && !end(steps[i - slots])) || (i < steps.size() && !begin(steps[i])))
      return call.Abandon();
  }
  if (Link::Line& line = call.line(); line.buffer.size() > kMaxKeptBytes) {
    line.region.reset();
    line.buffer = {};
    call.Send(wire::NewBuffer{0});
  }
}

/// The ranges of a block that its pieces cover, with neighbours joined.
std::vector<Extent> RangesOf(Pieces pieces) {
  std::vector<Extent> ranges;
  for (const Piece& piece : pieces) {
    if (ranges.empty() || ranges.back().end() != piece.offset) ranges.push_back({piece.offset, 0});
    ranges.back().size += piece.size;
  }
  return ranges;
}

}  // namespace

void GetBuffered(Link& link, Keys keys, Buffers buffers, std::span<const size_t> which,
                 ReadMode mode, std::span<uint64_t> write_ids, std::span<Status> statuses,
                 Deadline deadline) {
  std::vector<size_t> blocks;
  std::vector<std::vector<Extent>> ranges;
  std::vector<uint64_t> sizes;
  for (const size_t block : which) {
    std::vector<Extent> own = RangesOf(buffers[block]);
    statuses[block] =
        EndOf(buffers[block]) > kMaxBlockBytes ? Status::kSizeMismatch : Status::kRejected;
    if (statuses[block] == Status::kSizeMismatch || own.size() > kMaxRangesPerStep) continue;
    blocks.push_back(block);
    ranges.push_back(std::move(own));
    sizes.push_back(BytesIn(buffers[block], {0, UINT64_MAX}));
  }
  if (blocks.empty()) return;

  Call call(link, deadline);
  size_t answered = 0;
  const auto weight_of = [&](size_t i) {
    return std::max(sizes[i], ranges[i].size() * (kMaxStepBytes / kMaxRangesPerStep));
  };
  const auto begin = [&](const Step& step) {
    wire::BufferedGet request{.mode = mode, .at = step.at, .budget_ns = call.budget_ns()};
    for (size_t i = step.first; i < step.first + step.count; ++i) {
      request.keys.push_back(keys[blocks[i]]);
      request.ranges.push_back(ranges[i]);
      request.write_ids.push_back(write_ids.empty() ? 0 : write_ids[blocks[i]]);
    }
    return call.Send(request);
  };
  const auto end = [&](const Step& step) {
    wire::Outcomes reply;
    if (!call.Receive(reply)) return false;
    if (reply.statuses.size() != step.count || reply.write_ids.size() != step.count)
      return call.Fail();
    std::byte* data = call.line().buffer.data() + step.at;
    BufferList landed;
    for (const std::vector<Extent>& own : std::span(ranges).subspan(step.first, step.count)) {
      landed.StartBlock();
      for (const Extent& range : own)
        landed.AppendAt(range.offset, std::exchange(data, data + range.size), range.size);
    }
    std::vector<GpuCopy> copies;
    for (size_t i = 0; i < step.count; ++i) {
      if (reply.statuses[i] == Status::kOk)
        copies.push_back({buffers[blocks[step.first + i]], landed[i]});
    }
    if (!CopyBlocks(copies, buffers.gpu, nullptr, link.workers()))
      std::ranges::replace(reply.statuses, Status::kOk, Status::kRejected);
    for (size_t i = 0; i < step.count; ++i, ++answered) {
      statuses[blocks[answered]] = reply.statuses[i];
      if (!write_ids.empty()) write_ids[blocks[answered]] = reply.write_ids[i];
    }
    return true;
  };
  RunSteps(call, sizes, weight_of, begin, end);
  for (const size_t block : std::span(blocks).subspan(answered)) {
    statuses[block] = call ? Status::kRejected : call.Unanswered(Status::kMiss);
  }
}

void PutBuffered(Link& link, Keys keys, Buffers buffers, size_t first, size_t count,
                 const Lineage& lineage, std::span<Status> statuses, Deadline deadline) {
  std::vector<uint64_t> sizes(count);
  for (size_t i = 0; i < count; ++i) sizes[i] = EndOf(buffers[first + i]);
  Call call(link, deadline);
  size_t answered = 0;
  Status failure = Status::kRejected;
  const auto begin = [&](const Step& step) {
    const auto own = std::span(sizes).subspan(step.first, step.count);
    std::byte* data = call.line().buffer.data() + step.at;
    std::vector<Piece> places(step.count);
    std::vector<GpuCopy> copies(step.count);
    for (size_t i = 0; i < step.count; ++i) {
      places[i] = {std::exchange(data, data + own[i]), own[i], 0};
      copies[i] = {{&places[i], 1}, buffers[first + step.first + i]};
    }
    if (!CopyBlocks(copies, nullptr, buffers.gpu, link.workers())) {
      failure = Status::kIoError;
      return false;
    }
    return call.Send(wire::BufferedPut{ListOf(keys, first + step.first, step.count),
                                       {own.begin(), own.end()},
                                       LineageAt(keys, lineage, first + step.first),
                                       step.at,
                                       call.budget_ns()});
  };
  const auto end = [&](const Step& step) {
    wire::Outcomes reply;
    if (!call.Receive(reply)) return false;
    if (reply.statuses.size() != step.count) return call.Fail();
    for (const Status status : reply.statuses) statuses[first + answered++] = status;
    return true;
  };
  RunSteps(call, sizes, [&](size_t i) { return sizes[i]; }, begin, end);
  std::ranges::fill(statuses.subspan(first + answered, count - answered), call.Unanswered(failure));
}

}  // namespace kvtier

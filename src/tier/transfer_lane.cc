#include "tier/transfer_lane.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/stage_timer.h"
#include "block/record.h"

namespace kvtier {
namespace {

/// A chunk may lie in as many runs as it has pages.
constexpr uint32_t kMaxRunsPerPart = kChunkBytes / kPageBytes;

bool TakesCommands(const std::unique_ptr<Volume>& volume) {
  return volume->device->takes_commands();
}

void Append(std::vector<iovec>& vectors, std::byte* data, uint64_t size) {
  if (!vectors.empty() &&
      static_cast<std::byte*>(vectors.back().iov_base) + vectors.back().iov_len == data) {
    vectors.back().iov_len += size;
  } else {
    vectors.push_back({data, size});
  }
}

/// Leaves in a request what a short transfer did not move.
void Advance(IoRequest& request, uint64_t bytes) {
  request.offset += bytes;
  while (bytes > 0) {
    iovec& first = request.vectors.front();
    const uint64_t taken = std::min<uint64_t>(bytes, first.iov_len);
    first = {static_cast<std::byte*>(first.iov_base) + taken, first.iov_len - taken};
    if (first.iov_len == 0) request.vectors = request.vectors.subspan(1);
    bytes -= taken;
  }
  // Direct I/O cannot go on from the middle of a page.
  request.cached |= request.offset % kPageBytes != 0;
}

}  // namespace

TransferLane::TransferLane(const Volumes& volumes, uint32_t max_depth, bool try_io_uring,
                           std::chrono::nanoseconds stall)
    : volumes_(volumes),
      stall_(stall),
      uring_(try_io_uring ? MakeUringQueue(max_depth + kMaxRunsPerPart,
                                           std::ranges::any_of(volumes, TakesCommands))
                          : nullptr),
      staging_(max_depth * kMaxGroupBytes),
      flights_(max_depth) {
  staging_.AdviseHugePages();
}

uint64_t TransferLane::Run(TransferPlan& plan, uint32_t depth) {
  plan_ = &plan;
  // The kernel would hand a buffered write to a thread of its own anyway, and start no writeback.
  queue_ = uring_ && !plan.cached_write ? uring_.get() : threads_.get();
  idle_.clear();
  idle_staging_.clear();
  for (uint32_t index = depth; index-- > 0;) {
    idle_.push_back(index);
    idle_staging_.push_back(staging_.data() + index * plan.largest_group_bytes);
  }
  if (plan.job.handle_on_gpu) OfferStagingToGpus(depth * plan.largest_group_bytes);
  held_.clear();
  landed_.clear();
  retries_.clear();
  tallies_.assign(volumes_.size(), {});
  transfers_ = 0;
  try {
    while (true) {
      while (in_flight_ + landed_.size() < depth && StartNext()) {
        // A read from the page cache is done already, and its bytes are in the CPU's cache now.
        Io* io = plan.cached_read ? queue_->Wait({}) : nullptr;
        if (io != nullptr) Complete(Retire(*io));
      }
      if (!landed_.empty()) {
        // A GPU's copy is slow to start, so it takes every read that has finished by now. It stops
        // at half the depth, which leaves the drive the other half to work on meanwhile.
        Io* io = in_flight_ > 0 && landed_.size() < depth / 2 ? queue_->Wait({}) : nullptr;
        io != nullptr ? Complete(Retire(*io)) : HandleOnGpu();
        continue;
      }
      if (in_flight_ == 0) break;
      Complete(Await());
    }
  } catch (...) {
    plan.abandoned = true;
    while (in_flight_ > 0) Await();
    throw;
  }
  for (size_t i = 0; i < tallies_.size(); ++i) {
    const Tally& tally = tallies_[i];
    if (tally.parts > 0) volumes_[i]->breaker.Record(tally.parts, tally.failures, tally.error);
  }
  return transfers_;
}

void TransferLane::OfferStagingToGpus(uint64_t used_bytes) {
  offered_bytes_ = std::max(offered_bytes_.load(), RoundUp(used_bytes, HostRegion::kStepBytes));
  if (offered_) return;
  offered_.emplace(std::span(staging_.data(), staging_.size()),
                   [this] { return offered_bytes_.load(); });
}

void TransferLane::Handle(const HeldPart& part) {
  const StageTimer stage(Stage::kChecksum);
  if (plan_->job.handle_on_gpu) {
    held_.push_back(part);
  } else {
    plan_->job.handle(part.index, part.memory());
  }
}

void TransferLane::HandleOnGpu() {
  const StageTimer stage(Stage::kChecksum);
  if (!held_.empty()) plan_->job.handle_on_gpu(held_);
  held_.clear();
  for (const uint32_t index : landed_) Free(index);
  landed_.clear();
}

void TransferLane::Free(uint32_t index) {
  idle_.push_back(index);
  if (flights_[index].staging != nullptr) idle_staging_.push_back(flights_[index].staging);
}

bool TransferLane::StartNext() {
  if (plan_->abandoned) return false;
  if (!retries_.empty()) {
    const Group group = retries_.back();
    retries_.pop_back();
    Start(group);
    return true;
  }
  const size_t next = plan_->next_group++;
  if (next >= plan_->groups.size()) return false;
  const Group group = plan_->groups[next];
  // Earlier groups have all been taken, and preparing one never waits for a drive.
  while (group.first >= plan_->job.barrier && plan_->parts_begun < plan_->job.barrier) {
    if (plan_->abandoned) return false;
    std::this_thread::yield();
  }
  Start(group);
  plan_->parts_begun += group.end - group.first;
  return true;
}

void TransferLane::Start(Group group) {
  TransferJob& job = plan_->job;
  const bool late = Now() >= job.deadline;
  if (late || volumes_[job.parts[group.first].volume]->breaker.stalled()) {
    for (size_t i = group.first; i < group.end; ++i) job.parts[i].status = Status::kTimeout;
    return;
  }
  const uint32_t index = idle_.back();
  idle_.pop_back();
  Flight& flight = flights_[index];
  flight.group = group;
  flight.status = Status::kOk;
  Prepare(index);
  flight.pending = flight.ios.size();
  for (Io& io : flight.ios) Submit(io);
}

/// Calls `visit` with a HeldPart for each part of a flight.
template <typename Visit>
void TransferLane::ForEachPart(uint32_t index, Visit visit) {
  std::byte* staged = flights_[index].staging;
  for (size_t i = flights_[index].group.first; i < flights_[index].group.end; ++i) {
    const Part& part = plan_->job.parts[i];
    visit(HeldPart{i, part.in_place, {staged, part.range.size(), part.range.begin}});
    if (part.in_place.empty()) staged += PaddedBytes(part);
  }
}

void TransferLane::Prepare(uint32_t index) {
  const TransferJob& job = plan_->job;
  Flight& flight = flights_[index];
  flight.staging = nullptr;
  if (std::any_of(&job.parts[flight.group.first], job.parts.data() + flight.group.end,
                  [](const Part& part) { return part.in_place.empty(); })) {
    flight.staging = idle_staging_.back();
    idle_staging_.pop_back();
  }
  flight.vectors.clear();
  ForEachPart(index, [&](const HeldPart& held) {
    const Part& part = job.parts[held.index];
    const uint64_t padding = PaddedBytes(part) - part.range.size();  // Only staged parts have any.
    ForEachPiece(held.memory(), part.range, [&](const Piece& piece) {
      Append(flight.vectors, piece.data, piece.size + padding);
      if (job.kind == IoKind::kWrite) std::memset(piece.data + piece.size, 0, padding);
    });
    if (job.kind == IoKind::kWrite) Handle(held);
  });
  if (job.kind == IoKind::kWrite) HandleOnGpu();

  const Part& first = job.parts[flight.group.first];
  Volume& volume = *volumes_[first.volume];
  flight.ios.clear();
  flight.vectors.reserve(kMaxRunsPerPart);
  ForEachRun(first, [&](Extent run) {
    std::span vectors(flight.vectors);
    if (run.size < PaddedBytes(first)) {
      // The group is this one staged part, whose last vector is cut at the end of each run.
      const iovec rest = flight.vectors.back();
      flight.vectors.back().iov_len = run.size;
      if (rest.iov_len > run.size) {
        flight.vectors.push_back(
            {static_cast<std::byte*>(rest.iov_base) + run.size, rest.iov_len - run.size});
      }
      vectors = vectors.last(1);
    }
    flight.ios.push_back({.device = volume.device.get(),
                          .threads = &volume.io_threads,
                          .request = {job.kind, first.cached, run.offset, vectors},
                          .tag = index});
  });
}

void TransferLane::Submit(Io& io) {
  queue_->Start(&io);
  ++in_flight_;
  ++tallies_[plan_->job.parts[flights_[io.tag].group.first].volume].in_flight;
  ++transfers_;
}

Io& TransferLane::Await() {
  Io* io = nullptr;
  while ((io = queue_->Wait(Now() + stall_)) == nullptr) {
    for (size_t i = 0; i < tallies_.size(); ++i) {
      if (tallies_[i].in_flight > 0 && !std::exchange(tallies_[i].stalled, true)) {
        volumes_[i]->breaker.BeginStall();
      }
    }
  }
  return Retire(*io);
}

Io& TransferLane::Retire(Io& io) {
  const size_t volume = plan_->job.parts[flights_[io.tag].group.first].volume;
  if (std::exchange(tallies_[volume].stalled, false)) volumes_[volume]->breaker.EndStall();
  --tallies_[volume].in_flight;
  --in_flight_;
  return io;
}

void TransferLane::Complete(Io& io) {
  Flight& flight = flights_[io.tag];
  const bool interrupted = io.result == -EINTR || io.result == -EAGAIN;
  if (io.result > 0) Advance(io.request, static_cast<uint64_t>(io.result));
  if (interrupted || (io.result > 0 && !io.request.vectors.empty())) {
    if (Now() < plan_->job.deadline) return Submit(io);
    flight.status = Status::kTimeout;
  } else if (io.result == 0 && io.request.kind == IoKind::kRead) {
    flight.status = Status::kCorrupt;
  } else if (io.result <= 0) {
    flight.status = Status::kIoError;
    flight.error = io.result == 0 ? EIO : static_cast<int>(-io.result);
  }
  if (--flight.pending == 0) Finish(io.tag);
}

void TransferLane::Finish(uint32_t index) {
  TransferJob& job = plan_->job;
  const Flight& flight = flights_[index];
  const Group group = flight.group;
  if (job.handle_on_gpu && job.kind == IoKind::kRead && flight.status == Status::kOk) {
    landed_.push_back(index);
  } else {
    Free(index);
  }
  if (flight.status != Status::kOk && group.end - group.first > 1) {
    // Each part is tried alone, so that a bad sector costs only the block that lies on it.
    for (size_t i = group.first; i < group.end; ++i) retries_.push_back({i, i + 1});
    return;
  }
  Part& first = job.parts[group.first];
  if (flight.status == Status::kIoError && !first.in_place.empty()) {
    // The kernel cannot pin every kind of memory, and that is no fault of the drive's.
    first.in_place = {};
    retries_.push_back(group);
    return;
  }
  Tally& tally = tallies_[first.volume];
  tally.parts += group.end - group.first;
  // A full drive can still be read, so it stays in use.
  if (flight.status == Status::kIoError && flight.error != ENOSPC && flight.error != EDQUOT) {
    ++tally.failures;
    tally.error = flight.error;
  }
  ForEachPart(index, [&](const HeldPart& held) {
    job.parts[held.index].status = flight.status;
    if (job.kind == IoKind::kRead && flight.status == Status::kOk) Handle(held);
  });
  if (job.kind == IoKind::kRead) FinishStreaming();
}

}  // namespace kvtier

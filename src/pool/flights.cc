#include "pool/flights.h"

#include <utility>

#include "base/thread.h"
#include "tier/gpu_batch.h"

namespace kvtier {
namespace {

/// Fills `bytes` with the block that `op` has read.
bool CopyOut(const ReadOp& op, std::vector<std::byte>& bytes) {
  if (op.gpu != nullptr) {
    bytes.resize(op.block.size);
    const Piece to{bytes.data(), bytes.size(), 0};
    GpuBatch batch(1);
    batch.Add({.to = {&to, 1}, .from = op.into});
    return batch.Run(nullptr, op.gpu);
  }
  bytes.reserve(op.block.size);
  for (const Piece& piece : op.into) bytes.insert(bytes.end(), piece.data, piece.data + piece.size);
  return true;
}

}  // namespace

std::vector<std::shared_ptr<Flights::Flight>> Flights::Join(std::span<const Digest> digests) {
  std::vector<std::shared_ptr<Flight>> followed(digests.size());
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < digests.size(); ++i) {
    const auto [flight, leads] = flights_.try_emplace(digests[i]);
    if (leads) continue;
    if (!flight->second) flight->second = std::make_shared<Flight>();
    followed[i] = flight->second;
  }
  return followed;
}

void Flights::Land(std::span<const Digest> digests, std::span<ReadOp* const> shared) {
  std::unique_lock lock(mutex_);
  for (size_t i = 0; i < digests.size(); ++i) {
    const std::shared_ptr<Flight> flight = std::move(flights_.extract(digests[i]).mapped());
    if (!flight) continue;
    if (ReadOp* op = shared[i]; op != nullptr) {
      lock.unlock();
      Survive("sharing a read", [&] {
        if (CopyOut(*op, flight->bytes)) flight->header = std::move(op->header);
      });
      lock.lock();
    }
    flight->landed = true;
    landed_.notify_all();
  }
}

bool Flights::Await(const Flight& flight, Deadline deadline) {
  std::unique_lock lock(mutex_);
  return landed_.wait_until(lock, deadline, [&] { return flight.landed; });
}

bool Flights::Serve(const Flight& flight, const BlockInfo& block, Pieces into, Gpu* gpu) {
  if (!HeaderMatches(flight.header, block)) return false;
  const Piece from{const_cast<std::byte*>(flight.bytes.data()), flight.bytes.size(), 0};
  GpuBatch batch(1);
  batch.Add({.to = into, .from = {&from, 1}});
  if (gpu != nullptr && !batch.Run(gpu, nullptr)) return false;
  for (uint64_t chunk = 0; chunk < ChunkCount(block.size); ++chunk) {
    const Range range = ChunkRange(chunk, block.size);
    const uint64_t crc = gpu != nullptr ? batch.crcs(0)[chunk]
                                        : CopyRange(into, {&from, 1}, range, CopyMode::kCached);
    if (crc != ChunkCrc(flight.header, chunk)) return false;
  }
  return true;
}

}  // namespace kvtier

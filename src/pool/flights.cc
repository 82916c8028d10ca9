#include "pool/flights.h"

#include <utility>

#include "base/thread.h"

namespace kvtier {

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
        flight->bytes.reserve(op->block.size);
        for (const Piece& piece : op->into) {
          flight->bytes.insert(flight->bytes.end(), piece.data, piece.data + piece.size);
        }
        flight->header = std::move(op->header);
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

bool Flights::Serve(const Flight& flight, const BlockInfo& block, Pieces into) {
  if (!HeaderMatches(flight.header, block)) return false;
  const Piece from{const_cast<std::byte*>(flight.bytes.data()), flight.bytes.size(), 0};
  for (uint64_t chunk = 0; chunk < ChunkCount(block.size); ++chunk) {
    const uint64_t crc =
        CopyRange(into, {&from, 1}, ChunkRange(chunk, block.size), CopyMode::kCached);
    if (crc != ChunkCrc(flight.header, chunk)) return false;
  }
  return true;
}

}  // namespace kvtier

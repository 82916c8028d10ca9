#pragma once

#include <cstdint>
#include <span>

#include "net/credentials.h"
#include "net/directions.h"
#include "pool/remote.h"

namespace kvtier::net {

/// Counts of blocks.
struct DrainReport {
  uint64_t copied = 0;
  uint64_t elsewhere = 0;  ///< Another node had them already.
  uint64_t left = 0;
};

/// The cluster as a pool's owner has it, with the steps of a get and a put for an attached process
/// that moves the bytes itself.
class Network : public Remote {
 public:
  [[nodiscard]] virtual const Credentials& credentials() const = 0;
  [[nodiscard]] virtual const ClusterConfig& config() const = 0;

  virtual Directions DirectReads(std::span<const Digest> digests, Deadline deadline) = 0;
  virtual void NoteReads(uint64_t blocks, uint64_t bytes) = 0;
  virtual Directions DirectPut(std::span<WriteOp* const> ops, Deadline deadline) = 0;
  /// The ops that got to their peers are kStored.
  virtual void NotePut(const Directions& directions, std::span<WriteOp* const> ops) = 0;
  /// Leaves peers out until they answer.
  virtual void NoteSilent(const Directions& directions, std::span<const uint16_t> peers) = 0;

  /// Takes no more blocks from peers, and copies to them those that only this node has.
  virtual Result<DrainReport> Drain(Deadline deadline, const std::atomic<bool>& stop) = 0;
  virtual void CancelDrain() = 0;
};

}  // namespace kvtier::net

#include "pool/cargo.h"

#include <algorithm>

namespace kvtier {

Cargo::Cargo(std::span<const Departure> blocks, Staging& staging) : staging_(staging) {
  parcels_.reserve(blocks.size());
  for (const Departure& block : blocks) parcels_.push_back({block});
}

void Cargo::LoadFrom(const Level& level, Deadline deadline) {
  std::vector<Parcel*> open;
  for (Parcel& parcel : parcels_) {
    if (!parcel.op.sealed) open.push_back(&parcel);
  }
  if (open.empty()) return;
  level.shared != nullptr ? Load(*level.shared, open, deadline)
                          : Load(*level.local, open, deadline);
}

void Cargo::PinIn(Tier& memory) {
  std::vector<Digest> digests;
  digests.reserve(parcels_.size());
  for (const Parcel& parcel : parcels_) digests.push_back(parcel.block.digest);
  memory.PinQuietly(digests, pins_.emplace(memory, PointersTo(parcels_, &Parcel::pin)).all());
  for (Parcel& parcel : parcels_) {
    if (!parcel.pin) continue;
    memory.Map(parcel.pin, parcel.pieces);
    Seal(parcel, parcel.pin, memory.HeaderOf(parcel.pin));
    parcel.op.gpu = memory.gpu();
  }
}

void Cargo::Aim(Parcel& parcel, ReadOp& read) {
  const uint64_t size = read.lease.size;
  parcel.memory = std::make_unique<Staging::Buffer>(staging_, size, std::nullopt);
  parcel.pieces = {{parcel.memory->bytes().data(), size, 0}};
  read.block = {.size = size, .write_id = read.lease.write_id};
  read.into = parcel.pieces;
}

void Cargo::Seal(Parcel& parcel, const Lease& source, std::span<const std::byte> header) {
  parcel.op = {.block = {.size = source.size, .write_id = source.write_id},
               .digest = parcel.block.digest,
               .parent = ParentOf(header),
               .stamp = parcel.block.stamp,
               .header_bytes = static_cast<uint32_t>(header.size()),
               .sealed = true,
               .from = parcel.pieces,
               .header = {header.begin(), header.end()}};
}

void Cargo::Load(Tier& tier, std::span<Parcel* const> parcels, Deadline deadline) {
  std::vector<Digest> digests;
  for (const Parcel* parcel : parcels) digests.push_back(parcel->block.digest);
  std::vector<ReadOp> reads(parcels.size());
  const Leases leases(tier, PointersTo(reads, &ReadOp::lease));
  tier.PinQuietly(digests, leases.all());
  std::vector<ReadOp*> pinned;
  for (size_t i = 0; i < reads.size(); ++i) {
    if (!reads[i].lease) continue;
    Aim(*parcels[i], reads[i]);
    pinned.push_back(&reads[i]);
  }
  if (pinned.empty()) return;
  tier.Read(pinned, deadline);
  for (const ReadOp* read : pinned) {
    if (read->status != Status::kOk) continue;
    Seal(*parcels[static_cast<size_t>(read - reads.data())], read->lease,
         tier.persistent() ? std::span(read->header) : tier.HeaderOf(read->lease));
  }
}

void Cargo::Load(ObjectTier& tier, std::span<Parcel* const> parcels, Deadline deadline) {
  std::vector<FetchOp> reads(parcels.size());
  for (size_t i = 0; i < reads.size(); ++i) {
    reads[i].id = {parcels[i]->block.digest, parcels[i]->block.stamp};
    reads[i].eager_bytes = parcels[i]->block.size;
  }
  tier.Fetch(PointersTo(reads), deadline, [&](FetchOp& read) {
    Aim(*parcels[static_cast<size_t>(&read - reads.data())], read);
    return true;
  });
  for (size_t i = 0; i < reads.size(); ++i) {
    if (reads[i].status == Status::kOk) Seal(*parcels[i], reads[i].lease, reads[i].header);
  }
}

std::vector<WriteOp*> Cargo::Ops() {
  std::vector<WriteOp*> ops;
  for (Parcel& parcel : parcels_) {
    if (parcel.op.sealed) ops.push_back(&parcel.op);
  }
  return ops;
}

}  // namespace kvtier

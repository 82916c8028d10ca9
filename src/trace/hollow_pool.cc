#include "trace/hollow_pool.h"

#include <algorithm>
#include <utility>

#include "host/directory_set.h"
#include "host/open_local.h"
#include "tier/late_tier.h"

namespace kvtier::trace {
namespace {

class HollowDevice final : public Device {
 public:
  [[nodiscard]] std::byte* memory() const override { return &start_; }
  Result<> Back(Extent /*extent*/) override { return {}; }
  [[nodiscard]] std::string Describe() const override { return "no payloads"; }

 private:
  mutable std::byte start_{};
};

/// Forwards to a tier in memory, except for the steps that would touch a payload. Headers are kept,
/// since they carry a block's parent from tier to tier.
class HollowTier final : public LateTier {
 public:
  HollowTier(std::unique_ptr<Tier> books, bool persistent) : LateTier({}), persistent_(persistent) {
    Fill(std::move(books));
    Show();
  }

  [[nodiscard]] bool persistent() const override { return persistent_; }

  void Pin(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    LateTier::Pin(digests, leases);
    if (!persistent_) return;
    for (Lease* lease : leases) {
      if (*lease) lease->parent = ParentOf(HeaderOf(*lease));
    }
  }

  void Read(std::span<ReadOp* const> ops, Deadline /*deadline*/) override {
    std::vector<Lease*> hits;
    hits.reserve(ops.size());
    uint64_t bytes = 0;
    for (ReadOp* op : ops) {
      op->status = Status::kOk;
      if (persistent_ || op->block.scope == nullptr) CopyHeader(op->lease, op->header);
      if (op->block.scope == nullptr) continue;
      hits.push_back(&op->lease);
      bytes += op->ranged ? BytesIn(op->into, {0, op->block.size}) : op->block.size;
    }
    CountHits(hits, bytes, 0);
  }

  void Write(std::span<WriteOp* const> ops, Deadline /*deadline*/) override {
    for (WriteOp* op : ops) {
      if (op->state != WriteState::kReserved) continue;
      const std::span<const std::byte> room = HeaderOf(op->lease);
      const std::span header(const_cast<std::byte*>(room.data()), room.size());
      if (op->sealed) {
        std::ranges::copy(op->header, header.begin());
      } else {
        StartHeader(header, op->block, op->parent);
        if (persistent_) CopyHeader(op->lease, op->header);
      }
      op->state = WriteState::kWritten;
    }
  }

  void Map(const Lease& lease, std::vector<Piece>& pieces) const override {
    pieces.push_back({nullptr, lease.size, 0});
  }

 private:
  void CopyHeader(const Lease& lease, RecordHeader& copy) const {
    const std::span<const std::byte> header = HeaderOf(lease);
    copy.assign(header.begin(), header.end());
  }

  const bool persistent_;
};

}  // namespace

std::unique_ptr<Pool> OpenHollowPool(const Config& config, const Clock& clock) {
  const LocalOpener opener(config, {.clock = clock});
  auto log = std::make_unique<DirectorySet>();
  std::vector<TierSlot> slots;
  for (const TierConfig& tier : config.tiers) {
    TierConfig books = tier;
    books.type = TierType::kMemory;
    Volumes volumes;
    volumes.push_back(std::make_unique<Volume>(tier.name, std::make_unique<HollowDevice>(), nullptr,
                                               config.circuit_breaker, clock));
    slots.push_back(
        {.tier = std::make_shared<HollowTier>(
             opener.MakeTier(books, std::move(volumes), false, *log), IsPersistent(tier.type)),
         .notice = {.name = tier.name,
                    .type = tier.type,
                    .capacity_bytes = tier.capacity_bytes.value_or(0)},
         .placement = tier.placement});
  }
  return std::make_unique<Pool>(config, std::move(slots), std::move(log));
}

}  // namespace kvtier::trace

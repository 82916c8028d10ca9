#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "tier/tier.h"

namespace kvtier {

/// Keeps the place in the stack of a disk tier that could not be opened. It goes one way through
/// three states: empty; filled, when removals reach the real tier and nothing else does; and shown.
class LateTier : public Tier {
 public:
  /// `notice` is its statistics until it is shown.
  explicit LateTier(TierStats notice) : notice_(std::move(notice)) {}

  void Fill(std::unique_ptr<Tier> tier);
  void Show() { shown_ = filled_.load(); }
  /// Says why it is skipped or, once it is shown, what it lacks.
  void Explain(std::string reason);

  [[nodiscard]] bool persistent() const override { return true; }
  [[nodiscard]] Gpu* gpu() const override { return nullptr; }
  [[nodiscard]] bool skipped() const override { return shown_ == nullptr; }
  [[nodiscard]] bool usable() const override { return !skipped() && shown().usable(); }

  void SetDisabled(bool disabled) override;
  [[nodiscard]] bool disabled() const override { return disabled_; }

  void Anticipate(std::span<const Digest> digests) override {
    if (!skipped()) shown().Anticipate(digests);
  }
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) override {
    if (!skipped()) shown().Find(digests, found, probe);
  }
  void Measure(std::span<const Digest> digests, std::span<uint64_t> sizes) override {
    if (!skipped()) shown().Measure(digests, sizes);
  }
  void Pin(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    if (!skipped()) shown().Pin(digests, leases);
  }
  void PinQuietly(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    if (!skipped()) shown().PinQuietly(digests, leases);
  }
  void FindOrphans(const Finder& find) override {
    if (!skipped()) shown().FindOrphans(find);
  }
  void Reserve(std::span<WriteOp* const> ops) override;
  void SpillTo(Outlet* outlet) override;
  void ReportTo(Journal* journal) override;
  Slot Scan(Slot next, std::vector<Departure>& blocks) override {
    return skipped() ? kNoSlot : shown().Scan(next, blocks);
  }
  std::vector<Departure> TakeDepartures(uint64_t max_bytes) override {
    return skipped() ? std::vector<Departure>() : shown().TakeDepartures(max_bytes);
  }
  [[nodiscard]] size_t stalled_devices() const override {
    return skipped() ? 0 : shown().stalled_devices();
  }
  [[nodiscard]] std::vector<TenantTierStats> TenantStats() override {
    return skipped() ? std::vector<TenantTierStats>() : shown().TenantStats();
  }
  [[nodiscard]] std::vector<ScopeUse> Census() override {
    return skipped() ? std::vector<ScopeUse>() : shown().Census();
  }
  [[nodiscard]] TierStats Stats() override;

  // These need the leases or departures that only a tier which is shown gives out.
  void Read(std::span<ReadOp* const> ops, Deadline deadline) override {
    if (!skipped()) shown().Read(ops, deadline);
  }
  void Write(std::span<WriteOp* const> ops, Deadline deadline) override {
    if (!skipped()) shown().Write(ops, deadline);
  }
  void Commit(std::span<WriteOp* const> ops) override {
    if (!skipped()) shown().Commit(ops);
  }
  void EndDepartures(std::span<const Departure> blocks) override { shown().EndDepartures(blocks); }
  void CancelStaleCopies(std::span<WriteOp* const> copies) override {
    if (!skipped()) shown().CancelStaleCopies(copies);
  }
  void Map(const Lease& lease, std::vector<Piece>& pieces) const override {
    shown().Map(lease, pieces);
  }
  [[nodiscard]] std::span<const std::byte> HeaderOf(const Lease& lease) const override {
    return shown().HeaderOf(lease);
  }
  void Lend(Lease& lease) override { shown().Lend(lease); }
  void CountHits(std::span<Lease* const> leases, uint64_t bytes, uint64_t device_reads) override {
    if (!skipped()) shown().CountHits(leases, bytes, device_reads);
  }
  void CountPortTime(IoKind kind, uint64_t nanoseconds) override {
    if (!skipped()) shown().CountPortTime(kind, nanoseconds);
  }

  // These reach the real tier from the moment that there is one.
  bool AwaitRecovery(Deadline deadline) override {
    return empty() || filled().AwaitRecovery(deadline);
  }
  void Unlist(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    if (!empty()) filled().Unlist(digests, leases);
  }
  Result<> Destroy(std::span<Lease* const> leases, Deadline deadline) override {
    return empty() ? Result<>() : filled().Destroy(leases, deadline);
  }
  void Release(std::span<Lease* const> leases) override {
    if (!empty()) filled().Release(leases);
  }
  void Bury(std::span<const Digest> digests) override {
    if (!empty()) filled().Bury(digests);
  }
  void DropScope(ScopeStamp stamp) override {
    if (!empty()) filled().DropScope(stamp);
  }
  Result<> Sync(SyncScope scope, Deadline deadline) override {
    return empty() ? Result<>() : filled().Sync(scope, deadline);
  }
  [[nodiscard]] uint64_t lost_syncs() const override { return empty() ? 0 : filled().lost_syncs(); }
  TierLayout Share(std::vector<int>& descriptors) const override {
    return empty() ? TierLayout{.type = notice_.type} : filled().Share(descriptors);
  }

  [[nodiscard]] bool empty() const { return filled_ == nullptr; }

 private:
  [[nodiscard]] Tier& filled() const { return *filled_; }
  [[nodiscard]] Tier& shown() const { return *shown_; }

  std::mutex mutex_;
  TierStats notice_;  // Only its reason changes.
  Outlet* outlet_ = nullptr;
  Journal* journal_ = nullptr;
  std::unique_ptr<Tier> tier_;
  std::atomic<Tier*> filled_ = nullptr;
  std::atomic<Tier*> shown_ = nullptr;
  std::atomic<bool> disabled_ = false;
};

}  // namespace kvtier

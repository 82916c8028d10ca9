#include "cli/bench/rig.h"

#include <cmath>
#include <tuple>

#include "base/error.h"

namespace kvtier::bench {
namespace {

/// `tier`, with the least capacity that still holds `bytes` after it has evicted.
TierConfig Holding(TierConfig tier, uint64_t bytes) {
  tier.capacity_bytes = std::ceil(static_cast<double>(bytes) / tier.low_watermark);
  return tier;
}

}  // namespace

Rig::Rig(const Plan& plan, Driver& driver, CallerMemory memory, TempFolders folders)
    : plan_(plan), driver_(driver), memory_(std::move(memory)), folders_(std::move(folders)) {}

Result<DiskCeilings*> Rig::Ceilings() {
  if (!ceilings_) {
    auto made = DiskCeilings::Make(folders_.paths(), memory_, plan_.options.fio);
    KVTIER_TRY(made);
    ceilings_ = std::move(*made);
  }
  return ceilings_.get();
}

Result<FilePeer*> Rig::Peer(const Shape& shape) {
  if (!peer_ || peer_->block_bytes() != shape.block_bytes) {
    peer_.reset();
    auto made = FilePeer::Make(folders_.paths(), memory_, shape, plan_.settings.durability);
    KVTIER_TRY(made);
    peer_ = std::move(*made);
  }
  return peer_.get();
}

void Rig::DropCeilingsAndPeer() {
  ceilings_.reset();
  peer_.reset();
}

Result<std::unique_ptr<Subject>> Subject::Open(Rig& rig, const Cell& cell, const Setup& setup) {
  // Whatever the cell before left for the drives to do would otherwise slow this one.
  if (cell.kind->has_disk()) KVTIER_TRY(rig.folders().Sync());
  Result<TempFolders> folders = TempFolders::Make(rig.folders().paths(), "store");
  KVTIER_TRY(folders);
  auto subject = std::make_unique<Subject>(rig, cell, std::move(*folders), setup);
  KVTIER_TRY(subject->Reopen());
  return subject;
}

Result<std::unique_ptr<Subject>> Subject::OpenFilled(Rig& rig, const Cell& cell,
                                                     const Setup& setup) {
  auto subject = Open(rig, cell, setup);
  KVTIER_TRY(subject);
  KVTIER_TRY((*subject)->Run(Op::kPut));
  return subject;
}

Subject::Subject(Rig& rig, const Cell& cell, TempFolders folders, const Setup& setup)
    : rig_(rig),
      driver_(setup.driver != nullptr ? *setup.driver : rig.driver()),
      shape_(cell.shape),
      attached_(setup.attached),
      folders_(std::move(folders)),
      config_(rig.plan().settings) {
  const Plan& plan = rig.plan();
  if (!cell.kind->has_disk()) {
    config_.tiers = {Holding(plan.memory_tier, shape_.padded_bytes())};
    config_.durability = Durability::kRelaxed;
    if (attached_) config_.host.socket = folder() / "socket";
    return;
  }
  if (cell.kind->has_memory()) {
    config_.tiers.push_back(plan.memory_tier);
    config_.tiers.back().capacity_bytes = DivideUp(shape_.bytes(), kStackShare);
  }
  TierConfig& disk = config_.tiers.emplace_back(Holding(plan.disk_tier, shape_.padded_bytes()));
  disk.paths = folders_.paths();
  disk.min_free_bytes = 0;  // The plan has checked the space.
  disk.page_cache = setup.page_cache.value_or(disk.page_cache);
}

// Every put has been flushed and checked by now, so a failure here could add nothing.
Subject::~Subject() { std::ignore = driver_.Close(); }

Result<Sample> Subject::Run(Op op, uint64_t generation) {
  if (op == Op::kPut) latest_ = generation;
  const Workload workload(rig_.memory(), shape_, generation);
  return Pass(driver_, workload, op).Run();
}

Result<uint64_t> Subject::FillUntilEvicting() {
  for (uint64_t generation = 0;; ++generation) {
    KVTIER_TRY(Run(Op::kPut, generation));
    const Result<std::vector<TierStats>> tiers = driver_.Tiers();
    KVTIER_TRY(tiers);
    if (tiers->back().blocks < (generation + 1) * shape_.blocks) return generation;
  }
}

Result<> Subject::DropCache() {
  KVTIER_TRY(folders_.Sync());  // Dirty pages cannot be dropped.
  return folders_.DropCache();
}

Result<> Subject::Close(bool cold) {
  KVTIER_TRY(driver_.Close());
  return cold ? DropCache() : Result<>();
}

Result<> Subject::Reopen() {
  if (attached_ && !owner_) {
    auto owner = Child::Start([&](const Stream& parent) -> Result<> {
      const Result<Store> store = Store::Open(config_);
      KVTIER_TRY(store);
      KVTIER_TRY(parent.Tell());
      std::ignore = parent.Hear();
      return {};
    });
    KVTIER_TRY(owner);
    KVTIER_TRY((*owner)->stream().Hear());
    owner_ = *std::move(owner);
  }
  return driver_.Open(config_);
}

Result<> Subject::Restart(bool cold) {
  KVTIER_TRY(Close(cold));
  KVTIER_TRY(Reopen());
  const Workload workload(rig_.memory(), shape_, /*generation=*/0);
  return Pass(driver_, workload, Op::kLookup).RunUntilOk(RecoveryTimeout(shape_));
}

Result<TierStats> Subject::Nearest() {
  return driver_.Tiers().map([](const auto& tiers) { return tiers.front(); });
}

Result<std::string> Subject::Access() {
  return driver_.Tiers().map([](const std::vector<TierStats>& tiers) {
    std::string text;
    for (const TierStats& tier : tiers) text += (text.empty() ? "" : " over ") + tier.access;
    return text;
  });
}

}  // namespace kvtier::bench

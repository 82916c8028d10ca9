#include "trace/testbed.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "host/open_pool.h"
#include "trace/hollow_pool.h"

namespace kvtier::trace {
namespace {

/// As the engines' adapters call.
constexpr size_t kBatchBlocks = 128;
constexpr uint64_t kBatchBytes = 256 * kMiB;
/// A tier's limit on headers binds before its capacity only for blocks well below this.
constexpr uint64_t kLeastShrunkBytes = 4 * kKiB;
constexpr double kUnhurriedSeconds = 600;

std::string_view KeyOf(const BlockId& block) {
  return {reinterpret_cast<const char*>(&block), sizeof(block)};
}

/// Differs for each block and place, and does not compress.
uint64_t PayloadWord(BlockId block, uint64_t offset) {
  const uint64_t mixed = ((uint64_t{block} << 32) + offset + 1) * 0x9E3779B97F4A7C15;
  return mixed ^ (mixed >> 29);
}

/// A buffer is padded to whole words.
void FillPayload(BlockId block, const Piece& piece) {
  for (uint64_t at = 0; at < piece.size; at += sizeof(uint64_t))
    Emit(piece.data + at, PayloadWord(block, at));
}

bool HasPayload(BlockId block, const Piece& piece) {
  const uint64_t whole = RoundDown(piece.size, sizeof(uint64_t));
  uint64_t differences = 0;
  for (uint64_t at = 0; at < whole; at += sizeof(uint64_t))
    differences |= Load<uint64_t>(piece.data + at) ^ PayloadWord(block, at);
  const uint64_t last = PayloadWord(block, whole);
  return differences == 0 && std::memcmp(piece.data + whole, &last, piece.size - whole) == 0;
}

}  // namespace

Testbed::Testbed(const Workload& workload, bool payloads, bool settles)
    : workload_(workload), payloads_(payloads), settles_(settles), sessions_(workload.scopes) {
  uint64_t unit = 0;
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  for (const uint64_t size : workload.sizes) {
    if (size == 0) continue;
    if (size != unit) unit = std::gcd(unit, size);
    least = std::min(least, size);
    most = std::max(most, size);
  }
  buffer_ = Mapping(RoundUp(std::max(most, kBatchBytes), kPageBytes) + kBatchBlocks * kPageBytes);
  if (payloads || unit == 0 || least <= kLeastShrunkBytes) return;
  numerator_ = CeilDiv(kLeastShrunkBytes, least / unit);
  denominator_ = unit;
}

Result<std::unique_ptr<Testbed>> Testbed::Open(const Workload& workload, Config config,
                                               bool payloads, bool settles) {
  std::unique_ptr<Testbed> testbed(new Testbed(workload, payloads, settles));
  const Clock clock = [&now_ns = testbed->now_ns_, start = Now()] {
    return start + std::chrono::nanoseconds(now_ns.load(std::memory_order_relaxed));
  };
  if (settles) config.timeouts.call_s = config.timeouts.flush_s = kUnhurriedSeconds;
  if (!payloads) {
    testbed->Shrink(config);
    testbed->pool_ = OpenHollowPool(config, clock);
    return testbed;
  }
  Result<std::unique_ptr<Pool>> pool = OpenPool(config, {.clock = clock});
  KVTIER_TRY(pool);
  testbed->pool_ = *std::move(pool);
  for (const TierStats& tier : testbed->pool_->GetStats().tiers) {
    if (tier.state == "skipped")
      return Fail(ErrorCode::kUnavailable, "tier \"{}\" did not open: {}", tier.name, tier.reason);
  }
  return testbed;
}

void Testbed::Shrink(Config& config) const {
  const auto shrunk = [&](uint64_t bytes) {
    return bytes * __uint128_t{numerator_} / denominator_;
  };
  // More would never be used, and would only take address space.
  const auto endless = std::max<__uint128_t>(16 * shrunk(workload_.working_set_bytes), 4096 * kGiB);
  config.copy_threads = 1;
  for (TierConfig& tier : config.tiers) {
    tier.capacity_bytes = static_cast<uint64_t>(std::clamp<__uint128_t>(
        tier.capacity_bytes ? shrunk(*tier.capacity_bytes) : endless, 1, endless));
    if (auto& budget = tier.write_budget_tb_per_day)
      *budget *= static_cast<double>(numerator_) / static_cast<double>(denominator_);
  }
}

uint64_t Testbed::SizeOf(BlockId block) const {
  return std::max<uint64_t>(workload_.sizes[block] / denominator_ * numerator_, 1);
}

Keys Testbed::KeysOf(Blocks blocks) {
  keys_.resize(blocks.size());
  std::ranges::transform(blocks, keys_.begin(), KeyOf);
  return keys_;
}

void Testbed::Begin(const Step& step) {
  now_ns_.store(step.time_ns, std::memory_order_relaxed);
  std::unique_ptr<Session>& session = sessions_[step.scope];
  if (!session) session = std::make_unique<Session>(pool_, "", std::to_string(step.scope));
  session_ = session.get();
}

size_t Testbed::Lookup(Blocks blocks) { return session_->Lookup(KeysOf(blocks)); }

Statuses Testbed::Find(Blocks blocks, Probe probe) { return session_->Find(KeysOf(blocks), probe); }

void Testbed::Prefetch(Blocks blocks) { session_->Warm(KeysOf(blocks), std::atomic(false)); }

void Testbed::Remove(Blocks blocks) {
  session_->Remove(KeysOf(blocks), session_->deadlines().Flush());
}

void Testbed::Clear() { (void)session_->Clear(session_->deadlines().Flush()); }

template <typename Visit>
void Testbed::ForEachBatch(Blocks blocks, uint64_t range_bytes, Visit visit) {
  const uint64_t most =
      range_bytes > 0 ? CeilDiv(range_bytes * numerator_, denominator_) : UINT64_MAX;
  while (!blocks.empty()) {
    BufferList buffers;
    buffers.Reserve(kBatchBlocks, kBatchBlocks);
    uint64_t at = 0;
    for (const BlockId block : blocks.first(std::min(blocks.size(), kBatchBlocks))) {
      const uint64_t size = std::min(SizeOf(block), most);
      if (at + size > buffer_.size()) break;
      buffers.Add(buffer_.data() + at, size);
      if (payloads_) at += RoundUp(size, kPageBytes);
    }
    visit(blocks.first(buffers.size()), buffers, session_->deadlines().Call(buffers.bytes()));
    blocks = blocks.subspan(buffers.size());
  }
}

Statuses Testbed::Get(Blocks blocks, uint64_t range_bytes) {
  const ReadMode mode = range_bytes > 0 ? ReadMode::kRanges : ReadMode::kWhole;
  Statuses statuses;
  ForEachBatch(
      blocks, range_bytes, [&](Blocks batch, const BufferList& buffers, Deadline deadline) {
        const Statuses got = session_->Get(KeysOf(batch), buffers, mode, {}, deadline);
        if (settles_) Settle();  // A read may offer its block to a disk again, or promote it.
        statuses.insert(statuses.end(), got.begin(), got.end());
        for (size_t i = 0; payloads_ && i < batch.size(); ++i) {
          if (got[i] != Status::kOk) continue;
          ++(HasPayload(batch[i], buffers[i].front()) ? verified_ : wrong_);
          buffers[i].front().data[0] ^= std::byte{0xFF};  // So that a read of nothing cannot pass.
        }
      });
  return statuses;
}

void Testbed::Put(Blocks chain, BlockId parent) {
  ForEachBatch(chain, 0, [&](Blocks batch, const BufferList& buffers, Deadline deadline) {
    for (size_t i = 0; payloads_ && i < batch.size(); ++i)
      FillPayload(batch[i], buffers[i].front());
    Lineage lineage;
    if (parent != kNoBlock) lineage.parent = KeyOf(parent);
    session_->Put(KeysOf(batch), buffers, lineage, deadline);
    parent = batch.back();
    if (settles_) Settle();
  });
}

void Testbed::Settle() {
  const Deadline deadline = Now() + Seconds(kUnhurriedSeconds);
  if (WriteBehind* queue = pool_->writer().write_behind()) (void)queue->Drain(deadline);
  pool_->mover().Drain(deadline);
}

Stats Testbed::Finish() {
  Settle();
  Stats stats = pool_->GetStats();
  for (TierStats& tier : stats.tiers) {
    for (uint64_t* bytes : {&tier.used_bytes, &tier.read_bytes, &tier.written_bytes})
      *bytes = *bytes / numerator_ * denominator_;
  }
  return stats;
}

}  // namespace kvtier::trace

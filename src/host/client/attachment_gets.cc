// The part of Attachment that reads blocks which the owner lends.

#include <algorithm>
#include <numeric>

#include "base/histogram.h"
#include "host/client/attachment.h"
#include "host/client/buffered.h"

namespace kvtier {
namespace {

/// One Borrow, and the reading of each Loans that answers it.
class Borrowing {
 public:
  Borrowing(Link& link, Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
            std::span<Status> statuses)
      : link_(link),
        keys_(keys),
        buffers_(buffers),
        mode_(mode),
        write_ids_(write_ids),
        statuses_(statuses) {}

  /// Sets the statuses of blocks [first, first + count).
  void Run(size_t first, size_t count, Deadline deadline) {
    Call call(link_, deadline);
    wire::Borrow request{ListOf(keys_, first, count), std::vector<wire::Want>(count), mode_,
                         call.budget_ns()};
    for (size_t i = 0; i < count; ++i) {
      const Pieces into = buffers_[first + i];
      // No block reaches past this, and the owner takes no larger numbers.
      const uint64_t end = std::min(EndOf(into), kMaxBlockBytes + 1);
      request.wants[i] = {mode_ == ReadMode::kWhole ? end : BytesIn(into, {0, end}), end,
                          write_ids_.empty() ? 0 : write_ids_[first + i]};
    }
    answered_.assign(count, false);
    call.Send(request);
    wire::Loans loans;
    for (size_t left = count; left > 0 && call.Receive(loans); left -= loans.blocks.size()) {
      const auto is_new = [&](const wire::LentBlock& block) {
        return block.index < count && !answered_[block.index] && (answered_[block.index] = true);
      };
      if (!std::ranges::all_of(loans.blocks, is_new)) {
        call.Fail();
        break;
      }
      if (const wire::Return back = Read(loans, request, first, deadline); !back.statuses.empty())
        call.Send(back);
    }
    for (size_t i = 0; i < count && !call; ++i) {
      if (!answered_[i]) statuses_[first + i] = call.Unanswered(Status::kMiss);
    }
  }

  /// The blocks that the owner must read itself.
  [[nodiscard]] const std::vector<size_t>& unread() const { return unread_; }

 private:
  wire::Return Read(const wire::Loans& loans, const wire::Borrow& request, size_t first,
                    Deadline deadline) {
    const std::shared_ptr<const Scope> scope = link_.ScopeAt(loans.generation);
    std::vector<ReadOp> ops;
    ops.reserve(loans.blocks.size());
    std::vector<std::vector<ReadOp*>> by_tier(link_.welcome().tiers);
    TierPort* port = nullptr;
    size_t tier = SIZE_MAX;
    for (const wire::LentBlock& block : loans.blocks) {
      const size_t index = first + block.index;
      if (!block.place) {
        statuses_[index] = block.status == Status::kOk ? Status::kMiss : block.status;
        if (block.status == Status::kOk) unread_.push_back(index);
        continue;
      }
      const wire::Want& want = request.wants[block.index];
      ReadOp& op = ops.emplace_back();
      wire::FillIn(op.lease, *block.place);
      op.block = {scope.get(), keys_[index], op.lease.size, op.lease.write_id};
      op.into = buffers_[index];
      op.gpu = buffers_.gpu;
      op.ranged = want.bytes < op.lease.size;
      op.shared = loans.shared;
      if (block.tier != tier) port = link_.Port(tier = block.tier, buffers_.gpu);
      const bool wanted = Fits(mode_, want.end, op.lease.size) &&
                          (want.write_id == 0 || want.write_id == op.lease.write_id);
      if (!wanted || port == nullptr || !port->Holds(op.lease, op.block)) continue;
      by_tier[tier].reserve(loans.blocks.size());
      by_tier[tier].push_back(&op);
    }
    std::vector<uint64_t> read_ns(by_tier.size());
    for (tier = 0; tier < by_tier.size(); ++tier) {
      if (by_tier[tier].empty()) continue;
      const TimePoint start = Now();
      link_.Port(tier, buffers_.gpu)->Read(by_tier[tier], deadline);
      read_ns[tier] = Histogram::NanosecondsSince(start);
    }

    wire::Return back{.device_reads = link_.TakeDeviceReads(), .read_ns = std::move(read_ns)};
    back.statuses.reserve(ops.size());
    for (const wire::LentBlock& block : loans.blocks) {
      if (!block.place) continue;
      const size_t index = first + block.index;
      const ReadOp& op = ops[back.statuses.size()];
      back.statuses.push_back(statuses_[index] = op.status);
      if (op.status == Status::kOk && !write_ids_.empty()) write_ids_[index] = op.block.write_id;
      if (op.status != Status::kOk && op.status != Status::kTimeout) unread_.push_back(index);
    }
    return back;
  }

  Link& link_;
  const Keys keys_;
  const Buffers buffers_;
  const ReadMode mode_;
  const std::span<uint64_t> write_ids_;
  const std::span<Status> statuses_;
  std::vector<bool> answered_;
  std::vector<size_t> unread_;
};

}  // namespace

Statuses Attachment::Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
                         Deadline deadline) {
  Statuses statuses(keys.size(), Status::kMiss);
  std::vector<size_t> unread;
  if (link_->welcome().tiers == 0) {
    unread.resize(keys.size());
    std::iota(unread.begin(), unread.end(), 0);
  } else {
    Borrowing borrowing(*link_, keys, buffers, mode, write_ids, statuses);
    ForEachMessage(keys, [&](size_t first, size_t count) {
      borrowing.Run(first, count, deadline);
      return true;
    });
    unread = borrowing.unread();
    if (Peers* peers = unread.empty() || buffers.gpu != nullptr ? nullptr : link_->peers();
        peers != nullptr)
      peers->Get(keys, buffers, unread, mode, write_ids, statuses, deadline);
  }
  GetBuffered(*link_, keys, buffers, unread, mode, write_ids, statuses, deadline);
  return statuses;
}

}  // namespace kvtier

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "host/client/link.h"
#include "pool/backend.h"

namespace kvtier {

/// One namespace's use of a pool that another process owns. When the owner does not answer, reads
/// miss and puts are rejected.
class Attachment final : public Backend {
 public:
  Attachment(std::shared_ptr<Link> link, const Config& config);

  Link& link() { return *link_; }

  size_t Lookup(Keys keys) override;
  Statuses Find(Keys keys, Probe probe) override;
  Statuses Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
               Deadline deadline) override;
  Statuses Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) override;
  void Warm(Keys keys, const std::atomic<bool>& stop) override;
  std::vector<Loan> PinInPlace(Keys keys) override;
  std::vector<Loan> ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                   const Lineage& lineage) override;
  Statuses Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) override;
  Statuses Remove(Keys keys, Deadline deadline) override;
  Result<> Clear(Deadline deadline) override;
  /// Any failure but kTimeout is the owner's verdict, which it gives only once.
  Result<> Flush() override;
  /// The role is left empty if the owner does not answer.
  Stats GetStats() override;

 private:
  /// Sends `request`, and gives the holds memory where the owner lends it.
  template <typename Request>
  void BorrowInPlace(const Request& request, std::span<Loan* const> loans, Deadline deadline);
  void CommitInPlace(std::span<const std::unique_ptr<Hold>> holds, std::span<Status> statuses,
                     Deadline deadline);
  void NotePuts(std::span<const Status> statuses);
  /// The front tier, if this process can map it.
  TierPort* Front();

  const std::shared_ptr<Link> link_;
  const uint64_t write_behind_bytes_;
  const std::shared_ptr<HoldBudget> hold_budget_;
  const uint64_t id_ = Hold::NewLenderId();
};

/// Calls `visit` with the first index and the length of each run of keys that fits in a message,
/// until it returns false.
template <typename Visit>
void ForEachMessage(Keys keys, Visit visit) {
  for (size_t first = 0, end = 0; first < keys.size(); first = end) {
    for (size_t bytes = 0; end < keys.size() && end - first < wire::kMaxKeysPerMessage &&
                           bytes < wire::kMaxMessageBytes / 2;
         ++end) {
      bytes += keys[end].size();
    }
    if (!visit(first, end - first)) return;
  }
}

inline wire::KeyList ListOf(Keys keys, size_t first, size_t count) {
  const Keys some = keys.subspan(first, count);
  return {some.begin(), some.end()};
}

}  // namespace kvtier

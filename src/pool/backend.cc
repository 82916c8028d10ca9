#include "pool/backend.h"

namespace kvtier {

std::vector<Loan> Backend::Pin(Keys keys) {
  std::vector<Loan> loans = PinInPlace(keys);
  std::vector<std::string_view> rest;
  std::vector<Loan*> open;
  BufferList buffers;
  for (size_t i = 0; i < loans.size(); ++i) {
    Hold* hold = loans[i].hold.get();
    if (hold == nullptr) continue;
    hold->HandToUser();
    if (hold->zero_copy()) continue;
    buffers.Add(hold->bytes().data(), hold->bytes().size());
    rest.push_back(keys[i]);
    open.push_back(&loans[i]);
  }
  if (rest.empty()) return loans;
  const Statuses read = Get(rest, buffers, ReadMode::kWhole, {}, deadlines_.Call(CostOf(buffers)));
  for (size_t i = 0; i < open.size(); ++i) {
    // A size that changed means that the block was replaced meanwhile.
    const bool gone = read[i] == Status::kMiss || read[i] == Status::kSizeMismatch;
    if (!gone || open[i]->status != Status::kCorrupt)
      open[i]->status = gone ? Status::kMiss : read[i];
    if (read[i] != Status::kOk) open[i]->hold = nullptr;
  }
  return loans;
}

std::vector<Loan> Backend::Reserve(Keys keys, std::span<const uint64_t> sizes,
                                   const Lineage& lineage) {
  std::vector<Loan> loans = ReserveInPlace(keys, sizes, lineage);
  for (const Loan& loan : loans) {
    if (!loan.hold) continue;
    loan.hold->HandToUser();
    std::ranges::fill(loan.hold->bytes(),
                      std::byte{0});  // What was there may be another namespace's.
  }
  return loans;
}

}  // namespace kvtier

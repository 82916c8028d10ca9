// The part of Attachment that borrows memory for views and reservations.

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/thread.h"
#include "host/client/attachment.h"

namespace kvtier {
namespace {

/// A hold that the owner keeps for this store. It keeps the link, and so the mapping.
struct Claim {
  Claim(std::shared_ptr<Link> its_link, uint64_t its_number)
      : link(std::move(its_link)), number(its_number) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (number != 0) Survive("ending a hold", [&] { link->Drop(number); });
  }

  std::shared_ptr<Link> link;
  uint64_t number;  // 0 once it has ended.
};

Claim& ClaimOf(const Hold& hold) { return *static_cast<Claim*>(hold.loan()); }

}  // namespace

template <typename Request>
void Attachment::BorrowInPlace(const Request& request, std::span<Loan* const> loans,
                               Deadline deadline) {
  const TierPort* front = Front();
  if (front == nullptr || loans.empty()) return;
  wire::Holds reply;
  {
    Call call(*link_, deadline);
    if (!call.Ask(request, reply) || !(reply.holds.size() == loans.size() || call.Fail()) ||
        !call.Send(wire::Done()))
      return;
  }
  for (size_t i = 0; i < loans.size(); ++i) {
    const wire::Held& held = reply.holds[i];
    Loan& loan = *loans[i];
    if (held.corrupt) loan.status = Status::kCorrupt;
    if (held.number == 0) continue;
    const auto claim = std::make_shared<Claim>(link_, held.number);
    const std::span<std::byte> bytes = front->HostBytes(held.extent);
    if (!loan.hold || bytes.size() != loan.size) continue;
    loan.hold->Borrow(bytes.data(), claim);
    loan.status = Status::kOk;
  }
}

std::vector<Loan> Attachment::PinInPlace(Keys keys) {
  std::vector<Loan> loans(keys.size());
  ForEachMessage(keys, [&](size_t first, size_t count) {
    wire::Numbers sizes;
    const auto possible = [](uint64_t size) { return size <= kMaxBlockBytes; };
    if (Call call(*link_, deadlines().Call(count * kKiB));
        !call.Ask(wire::Measure{ListOf(keys, first, count), call.budget_ns()}, sizes) ||
        !((sizes.values.size() == count && std::ranges::all_of(sizes.values, possible)) ||
          call.Fail())) {
      for (Loan& loan : std::span(loans).subspan(first))
        loan.status = call.Unanswered(Status::kMiss);
      return false;
    }
    wire::View request;
    std::vector<Loan*> found;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; ++i) {
      const uint64_t size = sizes.values[i];
      if (size == 0) continue;
      Loan& loan = loans[first + i] = {Status::kRejected, Hold::Take(hold_budget_, size), size};
      if (!loan.hold) continue;
      request.keys.push_back(keys[first + i]);
      found.push_back(&loan);
      bytes += CostOf(size);
    }
    BorrowInPlace(request, found, deadlines().Call(bytes));
    return true;
  });
  return loans;
}

std::vector<Loan> Attachment::ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                             const Lineage& lineage) {
  std::vector<Loan> loans(keys.size());
  for (size_t i = 0; i < loans.size(); ++i) {
    auto hold = Hold::Take(hold_budget_, sizes[i]);
    if (hold) hold->intent = IntentAt(keys, lineage, i, id_);
    loans[i] = {hold ? Status::kOk : Status::kRejected, std::move(hold), sizes[i]};
  }
  ForEachMessage(keys, [&](size_t first, size_t count) {
    const auto own = sizes.subspan(first, count);
    const std::span<Loan> some = std::span(loans).subspan(first, count);
    BorrowInPlace(
        wire::Reserve{
            ListOf(keys, first, count), {own.begin(), own.end()}, LineageAt(keys, lineage, first)},
        PointersTo(some), deadlines().Call(count * CostOf(0)));
    return true;
  });
  return loans;
}

void Attachment::CommitInPlace(std::span<const std::unique_ptr<Hold>> holds,
                               std::span<Status> statuses, Deadline deadline) {
  Call call(*link_, deadline);
  wire::Commit request{.budget_ns = call.budget_ns()};
  for (const auto& hold : holds) request.numbers.push_back(ClaimOf(*hold).number);
  wire::Outcomes reply;
  if (!call.Ask(request, reply) || !(reply.statuses.size() == holds.size() || call.Fail())) {
    std::ranges::fill(statuses, call.Unanswered(Status::kRejected));
    return;
  }
  for (const auto& hold : holds) ClaimOf(*hold).number = 0;
  std::ranges::copy(reply.statuses, statuses.begin());
  NotePuts(statuses);
}

Statuses Attachment::Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) {
  const auto in_place = [&](const Hold& hold) {
    return hold.zero_copy() && hold.intent.lender == id_;
  };
  // Whether one call can take both. Other holds are put from where they are.
  const auto follows = [&](const Hold& before, const Hold& hold, bool chain) {
    if (in_place(before) || in_place(hold)) return in_place(before) && in_place(hold);
    return chain ? hold.intent.parent == before.intent.key
                 : !hold.intent.parent && !before.intent.parent;
  };
  Statuses statuses(holds.size(), Status::kRejected);
  for (size_t first = 0, end = 1; first < holds.size(); first = end++) {
    if (!holds[first]) continue;
    const Hold::Intent& intent = holds[first]->intent;
    const bool chain =
        intent.parent || (end < holds.size() && holds[end] && holds[end]->intent.parent);
    while (end < holds.size() && end - first < kWindowBlocks && holds[end] &&
           follows(*holds[end - 1], *holds[end], chain))
      ++end;
    const auto run = holds.subspan(first, end - first);
    if (in_place(*run.front())) {
      CommitInPlace(run, std::span(statuses).subspan(first, run.size()), deadline);
      continue;
    }
    std::vector<std::string_view> keys;
    BufferList buffers;
    for (const auto& hold : run) {
      keys.push_back(hold->intent.key);
      buffers.Add(hold->bytes().data(), hold->bytes().size());
    }
    std::ranges::copy(Put(keys, buffers, {intent.parent, chain}, deadline), &statuses[first]);
  }
  return statuses;
}

}  // namespace kvtier

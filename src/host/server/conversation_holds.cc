// The part of Conversation that keeps a guest's views and reservations.

#include <algorithm>
#include <utility>

#include "host/server/conversation.h"

namespace kvtier {

bool Conversation::Handle(const wire::View& request) {
  std::vector<Loan> loans = session().PinUncounted(request.keys);
  // The client reads the rest, and they are counted then.
  const auto lent = std::ranges::count(loans, Status::kOk, &Loan::status);
  uint64_t bytes = 0;
  for (const Loan& loan : loans) bytes += loan.status == Status::kOk ? loan.size : 0;
  session().tally().CountReads(Statuses(lent, Status::kOk), bytes);
  return LendHolds(std::move(loans));
}

bool Conversation::Handle(const wire::Reserve& request) {
  return LendHolds(session().ReserveInPlace(request.keys, request.sizes, request.lineage));
}

bool Conversation::LendHolds(std::vector<Loan> loans) {
  wire::Holds reply{std::vector<wire::Held>(loans.size())};
  for (size_t i = 0; i < loans.size(); ++i) {
    std::unique_ptr<Hold>& hold = loans[i].hold;
    reply.holds[i].corrupt = loans[i].status == Status::kCorrupt;
    if (!hold || !hold->zero_copy()) continue;
    const Lease& lease = hold->lease();
    reply.holds[i].extent = {lease.location.extents.all().front().offset, lease.size};

    reply.holds[i].number = unconfirmed_.emplace_back(pass_.guest->Keep(std::move(hold)));
  }
  loans.clear();
  wire::Done confirmed;
  if (!Reply(reply) || !channel_.Receive(confirmed, Deadline::max())) return false;
  unconfirmed_.clear();
  return true;
}

bool Conversation::Handle(const wire::Commit& request) {
  if (request.numbers.size() > wire::kMaxKeysPerMessage) return false;
  const std::vector<std::unique_ptr<Hold>> holds = pass_.guest->Take(request.numbers);
  // Only a reservation has a lender.
  if (std::ranges::any_of(holds, [](const auto& hold) { return hold && hold->intent.lender == 0; }))
    return false;
  return Reply(wire::Outcomes{session().Commit(holds, wire::DeadlineIn(request.budget_ns))});
}

bool Conversation::Handle(const wire::Drop& request) {  // NOLINT(*-member-function-const)
  pass_.guest->Take(request.numbers);
  return true;
}

}  // namespace kvtier

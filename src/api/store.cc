#include "kvtier/store.h"

#include <algorithm>
#include <utility>

#include "api/arguments.h"
#include "api/store_impl.h"
#include "base/log.h"
#include "host/registry.h"

namespace kvtier {
namespace {

/// Makes the Views or Reservations for a session's loans. `fill` reaches their private members.
template <typename Holder, typename Fill>
std::vector<Holder> Wrap(std::vector<Session::Loan> loans, Fill fill) {
  std::vector<Holder> holders(loans.size());
  for (size_t i = 0; i < loans.size(); ++i) fill(holders[i], loans[i]);
  return holders;
}

size_t CountOk(const Statuses& statuses) {
  return static_cast<size_t>(std::ranges::count(statuses, Status::kOk));
}

}  // namespace

Result<Store> Store::Open(const Config& config, const Namespace& name_space) {
  return CatchAll([&]() -> Result<Store> {
    KVTIER_TRY(ValidateConfig(config));
    if (name_space.encoded().size() > kMaxNamespaceBytes) {
      return Fail(ErrorCode::kInvalidArgument, "the namespace takes {} bytes; the limit is {}",
                  name_space.encoded().size(), kMaxNamespaceBytes);
    }
    auto pool = AcquirePool(config);
    KVTIER_TRY(pool);
    return Store(std::make_unique<Impl>(*std::move(pool), name_space));
  });
}

Store::Store(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Store::Store(Store&&) noexcept = default;

Store& Store::operator=(Store&& other) noexcept {
  const Store replaced(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Store::~Store() {
  if (impl_ && impl_->inherited()) {
    Abandon(std::move(impl_));
  } else if (const auto closed = Close(); !closed) {
    Warn("closing a store: {}", closed.error().message);
  }
}

Result<> Store::Close() { return impl_ ? impl_->Close() : Result<>(); }

Result<size_t> Store::Lookup(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<size_t> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.session().Lookup(keys);
  });
}

Result<std::vector<bool>> Store::Contains(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<bool>> {
    KVTIER_TRY(CheckKeys(keys));
    const Statuses statuses = impl.session().Find(keys, Probe::kPeek);
    std::vector<bool> present(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) present[i] = statuses[i] == Status::kOk;
    return present;
  });
}

Result<size_t> Store::Touch(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<size_t> {
    KVTIER_TRY(CheckKeys(keys));
    return CountOk(impl.session().Find(keys, Probe::kUseAll));
  });
}

Result<size_t> Store::Prefetch(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<size_t> {
    KVTIER_TRY(CheckKeys(keys));
    const size_t present = CountOk(impl.session().Find(keys, Probe::kUseAll));
    if (present > 0) impl.prefetcher().Add(keys);
    return present;
  });
}

Result<Statuses> Store::Get(Keys keys, const BufferList& buffers) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckGet(keys, buffers));
    Session& session = impl.session();
    return session.Get(keys, buffers, ReadMode::kWhole, {},
                       session.DeadlineFor(Session::CostOf(buffers)));
  });
}

Result<Statuses> Store::GetRanges(Keys keys, const BufferList& buffers,
                                  std::span<uint64_t> write_ids) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    const auto sorted = CheckRanges(keys, buffers, write_ids.size());
    KVTIER_TRY(sorted);
    Session& session = impl.session();
    return session.Get(keys, sorted->has_value() ? **sorted : buffers, ReadMode::kRanges, write_ids,
                       session.DeadlineFor(Session::CostOf(buffers)));
  });
}

Result<Statuses> Store::Put(Keys keys, const BufferList& buffers, const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckPut(keys, buffers, lineage));
    Session& session = impl.session();
    return session.Put(keys, buffers, lineage, session.DeadlineFor(Session::CostOf(buffers)));
  });
}

Result<std::vector<View>> Store::Pin(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<View>> {
    KVTIER_TRY(CheckKeys(keys));
    return Wrap<View>(impl.session().Pin(keys), [](View& view, Session::Loan& loan) {
      view.status_ = loan.status;
      view.hold_ = std::move(loan.hold);
    });
  });
}

Result<std::vector<Reservation>> Store::Reserve(Keys keys, std::span<const uint64_t> sizes,
                                                const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<Reservation>> {
    KVTIER_TRY(CheckReserve(keys, sizes, lineage));
    return Wrap<Reservation>(impl.session().Reserve(keys, sizes, lineage),
                             [](Reservation& reservation, Session::Loan& loan) {
                               reservation.status_ = loan.status;
                               reservation.hold_ = std::move(loan.hold);
                             });
  });
}

Result<Statuses> Store::Commit(std::span<Reservation> reservations) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    for (const Reservation& reservation : reservations) {
      if (reservation.hold_ && !impl.session().Owns(*reservation.hold_)) {
        return Fail(ErrorCode::kInvalidArgument, "a reservation belongs to another store");
      }
    }
    std::vector<std::unique_ptr<Hold>> holds;
    holds.reserve(reservations.size());
    for (Reservation& reservation : reservations) holds.push_back(std::move(reservation.hold_));
    return impl.session().Commit(holds);
  });
}

Result<Statuses> Store::Remove(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.session().Remove(keys, impl.session().RemoveDeadline(keys));
  });
}

Result<> Store::Clear() {
  return Impl::Enter(impl_, [](Impl& impl) { return impl.session().Clear(); });
}

Result<> Store::Flush() {
  return Impl::Enter(impl_, [](Impl& impl) { return impl.session().Flush(); });
}

Result<Stats> Store::GetStats() const {
  return Impl::Enter(impl_, [](Impl& impl) -> Result<Stats> { return impl.session().GetStats(); });
}

}  // namespace kvtier

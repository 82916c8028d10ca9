#include "kvtier/store.h"

#include <algorithm>
#include <utility>

#include "api/arguments.h"
#include "api/placement.h"
#include "api/store_impl.h"
#include "base/log.h"
#include "telemetry/watch.h"

namespace kvtier {
namespace {

/// Makes the Views or Reservations for a backend's loans. `fill` reaches their private members.
template <typename Holder, typename Fill>
std::vector<Holder> Wrap(std::vector<Loan> loans, Fill fill) {
  std::vector<Holder> holders(loans.size());
  for (size_t i = 0; i < loans.size(); ++i) fill(holders[i], loans[i]);
  return holders;
}

/// Runs `call`, which takes Buffers and a deadline.
template <typename Call>
Result<Statuses> Transfer(const Backend& backend, const BufferList& buffers, Call call) {
  const auto placement = Placement::Of(buffers);
  KVTIER_TRY(placement);
  return placement->Run(backend, buffers, backend.deadlines().Call(CostOf(buffers)), call);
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
    auto member = Member::Join(config, name_space.encoded(), ServeTelemetry);
    KVTIER_TRY(member);
    return Store(std::make_unique<Impl>(*std::move(member)));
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
    return impl.backend().Lookup(keys);
  });
}

Result<std::vector<bool>> Store::Contains(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<bool>> {
    KVTIER_TRY(CheckKeys(keys));
    const Statuses statuses = impl.backend().Find(keys, Probe::kPeek);
    std::vector<bool> present(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) present[i] = statuses[i] == Status::kOk;
    return present;
  });
}

Result<size_t> Store::Touch(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<size_t> {
    KVTIER_TRY(CheckKeys(keys));
    return CountOk(impl.backend().Find(keys, Probe::kUseAll));
  });
}

Result<size_t> Store::Prefetch(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<size_t> {
    KVTIER_TRY(CheckKeys(keys));
    const size_t present = CountOk(impl.backend().Find(keys, Probe::kUseAll));
    if (present > 0) impl.prefetcher().Add(keys);
    return present;
  });
}

Result<Statuses> Store::Get(Keys keys, const BufferList& buffers) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckGet(keys, buffers));
    return Transfer(impl.backend(), buffers, [&](Buffers into, Deadline deadline) {
      return impl.backend().Get(keys, into, ReadMode::kWhole, {}, deadline);
    });
  });
}

Result<Statuses> Store::GetRanges(Keys keys, const BufferList& buffers,
                                  std::span<uint64_t> write_ids) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    const auto sorted = CheckRanges(keys, buffers, write_ids.size());
    KVTIER_TRY(sorted);
    return Transfer(impl.backend(), sorted->has_value() ? **sorted : buffers,
                    [&](Buffers into, Deadline deadline) {
                      return impl.backend().Get(keys, into, ReadMode::kRanges, write_ids, deadline);
                    });
  });
}

Result<Statuses> Store::Put(Keys keys, const BufferList& buffers, const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckPut(keys, buffers, lineage));
    return Transfer(impl.backend(), buffers, [&](Buffers from, Deadline deadline) {
      return impl.backend().Put(keys, from, lineage, deadline);
    });
  });
}

Result<std::vector<View>> Store::Pin(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<View>> {
    KVTIER_TRY(CheckKeys(keys));
    return Wrap<View>(impl.backend().Pin(keys), [](View& view, Loan& loan) {
      view.status_ = loan.status;
      view.hold_ = std::move(loan.hold);
    });
  });
}

Result<std::vector<Reservation>> Store::Reserve(Keys keys, std::span<const uint64_t> sizes,
                                                const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<Reservation>> {
    KVTIER_TRY(CheckReserve(keys, sizes, lineage));
    return Wrap<Reservation>(impl.backend().Reserve(keys, sizes, lineage),
                             [&](Reservation& reservation, Loan& loan) {
                               if (loan.hold) loan.hold->intent.store = impl.id();
                               reservation.status_ = loan.status;
                               reservation.hold_ = std::move(loan.hold);
                             });
  });
}

Result<Statuses> Store::Commit(std::span<Reservation> reservations) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    uint64_t bytes = 0;
    for (const Reservation& reservation : reservations) {
      if (reservation.hold_ && reservation.hold_->intent.store != impl.id()) {
        return Fail(ErrorCode::kInvalidArgument, "a reservation belongs to another store");
      }
      bytes += CostOf(reservation.bytes().size());
    }
    std::vector<std::unique_ptr<Hold>> holds;
    holds.reserve(reservations.size());
    for (Reservation& reservation : reservations) holds.push_back(std::move(reservation.hold_));
    return impl.backend().Commit(holds, impl.backend().deadlines().Call(bytes));
  });
}

Result<Statuses> Store::Remove(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Statuses> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.backend().Remove(keys, impl.backend().deadlines().Remove(keys.size()));
  });
}

Result<> Store::Clear() {
  return Impl::Enter(
      impl_, [](Impl& impl) { return impl.backend().Clear(impl.backend().deadlines().Flush()); });
}

Result<> Store::Flush() {
  return Impl::Enter(impl_, [](Impl& impl) { return impl.backend().Flush(); });
}

Result<Stats> Store::GetStats() const {
  return Impl::Enter(impl_, [](Impl& impl) -> Result<Stats> { return impl.backend().GetStats(); });
}

}  // namespace kvtier

// The submit and poll forms of Store.

#include <algorithm>
#include <utility>

#include "api/arguments.h"
#include "api/placement.h"
#include "api/store_impl.h"

namespace kvtier {
namespace {

/// Submits `call`, which takes a Completion, keys, Buffers and a deadline, and returns statuses.
/// The deadline also grows with the bytes of the requests ahead, which the caller has chosen to
/// wait for.
template <typename Call>
Result<Ticket> SubmitTransfer(Requests& requests, const Backend& backend, Keys keys,
                              BufferList buffers, Call call) {
  const auto placement = Placement::Of(buffers);
  KVTIER_TRY(placement);
  const uint64_t bytes = CostOf(buffers);
  const Deadline deadline = backend.deadlines().Call(requests.bytes_ahead() + bytes);
  const auto owned_keys = std::make_shared<OwnedKeys>(keys);
  const auto owned_buffers = std::make_shared<BufferList>(std::move(buffers));
  return requests.Submit(
      keys.size(), bytes, deadline, [=, &backend, call = std::move(call)](Completion& done) {
        done.statuses =
            placement->Run(backend, *owned_buffers, deadline, [&](Buffers placed, Deadline until) {
              return call(done, owned_keys->keys(), placed, until);
            });
      });
}

}  // namespace

Result<Ticket> Store::SubmitLookup(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.requests().Submit(keys.size(), 0, {}, [&](Completion& done) {
      done.statuses.assign(impl.backend().Lookup(keys), Status::kOk);
      done.statuses.resize(keys.size(), Status::kMiss);
    });
  });
}

Result<Ticket> Store::SubmitContains(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.requests().Submit(keys.size(), 0, {}, [&](Completion& done) {
      done.statuses = impl.backend().Find(keys, Probe::kPeek);
    });
  });
}

Result<Ticket> Store::SubmitGet(Keys keys, BufferList buffers) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckGet(keys, buffers));
    Backend& backend = impl.backend();
    return SubmitTransfer(
        impl.requests(), backend, keys, std::move(buffers),
        [&backend](Completion& /*done*/, Keys all, Buffers into, Deadline deadline) {
          return backend.Get(all, into, ReadMode::kWhole, {}, deadline);
        });
  });
}

Result<Ticket> Store::SubmitGetRanges(Keys keys, BufferList buffers,
                                      std::vector<uint64_t> write_ids) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    auto sorted = CheckRanges(keys, buffers, write_ids.size());
    KVTIER_TRY(sorted);
    write_ids.resize(keys.size());
    Backend& backend = impl.backend();
    return SubmitTransfer(
        impl.requests(), backend, keys, std::move(*sorted).value_or(std::move(buffers)),
        [&backend, write_ids](Completion& done, Keys all, Buffers into, Deadline deadline) {
          done.write_ids = write_ids;
          return backend.Get(all, into, ReadMode::kRanges, done.write_ids, deadline);
        });
  });
}

Result<Ticket> Store::SubmitPut(Keys keys, BufferList buffers, const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckPut(keys, buffers, lineage));
    Backend& backend = impl.backend();
    return SubmitTransfer(
        impl.requests(), backend, keys, std::move(buffers),
        [&backend, parent = std::optional<std::string>(lineage.parent), chain = lineage.chain](
            Completion& /*done*/, Keys all, Buffers from, Deadline deadline) {
          return backend.Put(all, from, {parent, chain}, deadline);
        });
  });
}

Result<Ticket> Store::SubmitRemove(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    const Deadline deadline = impl.backend().deadlines().Remove(keys.size());
    return impl.requests().Submit(
        keys.size(), 0, deadline,
        [&backend = impl.backend(), deadline, owned = std::make_shared<OwnedKeys>(keys)](
            Completion& done) { done.statuses = backend.Remove(owned->keys(), deadline); });
  });
}

Result<std::vector<Completion>> Store::Poll(std::chrono::nanoseconds timeout) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<std::vector<Completion>> {
    return impl.requests().Poll(timeout);
  });
}

Result<Completion> Store::Wait(Ticket ticket) {
  return Impl::Enter(impl_, [&](Impl& impl) { return impl.requests().Wait(ticket); });
}

Result<int> Store::EventFd() {
  return Impl::Enter(impl_, [](Impl& impl) { return impl.requests().EventFd(); });
}

}  // namespace kvtier

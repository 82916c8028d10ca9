// The submit and poll forms of Store.

#include <algorithm>
#include <utility>

#include "api/arguments.h"
#include "api/store_impl.h"

namespace kvtier {
namespace {

/// Submits `call`, which takes a Completion, keys, buffers and a deadline. The deadline also grows
/// with the bytes of the requests ahead, which the caller has chosen to wait for.
template <typename Call>
Result<Ticket> SubmitTransfer(Requests& requests, const Session& session, Keys keys,
                              BufferList buffers, Call call) {
  const uint64_t bytes = Session::CostOf(buffers);
  const Deadline deadline = session.DeadlineFor(requests.bytes_ahead() + bytes);
  const auto owned_keys = std::make_shared<OwnedKeys>(keys);
  const auto owned_buffers = std::make_shared<BufferList>(std::move(buffers));
  return requests.Submit(keys.size(), bytes, deadline,
                         [=, call = std::move(call)](Completion& done) {
                           call(done, owned_keys->keys(), *owned_buffers, deadline);
                         });
}

}  // namespace

Result<Ticket> Store::SubmitLookup(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.requests().Submit(keys.size(), 0, {}, [&](Completion& done) {
      done.statuses.assign(impl.session().Lookup(keys), Status::kOk);
      done.statuses.resize(keys.size(), Status::kMiss);
    });
  });
}

Result<Ticket> Store::SubmitContains(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    return impl.requests().Submit(keys.size(), 0, {}, [&](Completion& done) {
      done.statuses = impl.session().Find(keys, Probe::kPeek);
    });
  });
}

Result<Ticket> Store::SubmitGet(Keys keys, BufferList buffers) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckGet(keys, buffers));
    Session& session = impl.session();
    return SubmitTransfer(
        impl.requests(), session, keys, std::move(buffers),
        [&session](Completion& done, Keys all, const BufferList& into, Deadline deadline) {
          done.statuses = session.Get(all, into, ReadMode::kWhole, {}, deadline);
        });
  });
}

Result<Ticket> Store::SubmitGetRanges(Keys keys, BufferList buffers,
                                      std::vector<uint64_t> write_ids) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    auto sorted = CheckRanges(keys, buffers, write_ids.size());
    KVTIER_TRY(sorted);
    write_ids.resize(keys.size());
    Session& session = impl.session();
    return SubmitTransfer(
        impl.requests(), session, keys, std::move(*sorted).value_or(std::move(buffers)),
        [&session, write_ids](Completion& done, Keys all, const BufferList& into,
                              Deadline deadline) {
          done.write_ids = write_ids;
          done.statuses = session.Get(all, into, ReadMode::kRanges, done.write_ids, deadline);
        });
  });
}

Result<Ticket> Store::SubmitPut(Keys keys, BufferList buffers, const Lineage& lineage) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckPut(keys, buffers, lineage));
    Session& session = impl.session();
    return SubmitTransfer(
        impl.requests(), session, keys, std::move(buffers),
        [&session, parent = std::optional<std::string>(lineage.parent), chain = lineage.chain](
            Completion& done, Keys all, const BufferList& from, Deadline deadline) {
          done.statuses = session.Put(all, from, {parent, chain}, deadline);
        });
  });
}

Result<Ticket> Store::SubmitRemove(Keys keys) {
  return Impl::Enter(impl_, [&](Impl& impl) -> Result<Ticket> {
    KVTIER_TRY(CheckKeys(keys));
    const Deadline deadline = impl.session().RemoveDeadline(keys);
    return impl.requests().Submit(
        keys.size(), 0, deadline,
        [&session = impl.session(), deadline, owned = std::make_shared<OwnedKeys>(keys)](
            Completion& done) { done.statuses = session.Remove(owned->keys(), deadline); });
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

#include "bindings/store_methods.h"

#include <memory>
#include <utility>
#include <vector>

#include "bindings/batch.h"
#include "bindings/integers.h"
#include "bindings/keys.h"
#include "bindings/loans.h"
#include "bindings/python_store.h"
#include "bindings/reader.h"
#include "bindings/results.h"

namespace kvtier::python {
namespace {

using nb::literals::operator""_a;

/// Calls a method of Store whose only argument is the keys.
template <auto kMethod>
auto WithKeys(PythonStore& store, nb::handle keys) {
  const KeyList list(keys);
  return CallCore([&] { return (store.core().*kMethod)(list.keys()); });
}

nb::list Contains(PythonStore& store, nb::handle keys) {
  return MakeList(WithKeys<&Store::Contains>(store, keys),
                  [](bool present) { return nb::bool_(present); });
}

nb::list Remove(PythonStore& store, nb::handle keys) {
  return StatusList(WithKeys<&Store::Remove>(store, keys));
}

nb::list Get(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle stream) {
  const KeyList list(keys);
  Batch batch(buffers, list.size(), Access::kWrite, stream);
  return StatusList(CallCore([&] { return store.core().Get(list.keys(), batch.list()); }));
}

nb::list Put(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle parent, bool chain,
             nb::handle stream) {
  const KeyList list(keys);
  const Lineage lineage = ReadLineage(parent, chain);
  Batch batch(buffers, list.size(), Access::kRead, stream);
  return StatusList(CallCore([&] { return store.core().Put(list.keys(), batch.list(), lineage); }));
}

std::vector<uint64_t> ReadWriteIds(nb::handle write_ids, size_t keys) {
  if (write_ids.is_none()) return {};
  return ReadIntegerPerKey(write_ids, "write_ids", keys);
}

nb::list GetRanges(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle offsets,
                   nb::handle write_ids, nb::handle stream) {
  if (!write_ids.is_none() && !PyList_Check(write_ids.ptr())) {
    Raise(PyExc_TypeError, "write_ids is updated in place, so it must be a list, not {}",
          TypeName(write_ids));
  }
  const KeyList list(keys);
  std::vector<uint64_t> ids = ReadWriteIds(write_ids, list.size());
  Batch batch(buffers, list.size(), Access::kWrite, stream, offsets);
  const Statuses statuses =
      CallCore([&] { return store.core().GetRanges(list.keys(), batch.list(), ids); });
  if (!ids.empty() &&
      PyList_SetSlice(write_ids.ptr(), 0, PY_SSIZE_T_MAX, IntegerList(ids).ptr()) != 0) {
    throw nb::python_error();
  }
  return StatusList(statuses);
}

nb::list Pin(PythonStore& store, nb::handle keys) {
  return LendViews(WithKeys<&Store::Pin>(store, keys));
}

nb::list Reserve(PythonStore& store, nb::handle keys, nb::handle sizes, nb::handle parent,
                 bool chain) {
  const KeyList list(keys);
  const Lineage lineage = ReadLineage(parent, chain);
  const std::vector<uint64_t> bytes = ReadIntegerPerKey(sizes, "sizes", list.size());
  return LendReservations(
      CallCore([&] { return store.core().Reserve(list.keys(), bytes, lineage); }));
}

nb::list Commit(PythonStore& store, nb::handle reservations) {
  return StatusList(CommitLoans(store.core(), reservations));
}

template <auto kMethod>
Ticket SubmitKeys(PythonStore& store, nb::handle keys) {
  const KeyList list(keys);
  return store.Submit(nullptr, [&] { return (store.core().*kMethod)(list.keys()); });
}

Ticket SubmitGet(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle stream) {
  const KeyList list(keys);
  auto batch = std::make_unique<Batch>(buffers, list.size(), Access::kWrite, stream);
  BufferList& pieces = batch->list();
  return store.Submit(std::move(batch),
                      [&] { return store.core().SubmitGet(list.keys(), std::move(pieces)); });
}

Ticket SubmitGetRanges(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle offsets,
                       nb::handle write_ids, nb::handle stream) {
  const KeyList list(keys);
  std::vector<uint64_t> ids = ReadWriteIds(write_ids, list.size());
  ids.resize(list.size());  // So that the completion always has them.
  auto batch = std::make_unique<Batch>(buffers, list.size(), Access::kWrite, stream, offsets);
  BufferList& pieces = batch->list();
  return store.Submit(std::move(batch), [&] {
    return store.core().SubmitGetRanges(list.keys(), std::move(pieces), std::move(ids));
  });
}

Ticket SubmitPut(PythonStore& store, nb::handle keys, nb::handle buffers, nb::handle parent,
                 bool chain, nb::handle stream) {
  const KeyList list(keys);
  const Lineage lineage = ReadLineage(parent, chain);
  auto batch = std::make_unique<Batch>(buffers, list.size(), Access::kRead, stream);
  BufferList& pieces = batch->list();
  return store.Submit(std::move(batch), [&] {
    return store.core().SubmitPut(list.keys(), std::move(pieces), lineage);
  });
}

nb::list Poll(PythonStore& store, double timeout_s) {
  return MakeList(store.Poll(timeout_s),
                  [](Completion& done) { return nb::cast(std::move(done)); });
}

/// Calls a method of Store that has no arguments.
template <auto kMethod>
auto Plain(PythonStore& store) {
  return CallCore([&] { return (store.core().*kMethod)(); });
}

nb::dict GetStats(PythonStore& store) { return StatsDict(Plain<&Store::GetStats>(store)); }

void Exit(PythonStore& store, nb::handle type, nb::handle /*value*/, nb::handle /*traceback*/) {
  try {
    store.Close();
  } catch (const Failure& failure) {
    if (type.is_none()) throw;
    // The body's exception is the one that the caller must see.
    PyErr_SetObject(failure.type(), Text(failure.what()).ptr());
    PyErr_WriteUnraisable(nb::find(store).ptr());
  }
}

void BindBlockingCalls(nb::class_<PythonStore>& type) {
  type.def("lookup", &WithKeys<&Store::Lookup>, "keys"_a,
           "The length of the leading run of keys that is present. A get may still miss.")
      .def("contains", &Contains, "keys"_a, "Which keys are present. No effect on eviction.")
      .def("touch", &WithKeys<&Store::Touch>, "keys"_a,
           "Count as use of each block. Returns how many are present.")
      .def("prefetch", &WithKeys<&Store::Prefetch>, "keys"_a,
           "Start moving blocks from disk to memory. Returns how many are present.")
      .def("get", &Get, "keys"_a, "buffers"_a, nb::kw_only(), "stream"_a = nb::none(),
           "Fill each buffer with its key's block, verified. The sizes must match.")
      .def("put", &Put, "keys"_a, "buffers"_a, nb::kw_only(), "parent"_a = nb::none(),
           "chain"_a = true, "stream"_a = nb::none(),
           "Store each buffer. While a key is stored, its first write wins.")
      .def("get_ranges", &GetRanges, "keys"_a, "buffers"_a, "offsets"_a, nb::kw_only(),
           "write_ids"_a = nb::none(), "stream"_a = nb::none(),
           "Read parts of blocks. offsets[i] places block i's first piece, or each of its pieces.")
      .def(
          "reader",
          [](nb::handle_t<PythonStore> self, nb::handle keys) { return Reader(self, keys); },
          "keys"_a, "Prepare to read these blocks in several calls, such as a layer at a time.")
      .def("view", &Pin, "keys"_a, "Verify blocks and lend them in place, read-only.")
      .def("reserve", &Reserve, "keys"_a, "sizes"_a, nb::kw_only(), "parent"_a = nb::none(),
           "chain"_a = true, "Make room for blocks, to fill in place and commit().")
      .def("commit", &Commit, "reservations"_a,
           "Publish reservations. Raises BufferError while anything made from their data lives.")
      .def("remove", &Remove, "keys"_a, "Durably remove blocks: OK, or MISS if not stored.")
      .def("clear", &Plain<&Store::Clear>, "Durably remove every block of this namespace.")
      .def("flush", &Plain<&Store::Flush>,
           "Make every acknowledged put durable. Raises StoreError if one was lost.")
      .def("stats", &GetStats, "The store's counters, and each tier's state.");
}

void BindSubmittedCalls(nb::class_<PythonStore>& type) {
  type.def("submit_lookup", &SubmitKeys<&Store::SubmitLookup>, "keys"_a,
           "Start a lookup() and return its ticket.")
      .def("submit_contains", &SubmitKeys<&Store::SubmitContains>, "keys"_a,
           "Start a contains() and return its ticket.")
      .def("submit_remove", &SubmitKeys<&Store::SubmitRemove>, "keys"_a,
           "Start a remove() and return its ticket.")
      .def("submit_get", &SubmitGet, "keys"_a, "buffers"_a, nb::kw_only(), "stream"_a = nb::none(),
           "Start a get() and return its ticket.")
      .def("submit_get_ranges", &SubmitGetRanges, "keys"_a, "buffers"_a, "offsets"_a, nb::kw_only(),
           "write_ids"_a = nb::none(), "stream"_a = nb::none(),
           "Start a get_ranges() and return its ticket.")
      .def("submit_put", &SubmitPut, "keys"_a, "buffers"_a, nb::kw_only(), "parent"_a = nb::none(),
           "chain"_a = true, "stream"_a = nb::none(), "Start a put() and return its ticket.")
      .def("poll", &Poll, "timeout"_a = 0.0,
           "Hand back the finished requests, waiting up to `timeout` seconds for the first.")
      .def("wait", &PythonStore::Wait, "ticket"_a, "Wait for one request and hand it back.")
      .def("event_fd", &Plain<&Store::EventFd>,
           "A descriptor that is readable while poll() has something. Do not read or close it.");
}

}  // namespace

void BindStore(nb::module_& module) {
  nb::class_<PythonStore> type(module, "Store", nb::is_final(), nb::is_weak_referenceable(),
                               "One namespace of a tiered block store, from kvtier.open().");
  BindBlockingCalls(type);
  BindSubmittedCalls(type);
  type.def("close", &PythonStore::Close, "Finish all requests, flush and let go of the tiers.")
      .def("__enter__", [](nb::handle_t<PythonStore> self) { return nb::borrow(self); })
      .def("__exit__", &Exit, "type"_a.none(), "value"_a.none(), "traceback"_a.none());
}

}  // namespace kvtier::python

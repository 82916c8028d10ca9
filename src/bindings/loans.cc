#include "bindings/loans.h"

#include <unistd.h>

#include <array>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

// Counting buffer exports, as mmap does, would not be safe: torch.frombuffer() and
// numpy.ndarray(buffer=) release their export at once and keep only a reference to the object.
// So every `.data` is a memoryview of a new Lease, which shares ownership of the hold, and the hold
// ends only when the last reference to anything made from it is gone.

namespace kvtier::python {
namespace {

struct Lease {
  std::shared_ptr<const void> hold;
  std::span<const std::byte> bytes;
  bool read_only;
};

int ExportLease(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, "this lease holds no memory");
    return -1;
  }
  const Lease& lease = *nb::inst_ptr<Lease>(self);
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(lease.bytes.data()),
                           std::ssize(lease.bytes), lease.read_only ? 1 : 0, flags);
}

/// A View or a Reservation. The GIL guards it.
template <typename Held>
struct Loan {
  static constexpr bool kIsView = std::is_same_v<Held, View>;
  static constexpr const char* kName = kIsView ? "View" : "Reservation";

  Loan(Held from, pid_t lender)
      : status(from.status()),
        zero_copy(from.zero_copy()),
        process(lender),
        held(std::make_shared<Held>(std::move(from))) {}

  [[nodiscard]] nb::object Data() const {
    if (status != Status::kOk) {
      Raise(PyExc_ValueError, "this {} has no data: its status is {}", kName, StatusName(status));
    }
    if (!held) {
      Raise(PyExc_ValueError, "this {} has been {}", kName,
            kIsView ? "released" : "committed or aborted");
    }
    if (getpid() != process) {
      throw Failure({.code = ErrorCode::kClosed,
                     .message = fmt::format("this {} was inherited through fork()", kName)});
    }
    const nb::object lease =
        nb::cast(Lease{.hold = held, .bytes = held->bytes(), .read_only = kIsView});
    return Own(PyMemoryView_FromObject(lease.ptr()));
  }

  void End() { held.reset(); }

  Status status;
  bool zero_copy;
  pid_t process;
  std::shared_ptr<Held> held;  ///< Null once ended. Leases are its other owners.
};

template <typename Held>
nb::class_<Loan<Held>> BindLoan(nb::module_& module, const char* doc) {
  using Self = Loan<Held>;
  return nb::class_<Self>(module, Self::kName, nb::is_final(), doc)
      .def_ro("status", &Self::status)
      .def_ro("zero_copy", &Self::zero_copy, "Whether `data` is the memory tier's own memory.")
      .def_prop_ro("data", &Self::Data, "A new memoryview of the block. Needs the status OK.")
      .def("__bool__", [](const Self& self) { return self.status == Status::kOk; })
      .def("__enter__", [](nb::handle_t<Self> self) { return nb::borrow(self); })
      .def("__exit__", [](Self& self, const nb::args& /*exception*/) { self.End(); })
      .def("__repr__", [](const Self& self) {
        return Text(fmt::format("<{} {}, holding {} bytes>", Self::kName, StatusName(self.status),
                                self.held ? self.held->bytes().size() : 0));
      });
}

template <typename Held>
nb::list Lend(std::vector<Held>& holds) {
  const pid_t process = getpid();
  return MakeList(holds,
                  [&](Held& held) { return nb::cast(Loan<Held>(std::move(held), process)); });
}

std::vector<Loan<Reservation>*> CommittableLoans(const nb::tuple& objects) {
  std::vector<Loan<Reservation>*> loans;
  for (const nb::handle object : objects) {
    if (!nb::isinstance<Loan<Reservation>>(object)) {
      Raise(PyExc_TypeError, "reservations[{}] must be a Reservation, not {}", loans.size(),
            TypeName(object));
    }
    auto* loan = nb::cast<Loan<Reservation>*>(object);
    if (loan->held.use_count() > 1) {
      Raise(PyExc_BufferError,
            "cannot commit reservations[{}] while its data can still be written: delete every "
            "memoryview, array and tensor made from it first",
            loans.size());
    }
    loans.push_back(loan);
  }
  return loans;
}

}  // namespace

void BindLoans(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kLeaseSlots = {
      {{.slot = Py_bf_getbuffer, .pfunc = reinterpret_cast<void*>(&ExportLease)}, {}}};
  const nb::class_<Lease> lease(module, "_Lease", nb::is_final(),
                                nb::type_slots(kLeaseSlots.data()));

  BindLoan<View>(module, "A verified block, pinned in place. Truthy if its status is OK.")
      .def("release", &Loan<View>::End,
           "Unpin the block, as soon as nothing made from `data` lives.");
  BindLoan<Reservation>(module, "Room for a block, to fill and commit. Truthy if its status is OK.")
      .def("abort", &Loan<Reservation>::End,
           "Give the room back, as soon as nothing made from `data` lives.");
}

nb::list LendViews(std::vector<View> views) { return Lend(views); }

nb::list LendReservations(std::vector<Reservation> reservations) { return Lend(reservations); }

Statuses CommitLoans(Store& store, nb::handle reservations) {
  const nb::tuple objects = Snapshot(reservations, "reservations");
  const std::vector<Loan<Reservation>*> loans = CommittableLoans(objects);
  // Taken from their loans, so that no other thread can lease them while the GIL is released.
  std::vector<std::shared_ptr<Reservation>> owners(loans.size());
  std::vector<Reservation> taken(loans.size());
  for (size_t i = 0; i < loans.size(); ++i) {
    owners[i] = std::move(loans[i]->held);
    if (owners[i]) taken[i] = std::move(*owners[i]);
  }
  try {
    return CallCore([&] { return store.Commit(taken); });
  } catch (const Failure&) {
    for (size_t i = 0; i < loans.size(); ++i) {
      if (!owners[i]) continue;
      *owners[i] = std::move(taken[i]);
      loans[i]->held = std::move(owners[i]);
    }
    throw;
  }
}

}  // namespace kvtier::python

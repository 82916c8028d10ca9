#pragma once

#include <vector>

#include "bindings/interpreter.h"
#include "kvtier/store.h"

// kvtier.View and kvtier.Reservation: the store's memory, lent to Python.

namespace kvtier::python {

void BindLoans(nb::module_& module);

nb::list LendViews(std::vector<View> views);
nb::list LendReservations(std::vector<Reservation> reservations);

/// Commits all of a list of kvtier.Reservation, or raises and leaves every one as it was.
Statuses CommitLoans(Store& store, nb::handle reservations);

}  // namespace kvtier::python

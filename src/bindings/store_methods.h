#pragma once

#include "bindings/interpreter.h"

namespace kvtier::python {

/// Adds the class Store to the module.
void BindStore(nb::module_& module);

}  // namespace kvtier::python

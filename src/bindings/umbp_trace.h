#pragma once

#include "bindings/interpreter.h"

namespace kvtier::python {

/// Adds UmbpTrace, which kvtier.umbp tells of its calls. It is not public.
void BindUmbpTrace(nb::module_& module);

}  // namespace kvtier::python

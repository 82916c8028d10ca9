#pragma once

#include "bindings/interpreter.h"

namespace kvtier::python {

/// What kvtier.umbp is made of. None of it is public.
void BindUmbp(nb::module_& module);

}  // namespace kvtier::python

#pragma once

#include <cstdint>
#include <vector>

#include "bindings/interpreter.h"
#include "bindings/keys.h"
#include "bindings/python_store.h"

namespace kvtier::python {

/// kvtier.Reader: reads blocks in several calls, and never from two different writes of a key.
class Reader {
 public:
  Reader(nb::handle_t<PythonStore> store, nb::handle keys);

  nb::list GetRanges(nb::handle buffers, nb::handle offsets, nb::handle stream);

 private:
  nb::object store_;
  KeyList keys_;
  std::vector<uint64_t> write_ids_;  // The GIL guards it.
};

void BindReader(nb::module_& module);

}  // namespace kvtier::python

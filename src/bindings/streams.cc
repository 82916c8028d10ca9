#include "bindings/streams.h"

#include "bindings/integers.h"

namespace kvtier::python {
namespace {

nb::object HandleOf(nb::handle stream) {
  if (PyLong_Check(stream.ptr())) return nb::borrow(stream);
  const nb::object describe = nb::getattr(stream, "__cuda_stream__", nb::none());
  if (describe.is_none()) return nb::getattr(stream, "cuda_stream", stream);
  const nb::tuple answer = Snapshot(describe(), "the result of __cuda_stream__()");
  if (answer.size() != 2 || !answer[0].equal(nb::int_(0))) {
    Raise(PyExc_TypeError, "__cuda_stream__() must return (0, handle), not {}",
          nb::repr(answer).c_str());
  }
  return answer[1];
}

}  // namespace

uintptr_t ReadStream(nb::handle stream, std::string_view name) {
  const nb::object handle = HandleOf(stream);
  if (!PyIndex_Check(handle.ptr()) || PyBool_Check(handle.ptr())) {
    Raise(PyExc_TypeError, "{} must be a CUDA stream or its integer handle, not {}", name,
          TypeName(handle));
  }
  return Canonical(ReadInteger(handle, name));
}

}  // namespace kvtier::python

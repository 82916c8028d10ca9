#include "bindings/cuda_array.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <string_view>

#include "bindings/integers.h"
#include "bindings/streams.h"

namespace kvtier::python {
namespace {

constexpr const char* kInterface = "__cuda_array_interface__";

[[noreturn]] void RaiseMalformed(const char* entry) {
  Raise(PyExc_TypeError, "its {} has no valid \"{}\"", kInterface, entry);
}

/// None if there is no such entry.
nb::object Entry(nb::handle interface, const char* name) {
  PyObject* entry = PyDict_GetItemString(interface.ptr(), name);
  return entry != nullptr ? nb::borrow(entry) : nb::none();
}

nb::tuple TupleEntry(nb::handle interface, const char* name) {
  const nb::object entry = Entry(interface, name);
  if (!PyTuple_Check(entry.ptr()) && !PyList_Check(entry.ptr())) RaiseMalformed(name);
  return Snapshot(entry, name);
}

void ReadAxes(nb::handle interface, const char* name, std::vector<int64_t>& axes) {
  axes.clear();
  for (const nb::handle item : TupleEntry(interface, name)) {
    if (!nb::try_cast(item, axes.emplace_back())) RaiseMalformed(name);
  }
}

/// From a type string such as "<f4": a byte order, a kind and a size.
int64_t ItemBytes(nb::handle interface) {
  const nb::object entry = Entry(interface, "typestr");
  const std::string_view type = nb::isinstance<nb::str>(entry) ? nb::str(entry).c_str() : "";
  if (type.size() >= 2 && type[1] == 'O') {
    Raise(PyExc_TypeError, "an array of Python objects holds pointers, not data");
  }
  int32_t size = 0;
  if (type.size() > 2) std::from_chars(type.data() + 2, type.data() + type.size(), size);
  if (size <= 0) RaiseMalformed("typestr");
  return int64_t{size} * (type[1] == 'U' ? 4 : 1);  // Text is sized in characters.
}

}  // namespace

std::optional<Array> CudaArrayImporter::Import(nb::handle object) {
  const auto interface = nb::steal(PyObject_GetAttrString(object.ptr(), kInterface));
  if (!interface.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return std::nullopt;
  }
  if (!PyDict_Check(interface.ptr())) Raise(PyExc_TypeError, "its {} is not a dict", kInterface);
  if (!Entry(interface, "mask").is_none()) {
    Raise(PyExc_ValueError, "a masked array is more than its bytes; pass its data");
  }
  const nb::tuple data = TupleEntry(interface, "data");
  if (data.size() != 2) RaiseMalformed("data");
  ReadAxes(interface, "shape", shape_);
  if (std::ranges::any_of(shape_, [](int64_t length) { return length < 0; })) {
    RaiseMalformed("shape");
  }
  Array array{.data = std::bit_cast<std::byte*>(ReadInteger(data[0], "its address")),
              .item_bytes = ItemBytes(interface),
              .shape = shape_,
              .memory = MemoryKind::kGpu,
              .read_only = PyObject_IsTrue(data[1].ptr()) != 0};
  if (!Entry(interface, "strides").is_none()) {
    ReadAxes(interface, "strides", strides_);
    if (strides_.size() != shape_.size()) RaiseMalformed("strides");
    array.strides = strides_.data();
  }
  if (const nb::object stream = Entry(interface, "stream"); !stream.is_none()) {
    array.stream = ReadStream(stream, "its stream");
  }
  owners_.push_back(nb::borrow(object));
  return array;
}

}  // namespace kvtier::python

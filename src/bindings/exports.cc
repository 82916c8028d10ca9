#include "bindings/exports.h"

#include <bit>
#include <string_view>

namespace kvtier::python {
namespace {

/// Whether a struct-module format has an object pointer. Field names stand between colons.
bool HoldsObjects(std::string_view format) {
  bool in_name = false;
  for (const char code : format) {
    if (code == ':') in_name = !in_name;
    if (code == 'O' && !in_name) return true;
  }
  return false;
}

ItemKind KindOf(std::string_view format) {
  constexpr char kNativeOrder = std::endian::native == std::endian::little ? '<' : '>';
  if (format.size() == 2 && (format[0] == '@' || format[0] == '=' || format[0] == kNativeOrder)) {
    format.remove_prefix(1);
  }
  if (format.size() != 1) return ItemKind::kOther;
  switch (format[0]) {
    case 'b':
    case 'h':
    case 'i':
    case 'l':
    case 'q':
    case 'n':
      return ItemKind::kSigned;
    case 'B':
    case 'H':
    case 'I':
    case 'L':
    case 'Q':
    case 'N':
    case 'P':
      return ItemKind::kUnsigned;
    default:
      return ItemKind::kOther;
  }
}

Array Describe(const Py_buffer& view) {
  const std::string_view format = view.format == nullptr ? "" : view.format;
  if (HoldsObjects(format)) {
    Raise(PyExc_TypeError, "an array of Python objects holds pointers, not data");
  }
  return {.data = static_cast<std::byte*>(view.buf),
          .item_bytes = view.itemsize,
          .shape = {view.shape, static_cast<size_t>(view.ndim)},
          .strides = view.strides,
          .item_kind = KindOf(format),
          .read_only = view.readonly != 0};
}

}  // namespace

Exports::~Exports() {
  for (Py_buffer& view : views_) PyBuffer_Release(&view);
}

std::optional<Array> Exports::Borrow(nb::handle object, uintptr_t stream) {
  if (!PyObject_CheckBuffer(object.ptr())) return Import(object, stream);
  const Py_buffer* view = Request(object, PyBUF_RECORDS_RO);
  return view != nullptr ? Describe(*view) : BorrowAfterRefusal(object, stream);
}

std::optional<Array> Exports::Import(nb::handle object, uintptr_t stream) {
  // DLPack comes first, since torch's array interface leaves out its stream.
  std::optional<Array> array = tensors_.Import(object, stream);
  if (!array) array = cuda_arrays_.Import(object);
  return array;
}

const Py_buffer* Exports::Request(nb::handle object, int flags) {
  Py_buffer* view = &views_.emplace_back();
  if (PyObject_GetBuffer(object.ptr(), view, flags) == 0) return view;
  views_.pop_back();
  return nullptr;
}

Array Exports::BorrowAfterRefusal(nb::handle object, uintptr_t stream) {
  const nb::python_error refusal;
  // NumPy has no format string for dtypes such as bfloat16, but lends their bytes without one.
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  if (nb::getattr(dtype, "hasobject", Py_True).is(Py_False)) {
    if (const Py_buffer* view = Request(object, PyBUF_STRIDED_RO)) return Describe(*view);
    PyErr_Clear();
  }
  // Array types that can live on a GPU offer the buffer protocol only while they are on the host.
  if (const auto array = Import(object, stream)) return *array;
  throw nb::python_error(refusal);
}

}  // namespace kvtier::python

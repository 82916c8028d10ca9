#include "bindings/integers.h"

#include <cstring>
#include <type_traits>
#include <utility>

#include "bindings/exports.h"

namespace kvtier::python {
namespace {

constexpr size_t kMaxDimensions = 2;

[[noreturn]] void RaiseOutOfRange(std::string_view name) {
  Raise(PyExc_ValueError, "{} must not be negative or pass 64 bits", name);
}

[[noreturn]] void RaiseTooDeep(std::string_view name) {
  Raise(PyExc_ValueError, "{} has more than {} dimensions", name, kMaxDimensions);
}

template <typename Unsigned>
std::vector<uint64_t> Widen(const Array& array, std::string_view name) {
  std::vector<uint64_t> values;
  values.reserve(array.SizeBytes() / sizeof(Unsigned));
  Unsigned all_bits = 0;
  array.ForEach(array.shape.size(), [&](const std::byte* item) {
    Unsigned value = 0;
    std::memcpy(&value, item, sizeof value);
    all_bits |= value;
    values.push_back(value);
  });
  const bool sign_bit = static_cast<std::make_signed_t<Unsigned>>(all_bits) < 0;
  if (sign_bit && array.item_kind == ItemKind::kSigned) RaiseOutOfRange(name);
  return values;
}

std::vector<uint64_t> ReadValues(const Array& array, std::string_view name) {
  if (array.memory != MemoryKind::kHost) Raise(PyExc_ValueError, "{} must be on the CPU", name);
  if (array.SizeBytes() == 0) return {};  // np.array([]) is of floats.
  if (array.item_kind != ItemKind::kOther) {
    if (array.item_bytes == 8) return Widen<uint64_t>(array, name);
    if (array.item_bytes == 4) return Widen<uint32_t>(array, name);
    if (array.item_bytes == 2) return Widen<uint16_t>(array, name);
    if (array.item_bytes == 1) return Widen<uint8_t>(array, name);
  }
  Raise(PyExc_TypeError, "{} must be an array of integers in native byte order", name);
}

Integers Read(nb::handle object, std::string_view name, size_t dimensions_left);

Integers ReadRows(const nb::tuple& rows, std::string_view name, size_t dimensions_left) {
  if (dimensions_left == 0) RaiseTooDeep(name);
  Integers all;
  all.values.reserve(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const nb::handle item = PyTuple_GET_ITEM(rows.ptr(), i);
    if (PyLong_Check(item.ptr()) && all.shape.empty()) {
      all.values.push_back(ReadInteger(item, name));
      continue;
    }
    const Integers row = Read(item, name, dimensions_left - 1);
    if (i == 0) all.shape = row.shape;
    if (row.shape != all.shape) Raise(PyExc_ValueError, "the rows of {} differ in length", name);
    all.values.insert(all.values.end(), row.values.begin(), row.values.end());
  }
  all.shape.insert(all.shape.begin(), rows.size());
  return all;
}

Integers Read(nb::handle object, std::string_view name, size_t dimensions_left) {
  if (PyList_CheckExact(object.ptr()) || PyTuple_CheckExact(object.ptr())) {
    return ReadRows(Snapshot(object, name), name, dimensions_left);
  }
  if (!PyLong_Check(object.ptr()) && !PyBytes_Check(object.ptr())) {
    Exports exports;
    if (const auto array = exports.Borrow(object)) {
      if (array->shape.size() > dimensions_left) RaiseTooDeep(name);
      return {.values = ReadValues(*array, name),
              .shape = {array->shape.begin(), array->shape.end()}};
    }
    if (PySequence_Check(object.ptr())) {
      return ReadRows(Snapshot(object, name), name, dimensions_left);
    }
  }
  return {.values = {ReadInteger(object, name)}};
}

}  // namespace

Integers ReadIntegers(nb::handle object, std::string_view name) {
  return Read(object, name, kMaxDimensions);
}

std::vector<uint64_t> ReadIntegerPerKey(nb::handle object, std::string_view name, size_t keys) {
  Integers integers = ReadIntegers(object, name);
  if (integers.shape.size() != 1) {
    Raise(PyExc_TypeError, "{} must be a list with an integer for each key", name);
  }
  ExpectOnePerKey(name, integers.values.size(), keys);
  return std::move(integers.values);
}

uint64_t ReadInteger(nb::handle object, std::string_view name) {
  if (!PyLong_Check(object.ptr())) {
    if (!PyIndex_Check(object.ptr())) {
      Raise(PyExc_TypeError, "{} must hold integers, not {}", name, TypeName(object));
    }
    return ReadInteger(Own(PyNumber_Index(object.ptr())), name);
  }
  // The call for `long long` goes byte by byte.
  static_assert(sizeof(unsigned long) == sizeof(uint64_t));
  const uint64_t value = PyLong_AsUnsignedLong(object.ptr());
  if (value == UINT64_MAX && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    RaiseOutOfRange(name);
  }
  return value;
}

}  // namespace kvtier::python

#pragma once

#include <fmt/core.h>
#include <nanobind/nanobind.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kvtier/status.h"

// What every binding needs from the interpreter: exceptions, the GIL, text and lists.

namespace kvtier::python {

namespace nb = nanobind;

/// Leaves the module as a Python exception of the given class.
class Failure : public std::runtime_error {
 public:
  Failure(PyObject* type, const std::string& message) : std::runtime_error(message), type_(type) {}
  explicit Failure(const Error& error);

  [[nodiscard]] PyObject* type() const { return type_; }

 private:
  PyObject* type_;
};

template <typename... Args>
[[noreturn]] void Raise(PyObject* type, fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(type, fmt::format(format, std::forward<Args>(args)...));
}

/// Adds ConfigError and StoreError to the module, and translates Failure.
void BindErrors(nb::module_& module);

/// Lets other Python threads run for as long as it lives.
class GilRelease {
 public:
  GilRelease() : thread_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* thread_;
};

/// Runs a call into the core without the GIL, and gives its value or raises its error.
template <typename Call>
auto CallCore(const Call& call) {
  const GilRelease release;
  auto result = call();
  if (!result) throw Failure(result.error());
  if constexpr (!std::is_void_v<typename decltype(result)::value_type>) return std::move(*result);
}

/// Takes the new reference that a CPython function returned, or raises what it left pending.
template <typename T = nb::object>
T Own(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal<T>(object);
}

/// A str from UTF-8. Messages quote paths and keys, so other bytes are escaped.
nb::str Text(std::string_view text);

inline const char* TypeName(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

/// The items of the argument `name`, in a tuple that keeps them alive whatever other threads do to
/// the original. Refuses str and bytes, which are iterable but never meant as a batch.
nb::tuple Snapshot(nb::handle items, std::string_view name);

/// The same, for an argument that must have one item for each of `keys` keys.
nb::tuple SnapshotPerKey(nb::handle items, std::string_view name, size_t keys);

void ExpectOnePerKey(std::string_view name, size_t items, size_t keys);

/// A list of `convert(item)`, which gives an nb::object, for each item.
template <typename Range, typename Convert>
nb::list MakeList(Range&& items, Convert convert) {
  auto list = Own<nb::list>(PyList_New(std::ssize(items)));
  Py_ssize_t index = 0;
  for (auto&& item : std::forward<Range>(items)) {
    PyList_SET_ITEM(list.ptr(), index++, convert(item).release().ptr());
  }
  return list;
}

}  // namespace kvtier::python

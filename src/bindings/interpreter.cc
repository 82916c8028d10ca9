#include "bindings/interpreter.h"

#include <unistd.h>

#include <exception>

namespace kvtier::python {
namespace {

PyObject* config_error = nullptr;
PyObject* store_error = nullptr;

PyObject* ClassOf(ErrorCode code) {
  if (code == ErrorCode::kInvalidArgument) return PyExc_ValueError;
  return code == ErrorCode::kConfig ? config_error : store_error;
}

PyObject* AddException(nb::module_& module, const char* name, PyObject* base, const char* doc) {
  const std::string full_name = fmt::format("kvtier.{}", name);
  nb::object type = Own(PyErr_NewExceptionWithDoc(full_name.c_str(), doc, base, nullptr));
  module.attr(name) = type;
  return type.release().ptr();
}

void ExpectBatch(nb::handle items, std::string_view name) {
  PyObject* object = items.ptr();
  const bool iterable = Py_TYPE(object)->tp_iter != nullptr || PySequence_Check(object);
  if (!iterable || PyUnicode_Check(object) || PyBytes_Check(object) || PyByteArray_Check(object)) {
    Raise(PyExc_TypeError, "{} must be a list, not {}; write [x] for a single one", name,
          TypeName(items));
  }
  if (PyAnySet_Check(object)) {
    Raise(PyExc_TypeError, "{} must be a list, not a set, since their order matters", name);
  }
}

}  // namespace

Failure::Failure(const Error& error) : Failure(ClassOf(error.code), error.message) {}

void BindErrors(nb::module_& module) {
  config_error =
      AddException(module, "ConfigError", PyExc_ValueError, "The configuration is wrong.");
  store_error = AddException(
      module, "StoreError", PyExc_RuntimeError,
      "A whole call failed: the store is closed or unavailable, or I/O failed or timed out.");
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Failure& failure) {
      PyErr_SetObject(failure.type(), Text(failure.what()).ptr());
    }
  });
}

GilRelease::~GilRelease() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Before 3.14, CPython ends a daemon thread that wakes during shutdown with pthread_exit(),
    // whose unwinding would abort the process here. Park the thread, as later releases do.
    while (true) pause();
  }
}

nb::str Text(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  return Own<nb::str>(PyUnicode_DecodeUTF8(std::data(text), size, "backslashreplace"));
}

nb::tuple Snapshot(nb::handle items, std::string_view name) {
  ExpectBatch(items, name);
  return Own<nb::tuple>(PySequence_Tuple(items.ptr()));
}

nb::tuple SnapshotPerKey(nb::handle items, std::string_view name, size_t keys) {
  ExpectBatch(items, name);
  if (PyDict_Check(items.ptr())) {
    Raise(PyExc_TypeError, "{} must be a list in the order of the keys, not a dict", name);
  }
  // One large array passed by mistake is refused before it is taken apart.
  const Py_ssize_t length = PyObject_LengthHint(items.ptr(), static_cast<Py_ssize_t>(keys));
  if (length < 0) throw nb::python_error();
  ExpectOnePerKey(name, length, keys);
  nb::tuple snapshot = Snapshot(items, name);
  ExpectOnePerKey(name, snapshot.size(), keys);
  return snapshot;
}

void ExpectOnePerKey(std::string_view name, size_t items, size_t keys) {
  if (items != keys) {
    Raise(PyExc_ValueError, "{} needs one item for each key: got {} for {} keys", name, items,
          keys);
  }
}

}  // namespace kvtier::python

#include "bindings/keys.h"

#include <optional>

namespace kvtier::python {
namespace {

/// A str keeps its own UTF-8 form, so nothing is copied. Empty for any other type.
inline std::optional<std::string_view> ViewOfKey(PyObject* key) {
  if (PyUnicode_Check(key)) {
    Py_ssize_t size = 0;
    const char* data = PyUnicode_AsUTF8AndSize(key, &size);
    if (data == nullptr) throw nb::python_error();
    return std::string_view(data, size);
  }
  if (PyBytes_Check(key)) return std::string_view(PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key));
  return std::nullopt;
}

}  // namespace

KeyList::KeyList(nb::handle keys) : owners_(Snapshot(keys, "keys")), views_(owners_.size()) {
  for (size_t i = 0; i < views_.size(); ++i) {
    PyObject* key = PyTuple_GET_ITEM(owners_.ptr(), i);
    const auto view = ViewOfKey(key);
    if (!view) Raise(PyExc_TypeError, "keys[{}] must be str or bytes, not {}", i, TypeName(key));
    views_[i] = *view;
  }
}

Lineage ReadLineage(nb::handle parent, bool chain) {
  const Lineage lineage{.parent = ViewOfKey(parent.ptr()), .chain = chain};
  if (!lineage.parent && !parent.is_none()) {
    Raise(PyExc_TypeError, "parent must be str, bytes or None, not {}", TypeName(parent));
  }
  return lineage;
}

}  // namespace kvtier::python

#include "bindings/umbp_trace.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "bindings/integers.h"
#include "bindings/keys.h"
#include "pool/umbp_trace_writer.h"

namespace kvtier::python {
namespace {

/// The GIL guards it.
class UmbpTrace {
 public:
  UmbpTrace(const nb::bytes& path, uint32_t client_id, uint64_t seed)
      : writer_(std::make_unique<umbp_trace::Writer>(std::string(path.c_str(), path.size()),
                                                     client_id, seed)) {}
  UmbpTrace(const UmbpTrace&) = delete;
  UmbpTrace& operator=(const UmbpTrace&) = delete;
  ~UmbpTrace() { Take(); }

  template <umbp_trace::Operation kOperation>
  void Add(nb::handle keys, nb::handle sizes, nb::handle results) {
    const KeyList list(keys);
    const std::vector<uint64_t> bytes = ReadIntegerPerKey(sizes, "sizes", list.size());
    const nb::tuple outcomes = SnapshotPerKey(results, "results", list.size());
    std::vector<umbp_trace::Value> values;
    values.reserve(list.size());
    for (size_t i = 0; i < list.size(); ++i) {
      const int succeeded = PyObject_IsTrue(PyTuple_GET_ITEM(outcomes.ptr(), i));
      if (succeeded < 0) throw nb::python_error();
      if (succeeded > 0) values.push_back({list.keys()[i], bytes[i]});
    }
    if (writer_ && epoch_ == ForkEpoch()) writer_->Add(kOperation, values);
  }

  void Close() {
    std::unique_ptr<umbp_trace::Writer> writer = Take();
    const GilRelease release;
    writer.reset();
  }

 private:
  std::unique_ptr<umbp_trace::Writer> Take() {
    if (writer_ && epoch_ != ForkEpoch()) Abandon(std::exchange(writer_, nullptr));
    return std::exchange(writer_, nullptr);
  }

  const uint64_t epoch_ = ForkEpoch();
  std::unique_ptr<umbp_trace::Writer> writer_;
};

}  // namespace

void BindUmbpTrace(nb::module_& module) {
  nb::class_<UmbpTrace>(module, "UmbpTrace", nb::is_final())
      .def(nb::init<const nb::bytes&, uint32_t, uint64_t>())
      .def("puts", &UmbpTrace::Add<umbp_trace::Operation::kPut>)
      .def("gets", &UmbpTrace::Add<umbp_trace::Operation::kGet>)
      .def("close", &UmbpTrace::Close);
}

}  // namespace kvtier::python

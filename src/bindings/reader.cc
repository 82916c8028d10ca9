#include "bindings/reader.h"

#include "bindings/batch.h"
#include "bindings/results.h"

namespace kvtier::python {

Reader::Reader(nb::handle_t<PythonStore> store, nb::handle keys)
    : store_(nb::borrow(store)), keys_(keys), write_ids_(keys_.size()) {}

nb::list Reader::GetRanges(nb::handle buffers, nb::handle offsets, nb::handle stream) {
  Store& store = nb::cast<PythonStore&>(store_).core();
  Batch batch(buffers, keys_.size(), Access::kWrite, stream, offsets);
  std::vector<uint64_t> seen = write_ids_;
  Statuses statuses = CallCore([&] { return store.GetRanges(keys_.keys(), batch.list(), seen); });
  for (size_t i = 0; i < seen.size(); ++i) {
    if (statuses[i] != Status::kOk) continue;
    if (write_ids_[i] == 0) write_ids_[i] = seen[i];
    // Another thread's first read of this block ended meanwhile, and saw another write.
    if (write_ids_[i] != seen[i]) statuses[i] = Status::kMiss;
  }
  return StatusList(statuses);
}

void BindReader(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Reader>(module, "Reader", nb::is_final(), "Reads a list of blocks in several calls.")
      .def("get_ranges", &Reader::GetRanges, "buffers"_a, "offsets"_a, nb::kw_only(),
           "stream"_a = nb::none(),
           "As Store.get_ranges(). A block that was stored anew since its first hit is a MISS.");
}

}  // namespace kvtier::python

#include "bindings/results.h"

#include <algorithm>
#include <array>
#include <string>

#include "kvtier/store.h"
#include "pool/stats_fields.h"

namespace kvtier::python {
namespace {

constexpr size_t kStatusCount = static_cast<size_t>(Status::kIoError) + 1;

/// The members of kvtier.Status, by value. They are never freed.
std::array<nb::handle, kStatusCount> status_objects;

void BindStatus(nb::module_& module) {
  nb::enum_<Status> type(module, "Status", "What became of one block. Only OK is truthy.");
  for (size_t value = 0; value < kStatusCount; ++value) {
    const auto status = static_cast<Status>(value);
    type.value(std::string(StatusName(status)).c_str(), status);
    status_objects.at(value) = nb::cast(status).release();
  }
  type.def("__bool__", [](Status status) { return status == Status::kOk; });
}

size_t LeadingOk(const Completion& done) {
  const auto end = std::ranges::find_if(done.statuses, [](Status s) { return s != Status::kOk; });
  return end - done.statuses.begin();
}

void BindCompletion(nb::module_& module) {
  nb::class_<Completion>(module, "Completion", nb::is_final(),
                         "The outcome of a submitted request.")
      .def_ro("ticket", &Completion::ticket)
      .def_prop_ro(
          "statuses", [](const Completion& done) { return StatusList(done.statuses); },
          "One for each key. Lookups and contains give OK or MISS.")
      .def_prop_ro("prefix", &LeadingOk, "The length of the leading run of OK: a lookup's answer.")
      .def_prop_ro(
          "write_ids", [](const Completion& done) { return IntegerList(done.write_ids); },
          "From submit_get_ranges(): pass them to the next read of the same blocks.")
      .def("__repr__", [](const Completion& done) {
        return Text(fmt::format("<Completion of ticket {}: {} of {} OK>", done.ticket,
                                std::ranges::count(done.statuses, Status::kOk),
                                done.statuses.size()));
      });
}

template <typename T>
nb::object StatObject(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (std::is_same_v<T, TierType>) {
    return Text(TierTypeName(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Text(value);
  } else if constexpr (requires { value.has_value(); }) {
    if (!value) return nb::none();
    return StatObject(*value);
  } else if constexpr (requires { value.begin(); }) {
    return MakeList(value, StatObject<typename T::value_type>);
  } else {
    nb::dict dict;
    ForEachField(value, [&](const char* name, const auto& field, Metric) {
      dict[name] = StatObject(field);
    });
    return dict;
  }
}

}  // namespace

void BindResults(nb::module_& module) {
  BindStatus(module);
  BindCompletion(module);
}

nb::list StatusList(std::span<const Status> statuses) {
  return MakeList(statuses, [](Status status) {
    return nb::borrow(status_objects.at(static_cast<size_t>(status)));
  });
}

nb::list IntegerList(std::span<const uint64_t> values) {
  return MakeList(values, [](uint64_t value) { return nb::int_(value); });
}

nb::dict StatsDict(const Stats& stats) { return nb::borrow<nb::dict>(StatObject(stats)); }

}  // namespace kvtier::python

#include "bindings/results.h"

#include <algorithm>
#include <array>
#include <string>

#include "kvtier/store.h"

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

nb::dict TierDict(const TierStats& tier) {
  nb::dict dict;
  dict["name"] = Text(tier.name);
  dict["type"] = Text(TierTypeName(tier.type));
  dict["state"] = Text(tier.state);
  dict["reason"] = Text(tier.reason);
  dict["access"] = Text(tier.access);
  dict["capacity_bytes"] = tier.capacity_bytes;
  dict["used_bytes"] = tier.used_bytes;
  dict["footprint_bytes"] = tier.footprint_bytes;
  dict["index_bytes"] = tier.index_bytes;
  dict["pinned_bytes"] = tier.pinned_bytes;
  dict["blocks"] = tier.blocks;
  dict["hits"] = tier.hits;
  dict["misses"] = tier.misses;
  dict["read_bytes"] = tier.read_bytes;
  dict["writes"] = tier.writes;
  dict["written_bytes"] = tier.written_bytes;
  dict["evictions"] = tier.evictions;
  dict["corrupt"] = tier.corrupt;
  dict["io_errors"] = tier.io_errors;
  dict["recovered"] = tier.recovered;
  dict["device_reads"] = tier.device_reads;
  dict["device_writes"] = tier.device_writes;
  dict["over_budget"] = tier.over_budget;
  return dict;
}

nb::dict TenantTierDict(const TenantTierStats& tier) {
  nb::dict dict;
  dict["name"] = Text(tier.name);
  dict["quota_bytes"] = tier.quota_bytes;
  dict["used_bytes"] = tier.used_bytes;
  dict["blocks"] = tier.blocks;
  dict["evictions"] = tier.evictions;
  return dict;
}

nb::dict TenantDict(const TenantStats& tenant) {
  nb::dict dict;
  dict["name"] = Text(tenant.name);
  dict["lookup_keys"] = tenant.lookup_keys;
  dict["lookup_hits"] = tenant.lookup_hits;
  dict["hits"] = tenant.hits;
  dict["misses"] = tenant.misses;
  dict["puts"] = tenant.puts;
  dict["rejected"] = tenant.rejected;
  dict["tiers"] = MakeList(tenant.tiers, TenantTierDict);
  return dict;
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

nb::dict StatsDict(const Stats& stats) {
  nb::dict dict;
  dict["role"] = Text(stats.role);
  dict["notice"] = Text(stats.notice);
  dict["owner_pid"] = stats.owner_pid;
  dict["epoch"] = stats.epoch;
  dict["clients"] = stats.clients;
  dict["lookup_keys"] = stats.lookup_keys;
  dict["lookup_hits"] = stats.lookup_hits;
  dict["hits"] = stats.hits;
  dict["misses"] = stats.misses;
  dict["puts"] = stats.puts;
  dict["rejected"] = stats.rejected;
  dict["timeouts"] = stats.timeouts;
  dict["corrupt"] = stats.corrupt;
  dict["io_errors"] = stats.io_errors;
  dict["size_mismatches"] = stats.size_mismatches;
  dict["promotions"] = stats.promotions;
  dict["shared_reads"] = stats.shared_reads;
  dict["lost_writes"] = stats.lost_writes;
  dict["write_behind_bytes"] = stats.write_behind_bytes;
  dict["tiers"] = MakeList(stats.tiers, TierDict);
  dict["tenants"] = MakeList(stats.tenants, TenantDict);
  return dict;
}

}  // namespace kvtier::python

#include "bindings/umbp.h"

#include <linux/mman.h>
#include <numaif.h>
#include <sys/mman.h>

#include <array>
#include <bit>

#include "base/filesystem.h"
#include "config/umbp.h"

namespace kvtier::python {
namespace {

nb::bytes BytesOf(const std::string& text) { return nb::bytes(text.data(), text.size()); }

std::string StringOf(nb::handle bytes) {
  const auto held = nb::cast<nb::bytes>(bytes);
  return {held.c_str(), held.size()};
}

nb::list ListUmbpTable() {
  constexpr std::array kKinds = {"text", "whole", "share", "flag", "choice"};
  nb::list rows;
  for (const config::UmbpSection& section : config::UmbpTable()) {
    for (const auto& [name, form, fallback, text, alias] : section.variables) {
      rows.append(nb::make_tuple(Text(name), Text(alias), kKinds.at(static_cast<size_t>(form.kind)),
                                 Text(form.choices), Text(fallback), Text(text),
                                 Text(section.title), section.effective));
    }
  }
  return rows;
}

nb::dict ListUmbpVariables() {
  nb::dict settings;
  for (const auto& [name, value] : config::ReadUmbpVariables(config::Environment::OfThisProcess()))
    settings[Text(name)] = BytesOf(value);
  return settings;
}

nb::tuple ConfigFromUmbp(const nb::dict& given, bool server, nb::handle program,
                         nb::handle python) {
  config::UmbpSettings settings;
  for (const auto [name, value] : given) settings[StringOf(name)] = StringOf(value);
  const auto environment =
      config::Environment::OfThisProcess({StringOf(program), StringOf(python)});
  const Config config = CallCore([&] {
    using enum config::UmbpCaller;
    return config::TranslateUmbp(settings, server ? kServer : kClient, environment);
  });
  return nb::make_tuple(config, BytesOf(config.host.socket));
}

nb::bytes FindUmbpFolder(bool make) {
  const std::filesystem::path folder = config::UmbpFolder(config::Environment::OfThisProcess());
  if (make) CallCore([&] { return MakePrivateDirectory(folder); });
  return BytesOf(folder);
}

/// Returns false if the memory cannot be bound to `numa_node`.
bool PlaceMemory(uintptr_t address, size_t size, int numa_node, bool prefault) {
  const GilRelease release;
  void* data = std::bit_cast<void*>(address);
  std::array<unsigned long, 16> nodes{};
  bool bound = numa_node < 0;
  if (!bound && numa_node < 1024) {
    nodes.at(numa_node / 64) = 1UL << numa_node % 64;
    bound = mbind(data, size, MPOL_BIND, nodes.data(), 1025, 0) == 0;
  }
  if (prefault) madvise(data, size, MADV_POPULATE_WRITE);
  return bound;
}

}  // namespace

void BindUmbp(nb::module_& module) {
  module.def("umbp_table", &ListUmbpTable)
      .def("umbp_variables", &ListUmbpVariables)
      .def("umbp_config", &ConfigFromUmbp)
      .def("umbp_folder", &FindUmbpFolder)
      .def("place_memory", &PlaceMemory);
}

}  // namespace kvtier::python

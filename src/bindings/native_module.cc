#include <nanobind/stl/unique_ptr.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "bindings/addresses.h"
#include "bindings/interpreter.h"
#include "bindings/loans.h"
#include "bindings/python_store.h"
#include "bindings/reader.h"
#include "bindings/results.h"
#include "bindings/store_methods.h"
#include "bindings/umbp.h"
#include "bindings/umbp_trace.h"
#include "config/environment.h"
#include "net/credentials.h"

namespace kvtier::python {
namespace {

std::string ToString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

ConfigDefaults DefaultsWith(const nb::bytes& program, const nb::bytes& python) {
  return {.executable = ToString(program), .python = ToString(python)};
}

Namespace FromFields(const nb::dict& fields) {
  std::map<std::string, std::string> map;
  for (const auto [name, value] : fields) {
    map.emplace(ToString(nb::cast<nb::bytes>(name)), ToString(nb::cast<nb::bytes>(value)));
  }
  return Namespace::FromFields(map);
}

/// What kvtier.open() and kvtier.cluster are made of. None of it is public.
void BindOpening(nb::module_& module) {
  nb::class_<Config>(module, "Config", nb::is_final())
      .def_static("default",
                  [](const nb::bytes& program, const nb::bytes& python) {
                    return CallCore([defaults = DefaultsWith(program, python)] {
                      return LoadConfig(defaults);
                    });
                  })
      .def_static(
          "load",
          [](const nb::bytes& path, const nb::bytes& program, const nb::bytes& python) {
            return CallCore([file = ToString(path), defaults = DefaultsWith(program, python)] {
              return LoadConfig(file, defaults);
            });
          })
      .def_static(
          "parse",
          [](const nb::bytes& json, const nb::bytes& program, const nb::bytes& python) {
            return CallCore([text = ToString(json), defaults = DefaultsWith(program, python)] {
              return ParseConfig(text, defaults);
            });
          })
      .def("__str__", [](const Config& config) { return Text(FormatConfig(config)); });
  nb::class_<Namespace>(module, "Namespace", nb::is_final())
      .def_static("from_name", [](const nb::bytes& name) { return Namespace(ToString(name)); })
      .def_static("from_fields", &FromFields);
  nb::class_<net::Credentials>(module, "TokenFile", nb::is_final())
      .def_static(
          "follow",
          [](const nb::bytes& path) {
            return CallCore([file = std::filesystem::path(ToString(path))] {
              return net::Credentials::Load(
                  file.empty() ? config::Environment::OfThisProcess().DefaultTokenFile() : file,
                  /*make_token=*/false, {}, /*trusted_fabric=*/false);
            });
          })
      .def("current", [](const net::Credentials& credentials) {
        const std::string token = credentials.tokens->Current();
        return nb::bytes(token.data(), token.size());
      });
  module.def("open", [](const Config& config, const Namespace& name_space) {
    return std::make_unique<PythonStore>(CallCore([&] { return Store::Open(config, name_space); }));
  });
}

void BindModule(nb::module_& module) {
  // Daemon threads may hold stores at exit, which is no leak worth a warning in an engine's log.
  nb::set_leak_warnings(false);
  module.attr("__version__") = Text(Version());
  module.attr("MAX_KEY_BYTES") = kMaxKeyBytes;
  module.attr("MAX_BLOCK_BYTES") = kMaxBlockBytes;
  module.attr("MAX_OPEN_REQUESTS") = kMaxOpenRequests;
  BindErrors(module);
  BindResults(module);
  BindAddresses(module);
  BindLoans(module);
  BindReader(module);
  BindStore(module);
  BindUmbpTrace(module);
  BindOpening(module);
  BindUmbp(module);
}

}  // namespace
}  // namespace kvtier::python

NB_MODULE(_native, module) { kvtier::python::BindModule(module); }

// kvtier._bench: the harness of `kvtier bench`, with a driver that calls the public Python API.
// The harness runs without the GIL, and the driver takes it whenever it touches Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "cli/bench/driver.h"
#include "cli/command.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace kvtier::bench {
namespace {

/// Runs `action` with the GIL, and turns what it raises into an Error.
template <typename Action, typename T = std::invoke_result_t<Action>>
Result<T> WithPython(const Action& action) {
  const nb::gil_scoped_acquire gil;
  try {
    if constexpr (std::is_void_v<T>) {
      action();
      return {};
    } else {
      return action();
    }
  } catch (const std::exception& error) {
    return Fail(ErrorCode::kIo, "{}", error.what());
  }
}

nb::str ToKey(std::string_view key) { return nb::str(key.data(), key.size()); }

nb::object ToView(const Piece& piece) {
  PyObject* view = PyMemoryView_FromMemory(reinterpret_cast<char*>(piece.data),
                                           static_cast<Py_ssize_t>(piece.size), PyBUF_WRITE);
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

nb::object ToBuffer(std::span<const Piece> pieces) {
  if (pieces.size() == 1) return ToView(pieces.front());
  nb::list views;
  for (const Piece& piece : pieces) views.append(ToView(piece));
  return views;
}

Status ToStatus(nb::handle status) {
  if (nb::bool_(status)) return Status::kOk;
  const auto name = nb::cast<std::string>(status.attr("name"));
  for (const Status known : {Status::kMiss, Status::kCorrupt, Status::kSizeMismatch,
                             Status::kRejected, Status::kTimeout}) {
    if (StatusName(known) == name) return known;
  }
  return Status::kIoError;
}

TierStats ToTierStats(nb::handle tier) {
  const auto count = [&](const char* name) { return nb::cast<uint64_t>(tier[name]); };
  return {.access = nb::cast<std::string>(tier["access"]),
          .used_bytes = count("used_bytes"),
          .footprint_bytes = count("footprint_bytes"),
          .index_bytes = count("index_bytes"),
          .blocks = count("blocks"),
          .hits = count("hits")};
}

class PythonCall final : public Call {
 public:
  /// Needs the GIL.
  PythonCall(const nb::object& store, Op op, const Batch& batch)
      : store_(store), op_(op), key_count_(batch.keys.size()), objects_(std::in_place) {
    objects_->method = nb::str(OpName(op));
    for (const std::string_view key : batch.keys) objects_->keys.append(ToKey(key));
    for (size_t i = 0; i < batch.buffers.size(); ++i) {
      objects_->buffers.append(ToBuffer(batch.buffers[i]));
    }
    if (batch.lineage.parent) objects_->parent = ToKey(*batch.lineage.parent);
  }

  ~PythonCall() override {
    const nb::gil_scoped_acquire gil;
    objects_.reset();
  }

  void Run() override {
    auto& [method, keys, buffers, parent, answer] = *objects_;
    try {
      const auto call = store_.attr(method);
      answer = op_ == Op::kPut   ? call(keys, buffers, "parent"_a = parent)
               : op_ == Op::kGet ? call(keys, buffers)
                                 : call(keys);
    } catch (const nb::python_error& error) {
      raised_ = Fail(ErrorCode::kIo, "{}", error.what());
    }
  }

  Result<Statuses> Outcome() override {
    KVTIER_TRY(raised_);
    return WithPython([&] {
      const nb::object answer = std::move(objects_->answer);
      if (op_ == Op::kLookup) return PrefixStatuses(nb::cast<size_t>(answer), key_count_);
      Statuses statuses;
      for (const nb::handle status : answer) statuses.push_back(ToStatus(status));
      return statuses;
    });
  }

 private:
  struct Objects {
    nb::object method;
    nb::list keys;
    nb::list buffers;
    nb::object parent = nb::none();
    nb::object answer;
  };

  const nb::object& store_;
  const Op op_;
  const size_t key_count_;
  std::optional<Objects> objects_;  // Optional, so that they can be let go of under the GIL.
  Result<> raised_;
};

class PythonDriver final : public Driver {
 public:
  /// `open` takes the text of a config, and must outlive it.
  explicit PythonDriver(nb::handle open) : open_(open) {}
  PythonDriver(const PythonDriver&) = delete;
  PythonDriver& operator=(const PythonDriver&) = delete;
  ~PythonDriver() override {
    const nb::gil_scoped_acquire gil;
    store_.reset();
  }

  std::unique_ptr<Driver> Another() override { return std::make_unique<PythonDriver>(open_); }

  Result<> Open(const Config& config) override {
    return WithPython([&] { store_ = open_(FormatConfig(config)); });
  }

  Result<> Close() override {
    return WithPython([&] {
      if (const nb::object store = std::move(store_); store.is_valid()) store.attr("close")();
    });
  }

  Result<> Flush() override {
    return WithPython([&] { store_.attr("flush")(); });
  }

  Result<> Clear() override {
    return WithPython([&] { store_.attr("clear")(); });
  }

  Result<std::vector<TierStats>> Tiers() override {
    return WithPython([&] {
      const nb::object listed = store_.attr("stats")()["tiers"];
      std::vector<TierStats> tiers;
      for (const nb::handle tier : listed) tiers.push_back(ToTierStats(tier));
      return tiers;
    });
  }

  std::unique_ptr<Call> Prepare(Op op, const Batch& batch) override {
    const nb::gil_scoped_acquire gil;
    return std::make_unique<PythonCall>(store_, op, batch);
  }

  // A Python thread holds the GIL from one call to the next, and only the store lets go of it.
  void AsCaller(const std::function<void()>& calls) override {
    const nb::gil_scoped_acquire gil;
    calls();
  }

 private:
  const nb::handle open_;
  nb::object store_;
};

int Run(std::vector<std::string> arguments, const nb::callable& open) {
  PythonDriver driver(open);
  const nb::gil_scoped_release released;
  return RunCommand(std::move(arguments), &driver);
}

}  // namespace
}  // namespace kvtier::bench

NB_MODULE(_bench, module) { module.def("run", &kvtier::bench::Run, "arguments"_a, "open_store"_a); }

#include "bindings/python_store.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace kvtier::python {
namespace {

using Seconds = std::chrono::duration<double>;

/// Python runs signal handlers only when asked, so a long poll is cut into slices.
constexpr Seconds kSignalInterval{0.05};

}  // namespace

PythonStore::~PythonStore() {
  // Closing flushes. It also finishes the requests, so it must come before their batches go.
  const GilRelease release;
  store_.reset();
}

std::vector<Completion> PythonStore::Poll(double timeout_s) {
  if (std::isnan(timeout_s) || timeout_s < 0) {
    Raise(PyExc_ValueError, "timeout must be 0 or more seconds, not {}", timeout_s);
  }
  const auto start = std::chrono::steady_clock::now();
  Seconds left{timeout_s};
  while (true) {
    const auto slice = std::chrono::ceil<std::chrono::nanoseconds>(std::min(left, kSignalInterval));
    std::vector<Completion> done = CallCore([&] { return store_->Poll(slice); });
    for (const Completion& completion : done) Meet(completion.ticket);
    left = Seconds(timeout_s) - (std::chrono::steady_clock::now() - start);
    if (!done.empty() || left <= Seconds::zero()) return done;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

Completion PythonStore::Wait(Ticket ticket) {
  Completion done = CallCore([&] { return store_->Wait(ticket); });
  Meet(ticket);
  return done;
}

void PythonStore::Close() {
  ++closing_threads_;
  const Result<> result = [&] {
    const GilRelease release;
    return store_->Close();
  }();
  // A second Close() may return while the first still waits for requests to finish.
  if (--closing_threads_ == 0) {
    closed_ = true;
    const auto finished = std::exchange(requests_, {});
  }
  if (!result) throw Failure(result.error());
}

void PythonStore::Meet(Ticket ticket, std::unique_ptr<Batch> batch) {
  if (closed_) return;
  // Dropping a batch can run Python code that calls this store, so it leaves the map first.
  const auto earlier = requests_.extract(ticket);
  if (earlier.empty()) requests_.emplace(ticket, std::move(batch));
}

}  // namespace kvtier::python

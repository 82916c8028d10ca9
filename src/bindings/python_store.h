#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings/batch.h"
#include "bindings/interpreter.h"
#include "kvtier/store.h"

namespace kvtier::python {

/// kvtier.Store: a Store, and the buffers of its submitted requests. The GIL guards its state.
class PythonStore {
 public:
  explicit PythonStore(Store store) : store_(std::make_unique<Store>(std::move(store))) {}
  PythonStore(const PythonStore&) = delete;
  PythonStore& operator=(const PythonStore&) = delete;
  ~PythonStore();

  [[nodiscard]] Store& core() { return *store_; }

  /// Runs `submit` without the GIL, and keeps `batch`, which may be null, until its request is
  /// handed back.
  template <typename Call>
  Ticket Submit(std::unique_ptr<Batch> batch, const Call& submit) {
    const Ticket ticket = CallCore(submit);
    Meet(ticket, std::move(batch));
    return ticket;
  }

  std::vector<Completion> Poll(double timeout_s);
  Completion Wait(Ticket ticket);
  void Close();

 private:
  /// Called twice for a ticket: once it is submitted and once it is handed back. A polling thread
  /// can get the GIL before the submitting one, so whichever comes second drops the batch.
  void Meet(Ticket ticket, std::unique_ptr<Batch> batch = nullptr);

  std::unique_ptr<Store> store_;
  std::unordered_map<Ticket, std::unique_ptr<Batch>> requests_;
  size_t closing_threads_ = 0;
  bool closed_ = false;
};

}  // namespace kvtier::python

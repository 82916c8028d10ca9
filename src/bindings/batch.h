#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "bindings/addresses.h"
#include "bindings/array.h"
#include "bindings/exports.h"
#include "bindings/interpreter.h"
#include "kvtier/buffers.h"

namespace kvtier::python {

enum class Access : uint8_t { kRead, kWrite };

/// The `buffers` of a call as a BufferList, with a hold on all the memory that it names.
/// Make and destroy it with the GIL held.
class Batch {
 public:
  /// `stream` is the call's argument, which may be None. `offsets` is that of get_ranges(), or null
  /// for whole blocks.
  Batch(nb::handle buffers, size_t keys, Access access, nb::handle stream, nb::handle offsets = {});

  [[nodiscard]] BufferList& list() { return list_; }

 private:
  class Placement;

  void AddAddresses(const Addresses& addresses, nb::handle offsets);
  void AddObjects(const nb::tuple& blocks, nb::handle offsets);
  void AddBlock(nb::handle block, nb::handle offsets);
  void AddPiece(nb::handle piece, Placement& placement);
  void AddStrided(const Array& array, Array::Runs runs, uint64_t offset);
  /// Checks that a piece is where the others are, and takes the call's stream from it.
  void Locate(const Array& array);
  void SetKind(MemoryKind kind);

  Access access_;
  Exports exports_;
  BufferList list_;
  bool memory_known_ = false;
  bool stream_given_;
  std::optional<uintptr_t> stream_;
  std::optional<int32_t> gpu_;
};

}  // namespace kvtier::python

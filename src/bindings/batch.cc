#include "bindings/batch.h"

#include <utility>
#include <vector>

#include "bindings/integers.h"
#include "bindings/streams.h"
#include "kvtier/store.h"

namespace kvtier::python {
namespace {

// Each run of a strided buffer costs a Piece. Past these limits the list would rival the data in
// size, and the caller's own contiguous copy is far faster.
constexpr uint64_t kShortRunBytes = 64;
constexpr uint64_t kMaxShortRuns = 4096;

/// The item of an optional tuple, or null.
nb::handle ItemOf(nb::handle tuple, size_t index) {
  return tuple.is_valid() ? PyTuple_GET_ITEM(tuple.ptr(), index) : nullptr;
}

}  // namespace

/// Says where in its block each piece lies.
class Batch::Placement {
 public:
  /// `offsets` is null, the first piece's offset, or one offset for each piece.
  Placement(nb::handle offsets, size_t pieces) {
    if (offsets.is_valid()) Read(offsets, pieces);
  }

  uint64_t Place(uint64_t size) {
    const uint64_t offset = each_.empty() ? next_ : each_[placed_++];
    if (__builtin_add_overflow(offset, size, &next_)) {
      Raise(PyExc_ValueError, "{} bytes at offset {} pass 64 bits", size, offset);
    }
    return offset;
  }

 private:
  void Read(nb::handle offsets, size_t pieces) {
    if (PyLong_Check(offsets.ptr())) {
      next_ = ReadInteger(offsets, "offsets");
      return;
    }
    Integers given = ReadIntegers(offsets, "offsets");
    if (given.shape.empty()) {
      next_ = given.values[0];
    } else if (given.shape.size() == 1 && given.shape[0] == pieces) {
      each_ = std::move(given.values);
    } else {
      Raise(PyExc_ValueError, "a block of {} pieces needs one offset or a flat list of {}", pieces,
            pieces);
    }
  }

  std::vector<uint64_t> each_;
  size_t placed_ = 0;
  uint64_t next_ = 0;
};

Batch::Batch(nb::handle buffers, size_t keys, Access access, nb::handle stream, nb::handle offsets)
    : access_(access), stream_given_(!stream.is_none()) {
  if (stream_given_) stream_ = ReadStream(stream, "stream");
  nb::object offset_rows;
  if (offsets.is_valid()) offset_rows = SnapshotPerKey(offsets, "offsets", keys);
  if (nb::isinstance<Addresses>(buffers)) {
    const auto& addresses = nb::cast<const Addresses&>(buffers);
    ExpectOnePerKey("buffers", addresses.size(), keys);
    AddAddresses(addresses, offset_rows);
  } else {
    AddObjects(SnapshotPerKey(buffers, "buffers", keys), offset_rows);
  }
  list_.set_stream(stream_.value_or(kDefaultStream));
}

void Batch::AddAddresses(const Addresses& addresses, nb::handle offsets) {
  SetKind(stream_given_ ? MemoryKind::kGpu : MemoryKind::kDetect);
  list_.Reserve(addresses.size(), addresses.piece_count());
  for (size_t block = 0; block < addresses.size(); ++block) {
    list_.StartBlock();
    Placement placement(ItemOf(offsets, block), addresses[block].size());
    for (const Addresses::Run run : addresses[block]) {
      list_.AppendAt(placement.Place(run.size()), run.data(), run.size());
    }
  }
}

void Batch::AddObjects(const nb::tuple& blocks, nb::handle offsets) {
  const size_t count = blocks.size();
  list_.Reserve(count, count);
  for (size_t block = 0; block < count; ++block) {
    try {
      AddBlock(ItemOf(blocks, block), ItemOf(offsets, block));
    } catch (const Failure& failure) {
      Raise(failure.type(), "buffers[{}]: {}", block, failure.what());
    }
  }
}

void Batch::AddBlock(nb::handle block, nb::handle offsets) {
  list_.StartBlock();
  if (PyList_Check(block.ptr()) || PyTuple_Check(block.ptr())) {
    const nb::tuple pieces = Snapshot(block, "pieces");
    Placement placement(offsets, pieces.size());
    for (const nb::handle piece : pieces) AddPiece(piece, placement);
  } else {
    Placement placement(offsets, 1);
    AddPiece(block, placement);
  }
}

void Batch::AddPiece(nb::handle piece, Placement& placement) {
  const auto array = exports_.Borrow(piece, stream_.value_or(kDefaultStream));
  if (!array) {
    Raise(PyExc_TypeError,
          "{} has neither the buffer protocol nor DLPack nor __cuda_array_interface__",
          TypeName(piece));
  }
  if (array->read_only && access_ == Access::kWrite) {
    Raise(PyExc_TypeError, "cannot read into a read-only {}", TypeName(piece));
  }
  const Array::Runs runs = array->FindRuns();
  if (runs.run_bytes > 0) Locate(*array);
  if (runs.outer_axes == 0) {
    list_.AppendAt(placement.Place(runs.run_bytes), array->data, runs.run_bytes);
  } else {
    AddStrided(*array, runs, placement.Place(array->SizeBytes()));
  }
}

void Batch::AddStrided(const Array& array, Array::Runs runs, uint64_t offset) {
  const uint64_t size = array.SizeBytes();
  if (size > kMaxBlockBytes) {
    Raise(PyExc_ValueError, "{} bytes is more than a block's limit of {}", size, kMaxBlockBytes);
  }
  if (runs.run_bytes < kShortRunBytes && size / runs.run_bytes > kMaxShortRuns) {
    Raise(PyExc_ValueError, "it is {} separate runs of {} bytes; pass a C-contiguous array",
          size / runs.run_bytes, runs.run_bytes);
  }
  if (access_ == Access::kWrite && !array.ItemsAreDistinct()) {
    Raise(PyExc_ValueError, "cannot read into an array whose items overlap in memory");
  }
  array.ForEach(runs.outer_axes, [&](const std::byte* run) {
    list_.AppendAt(offset, run, runs.run_bytes);
    offset += runs.run_bytes;
  });
}

void Batch::Locate(const Array& array) {
  if (array.memory != list_.kind()) {
    if (memory_known_) Raise(PyExc_ValueError, "one call cannot mix host and GPU buffers");
    SetKind(array.memory);
  }
  memory_known_ = true;
  if (array.memory == MemoryKind::kHost) {
    // Ignoring it would let a put read pinned memory that the stream has yet to fill.
    if (stream_given_) Raise(PyExc_ValueError, "it is host memory, but stream is for GPU buffers");
    return;
  }
  if (!gpu_) gpu_ = array.gpu;
  if (gpu_ && array.gpu && gpu_ != array.gpu) {
    Raise(PyExc_ValueError, "it is on GPU {}, and an earlier one on GPU {}; make a call for each",
          *array.gpu, *gpu_);
  }
  if (!stream_) stream_ = array.stream;
  if (!stream_given_ && array.stream && stream_ != array.stream) {
    Raise(PyExc_ValueError,
          "it is not on the stream of the earlier ones; pass a stream that comes after them all");
  }
}

void Batch::SetKind(MemoryKind kind) {
  // No piece has been added, so the list holds only empty blocks.
  BufferList list(kind);
  while (list.size() < list_.size()) list.StartBlock();
  list_ = std::move(list);
}

}  // namespace kvtier::python

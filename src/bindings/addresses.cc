#include "bindings/addresses.h"

#include <fmt/format.h>

#include <bit>
#include <cstdint>

#include "bindings/integers.h"

namespace kvtier::python {
namespace {

/// Integers seen as a matrix, with missing leading axes of length 1, as NumPy broadcasts.
struct Matrix {
  explicit Matrix(const Integers& integers)
      : values(integers.values),
        rows(integers.shape.size() == 2 ? integers.shape.front() : 1),
        columns(integers.shape.empty() ? 1 : integers.shape.back()) {}

  [[nodiscard]] bool BroadcastsTo(const Matrix& other) const {
    return (rows == 1 || rows == other.rows) && (columns == 1 || columns == other.columns);
  }

  [[nodiscard]] uint64_t At(size_t row, size_t column) const {
    return values[(rows == 1 ? 0 : row * columns) + (columns == 1 ? 0 : column)];
  }

  std::span<const uint64_t> values;
  size_t rows;
  size_t columns;
};

std::vector<Addresses::Run> PairUp(const Integers& addresses, const Integers& sizes) {
  const Matrix address_grid(addresses);
  const Matrix size_grid(sizes);
  if (!size_grid.BroadcastsTo(address_grid)) {
    Raise(PyExc_ValueError, "sizes of shape ({}) do not broadcast to addresses of shape ({})",
          fmt::join(sizes.shape, ", "), fmt::join(addresses.shape, ", "));
  }
  std::vector<Addresses::Run> pieces;
  pieces.reserve(addresses.values.size());
  for (size_t row = 0; row < address_grid.rows; ++row) {
    for (size_t column = 0; column < address_grid.columns; ++column) {
      const uint64_t address = address_grid.At(row, column);
      const uint64_t size = size_grid.At(row, column);
      if (size > 0 && (address == 0 || address + size < address)) {
        Raise(PyExc_ValueError, "piece {} is not memory: {} bytes at address {:#x}", pieces.size(),
              size, address);
      }
      pieces.emplace_back(std::bit_cast<const std::byte*>(address), size);
    }
  }
  return pieces;
}

std::vector<uint64_t> PiecesPerBlock(const Integers& addresses, nb::handle counts) {
  const bool matrix = addresses.shape.size() == 2;
  if (counts.is_none()) {
    return std::vector<uint64_t>(addresses.shape[0], matrix ? addresses.shape[1] : 1);
  }
  if (matrix) Raise(PyExc_ValueError, "counts needs one-dimensional addresses");
  const Integers given = ReadIntegers(counts, "counts");
  if (given.shape.size() == 2) Raise(PyExc_ValueError, "counts has more than one dimension");
  if (given.shape.size() == 1) return given.values;
  const uint64_t each = given.values[0];
  if (each == 0) Raise(PyExc_ValueError, "counts must be at least 1");
  return std::vector<uint64_t>(addresses.values.size() / each, each);
}

}  // namespace

Addresses::Addresses(nb::handle addresses, nb::handle sizes, nb::handle counts) : starts_{0} {
  const Integers numbers = ReadIntegers(addresses, "addresses");
  if (numbers.shape.empty()) Raise(PyExc_TypeError, "addresses must be an array, not one integer");
  pieces_ = PairUp(numbers, ReadIntegers(sizes, "sizes"));
  for (const uint64_t count : PiecesPerBlock(numbers, counts)) {
    if (count > pieces_.size() - starts_.back()) {
      Raise(PyExc_ValueError, "counts add up to more than the {} addresses", pieces_.size());
    }
    starts_.push_back(starts_.back() + count);
  }
  if (starts_.back() != pieces_.size()) {
    Raise(PyExc_ValueError, "counts cover {} of the {} addresses", starts_.back(), pieces_.size());
  }
}

void BindAddresses(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Addresses>(module, "Addresses", nb::is_final(),
                        "Buffers given as integer arrays of addresses and sizes. The caller keeps "
                        "the memory valid.")
      .def(nb::init<nb::handle, nb::handle, nb::handle>(), "addresses"_a, "sizes"_a,
           "counts"_a = nb::none())
      .def("__len__", &Addresses::size);
}

}  // namespace kvtier::python

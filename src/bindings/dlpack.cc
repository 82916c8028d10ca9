#include "bindings/dlpack.h"

#include <nanobind/ndarray.h>

#include <bit>
#include <cstdint>
#include <utility>

#include "bindings/streams.h"

namespace kvtier::python {

// The two layouts below are fixed by DLPack 1.x. Debian 12's header is older than both.

/// DLManagedTensorVersioned.
struct TensorImporter::Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// DLPackExchangeAPI, which exports a tensor without running any Python code.
struct TensorImporter::Exchange {
  uint32_t major;
  uint32_t minor;
  const void* older;
  const void* allocator;
  int (*export_tensor)(void* object, Versioned** out);
  const void* import_tensor;
  const void* view_tensor;
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

namespace {

using nb::dlpack::dtype_code;
using nb::literals::operator""_a;

constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

MemoryKind KindOf(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value:
      return MemoryKind::kHost;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return MemoryKind::kGpu;
    default:
      Raise(PyExc_ValueError,
            "it is on DLPack device type {}, which is neither the host nor a CUDA GPU; copy it to "
            "host memory first",
            device.device_type);
  }
}

ItemKind KindOf(nb::dlpack::dtype type) {
  if (type.lanes != 1) return ItemKind::kOther;
  if (dtype_code{type.code} == dtype_code::Int) return ItemKind::kSigned;
  return dtype_code{type.code} == dtype_code::UInt ? ItemKind::kUnsigned : ItemKind::kOther;
}

/// torch conjugates and negates lazily, with a bit that DLPack drops, so the memory of such a
/// tensor is not its value. Only complex tensors and their strided `imag` views carry the bits.
void RefuseLazySigns(nb::handle object, const Array& array, nb::dlpack::dtype type) {
  const bool suspect = dtype_code{type.code} == dtype_code::Complex ||
                       std::cmp_equal(array.FindRuns().run_bytes, array.item_bytes);
  if (!suspect) return;
  for (const char* query : {"is_conj", "is_neg"}) {
    if (nb::hasattr(object, query) && object.attr(query)().is(Py_True)) {
      Raise(PyExc_ValueError, "the tensor is a lazy view ({}() is true); pass a clone()", query);
    }
  }
}

Array Describe(const nb::dlpack::dltensor& tensor, nb::handle object) {
  const int item_bits = tensor.dtype.bits * tensor.dtype.lanes;
  if (item_bits % 8 != 0) {
    Raise(PyExc_TypeError, "items of {} bits are not whole bytes; view them as uint8", item_bits);
  }
  Array array{.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
              .item_bytes = item_bits / 8,
              .shape = {tensor.shape, static_cast<size_t>(tensor.ndim)},
              .strides = tensor.strides,
              .stride_unit_bytes = item_bits / 8,
              .item_kind = KindOf(tensor.dtype),
              .memory = KindOf(tensor.device)};
  // Managed memory's device id is always 0.
  if (tensor.device.device_type == nb::device::cuda::value) array.gpu = tensor.device.device_id;
  if (tensor.data == nullptr && array.SizeBytes() > 0) {
    Raise(PyExc_ValueError, "this {} has no memory of its own", TypeName(object));
  }
  RefuseLazySigns(object, array, tensor.dtype);
  return array;
}

template <typename... Options>
nb::object RequestCapsule(nb::handle object, const Options&... options) {
  // torch exports nothing that autograd tracks, but a detached tensor is the same memory.
  const bool tracked = nb::getattr(object, "requires_grad", Py_False).is(Py_True);
  const nb::object source = tracked ? object.attr("detach")() : nb::borrow(object);
  try {
    return source.attr("__dlpack__")("max_version"_a = nb::make_tuple(kMajorVersion, 0),
                                     Options(options)...);
  } catch (const nb::python_error& error) {
    // The protocol's way to tell a producer from before 1.0.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return source.attr("__dlpack__")(Options(options)...);
}

}  // namespace

void TensorImporter::Deleter::operator()(Versioned* tensor) const {
  if (tensor->deleter != nullptr) tensor->deleter(tensor);
}

std::optional<Array> TensorImporter::Import(nb::handle object, uintptr_t stream) {
  if (const Exchange* exchange = FindExchange(object.type())) {
    return ImportDirectly(object, *exchange);
  }
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  return ImportCapsule(object, stream);
}

Array TensorImporter::ImportDirectly(nb::handle object, const Exchange& exchange) {
  Versioned* exported = nullptr;
  if (exchange.export_tensor(object.ptr(), &exported) != 0) throw nb::python_error();
  tensors_.push_back(std::unique_ptr<Versioned, Deleter>(exported));
  Array array = DescribeVersioned(*exported, object);
  if (array.memory == MemoryKind::kHost) return array;
  const nb::dlpack::device device = exported->tensor.device;
  if (last_gpu_ != device.device_id) {
    void* stream = nullptr;
    if (exchange.current_stream(device.device_type, device.device_id, &stream) != 0) {
      throw nb::python_error();
    }
    last_gpu_ = device.device_id;
    last_stream_ = Canonical(std::bit_cast<uintptr_t>(stream));
  }
  array.stream = last_stream_;
  return array;
}

const TensorImporter::Exchange* TensorImporter::FindExchange(nb::handle type) {
  if (type.is(last_type_)) return last_exchange_;
  last_type_ = nb::borrow(type);
  last_exchange_ = nullptr;
  last_gpu_.reset();
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName)) {
    const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (exchange->major == kMajorVersion) last_exchange_ = exchange;
  }
  return last_exchange_;
}

Array TensorImporter::ImportCapsule(nb::handle object, uintptr_t stream) {
  // A host array refuses any stream, and a GPU array needs one: torch orders nothing without it.
  // Asking each array for its device first would cost as much as exporting it.
  const auto import_on_stream = [&] {
    const uintptr_t handle = stream == kDefaultStream ? kDefaultStreamAlias : stream;
    Array array = Unwrap(RequestCapsule(object, "stream"_a = handle), object);
    if (array.memory == MemoryKind::kGpu) array.stream = stream;
    last_gpu_ = array.gpu;
    return array;
  };
  if (last_gpu_) {
    try {
      return import_on_stream();
    } catch (const nb::python_error&) {
      last_gpu_.reset();  // Either this one is on the host, or the error comes again below.
    }
  }
  const Array array = Unwrap(RequestCapsule(object), object);
  return array.memory == MemoryKind::kHost ? array : import_on_stream();
}

Array TensorImporter::Unwrap(nb::object owner, nb::handle object) {
  // The capsule is never marked as used, so it frees the tensor itself.
  PyObject* capsule = capsules_.emplace_back(std::move(owner)).ptr();
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule, kName)) {
    return DescribeVersioned(*static_cast<Versioned*>(PyCapsule_GetPointer(capsule, kName)),
                             object);
  }
  // The unversioned struct starts with its tensor.
  const void* tensor = PyCapsule_GetPointer(capsule, "dltensor");
  if (tensor == nullptr) throw nb::python_error();
  return Describe(*static_cast<const nb::dlpack::dltensor*>(tensor), object);
}

Array TensorImporter::DescribeVersioned(const Versioned& tensor, nb::handle object) {
  if (tensor.major != kMajorVersion) {
    Raise(PyExc_TypeError, "DLPack version {} is not supported", tensor.major);
  }
  Array array = Describe(tensor.tensor, object);
  // What a get wrote into a copy would never reach the caller.
  array.read_only = (tensor.flags & (kReadOnlyFlag | kCopiedFlag)) != 0;
  return array;
}

}  // namespace kvtier::python

"""Memory and streams of the stand-in driver (tests/gpu/double), and array types over them.

Importing this loads that driver for good.
"""

import ctypes
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

cuda = ctypes.CDLL(Path(__file__).parents[2] / "build/dev/cuda-double/libcuda.so.1")
assert cuda.cuInit(0) == 0

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CPU, CUDA, CUDA_HOST, ROCM = 1, 2, 3, 10  # DLPack's device types.


def use_gpu(ordinal):
    context = c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), ordinal) == 0
    assert cuda.cuCtxSetCurrent(context) == 0


def new_stream():
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 1) == 0
    return stream.value


class Memory:
    """GPU memory, which the CPU cannot touch."""

    def __init__(self, data, gpu=0):
        address = c_uint64()
        use_gpu(gpu)
        assert cuda.cuMemAlloc_v2(byref(address), c_size_t(len(data))) == 0
        assert cuda.cuMemcpy(address, data, c_size_t(len(data))) == 0
        use_gpu(0)
        self.address, self.size, self.gpu = address.value, len(data), gpu

    def read(self):
        data = ctypes.create_string_buffer(self.size)
        use_gpu(self.gpu)
        assert cuda.cuCtxSynchronize() == 0
        assert cuda.cuMemcpy(data, c_uint64(self.address), c_size_t(self.size)) == 0
        use_gpu(0)
        return data.raw

    def fill_late(self, value, stream):
        assert cuda.DoubleDelay(c_void_p(stream), 50) == 0
        address, size = c_uint64(self.address), c_size_t(self.size)
        assert cuda.cuMemsetD8Async(address, value, size, c_void_p(stream)) == 0


class Interface:
    def __init__(self, memory, **entries):
        self.__cuda_array_interface__ = {
            "shape": (memory.size,),
            "typestr": "|u1",
            "data": (memory.address, False),
            "version": 3,
        } | entries


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, for one axis of bytes."""

    _fields_ = (
        *[("major", c_int32), ("minor", c_int32), ("context", c_void_p), ("deleter", c_void_p)],
        *[("flags", c_uint64), ("data", c_void_p), ("device_type", c_int32), ("gpu", c_int32)],
        *[("ndim", c_int32), ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", ctypes.POINTER(c_int64)), ("strides", c_void_p), ("offset", c_uint64)],
    )


class Capsules:
    """Exports through `__dlpack__`. Like torch, it orders nothing unless it is given a stream."""

    def __init__(self, memory, stream=0, device_type=CUDA):
        self.stream = stream
        self.given = []
        self.tensor = Versioned(major=1, data=memory.address, ndim=1, code=1, bits=8, lanes=1)
        self.tensor.device_type, self.tensor.gpu = device_type, memory.gpu
        self.tensor.shape = ctypes.pointer(c_int64(memory.size))

    def __dlpack__(self, *, stream=-1, max_version=None):
        if stream != -1:
            assert self.tensor.device_type == CUDA
            self.given.append(stream)
            assert cuda.cuStreamSynchronize(c_void_p(self.stream)) == 0
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor_versioned", None)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(c_void_p))
def _export(array, out):
    out[0] = ctypes.addressof(array.tensor)
    Exchanged.current_stream = array.stream
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, c_int32, c_int32, ctypes.POINTER(c_void_p))
def _current_stream(_device_type, _gpu, out):
    out[0] = Exchanged.current_stream
    return 0


# DLPackExchangeAPI: version 1.0, and then pointers.
_TABLE_NAME = b"dlpack_exchange_api"  # A capsule does not keep its name alive.
_table = (c_void_p * 7)(1)
_table[3], _table[6] = ctypes.cast(_export, c_void_p), ctypes.cast(_current_stream, c_void_p)


class Exchanged(Capsules):
    """Exports through DLPack's table of C functions, as torch does."""

    __dlpack__ = None
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(_table), _TABLE_NAME, None)

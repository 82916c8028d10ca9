import array
import ctypes
import mmap
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from support import OK, config, memory_tier, payload, read

import kvtier

DATA = payload(0, 48)


class OnlyDLPack:
    """Hides everything of an array but the protocol."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


class MarkedAsCuda(OldDLPack):
    """Host memory in a real capsule, with the device type that a CUDA tensor would have."""

    def __dlpack__(self, stream=None):
        capsule = super().__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_int32.from_address(get_pointer(capsule, b"dltensor") + 8).value = 2
        return capsule


def frozen(source):
    source.flags.writeable = False
    return source


BUFFERS = {
    "bytearray": lambda: bytearray(48),
    "unaligned": lambda: memoryview(bytearray(51))[3:],
    "array": lambda: array.array("d", [0] * 6),
    "mmap": lambda: mmap.mmap(-1, 48),
    "ctypes": lambda: (ctypes.c_int32 * 3 * 4)(),
    "numpy": lambda: np.zeros((2, 3, 4), np.float16),
    "numpy record": lambda: np.zeros(4, [("Offset", "i8"), ("O", "f4")]),
    "numpy without a format": lambda: np.zeros(6, "datetime64[s]"),
    "numpy scalar array": lambda: np.zeros((), "S48"),
    "torch bf16": lambda: torch.zeros(4, 6, dtype=torch.bfloat16),
    "torch fp8": lambda: torch.zeros(48, dtype=torch.float8_e4m3fn),
    "torch complex": lambda: torch.zeros(6, dtype=torch.complex64),
    "torch slice": lambda: torch.zeros(20)[5:17],
    "torch parameter": lambda: torch.nn.Parameter(torch.zeros(12)),
    "dlpack": lambda: OnlyDLPack(np.zeros(12, np.float32)),
    "old dlpack": lambda: OldDLPack(torch.zeros(12)),
    "pieces": lambda: [bytearray(7), torch.zeros(0), np.zeros(9, np.uint8), torch.zeros(8)],
    "tuple of pieces": lambda: (bytearray(47), bytearray(1)),
}


@pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
def test_every_kind_of_buffer_is_filled_and_read(store, make):
    buffer = make()
    store.put(["in"], [DATA])
    assert store.get(["in"], [buffer]) == [OK]
    assert store.put(["out"], [buffer]) == [OK]
    assert read(store, "out", 48) == DATA


def test_all_bf16_patterns_survive(any_store):
    bits = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    target = torch.zeros(1 << 16, dtype=torch.bfloat16)
    any_store.put(["a"], [bits.view(torch.bfloat16)])
    assert any_store.get(["a"], [target]) == [OK]
    assert torch.equal(target.view(torch.int16), bits)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_the_rows_of_one_array_are_a_batch(store, convert):
    source = np.arange(12).reshape(3, 4)
    target = np.zeros_like(source)
    store.put(["a", "b", "c"], convert(source))
    assert all(store.get(["c", "b", "a"], convert(target)))
    assert np.array_equal(target, source[::-1])


def test_a_block_is_gathered_and_scattered_over_hundreds_of_pieces(any_store):
    pieces = [payload(i, i + 1) for i in range(500)]
    whole = b"".join(pieces)
    targets = [bytearray(len(piece)) for piece in reversed(pieces)]
    any_store.put(["a"], [pieces])
    assert any_store.get(["a"], [targets]) == [OK]
    assert b"".join(targets) == whole


@given(st.data(), np_st.array_shapes(max_dims=4, max_side=5), st.sampled_from(["u1", "i2", "f8"]))
def test_strided_arrays_move_in_logical_c_order(data, shape, dtype):
    slices = tuple(data.draw(st.slices(side)) for side in shape)
    axes = data.draw(st.permutations(range(len(shape))))
    source = np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)
    target, expected = np.zeros_like(source), np.zeros_like(source)
    expected[slices] = source[slices]
    source_view, target_view = source[slices].transpose(axes), target[slices].transpose(axes)
    wrappers = [np.asarray, OnlyDLPack]
    if min(source_view.strides) >= 0:
        wrappers.append(torch.from_numpy)
    wrap = data.draw(st.sampled_from(wrappers))
    with kvtier.open(config(memory_tier(1))) as store:
        # The first piece keeps the block from being empty.
        store.put(["a"], [[b"!", wrap(source_view)]])
        assert read(store, "a", 1 + source_view.nbytes) == b"!" + source_view.tobytes()
        assert store.get(["a"], [[bytearray(1), wrap(target_view)]]) == [OK]
    assert np.array_equal(target, expected)


def test_a_fortran_array_is_not_stored_in_memory_order(store):
    source = np.asfortranarray(np.arange(6, dtype=np.uint8).reshape(2, 3))
    store.put(["a"], [source])
    assert read(store, "a", 6) == bytes(range(6))


def test_a_token_range_of_a_kv_tensor_needs_no_copy(store):
    cache = torch.randn(64, 128, 48, 8)
    restored = torch.zeros_like(cache)
    store.put(["a"], [cache[:, :, 16:32]])
    assert store.get(["a"], [restored[:, :, 16:32]]) == [OK]
    assert torch.equal(restored[:, :, 16:32], cache[:, :, 16:32])
    assert not restored[:, :, :16].any()


def test_a_broadcast_array_can_be_read_but_not_filled(store):
    broadcast = torch.arange(3, dtype=torch.uint8).expand(2, 3)
    store.put(["a"], [broadcast])
    assert read(store, "a", 6) == bytes([0, 1, 2, 0, 1, 2])
    with pytest.raises(ValueError, match="overlap"):
        store.get(["a"], [broadcast])


REFUSED = {
    "objects": (lambda: np.array([1, "a"], object), TypeError, "Python objects"),
    "record of objects": (lambda: np.zeros(2, "i4,O"), TypeError, "Python objects"),
    "heap strings": (lambda: np.array(["a"], np.dtypes.StringDType()), BufferError, "DLPack"),
    "tiny runs": (lambda: np.zeros((512, 512), order="F"), ValueError, "C-contiguous"),
    "vast broadcast": (lambda: np.broadcast_to(np.zeros(99), (1 << 40, 99)), ValueError, "limit"),
    "conjugate": (lambda: torch.ones(4, dtype=torch.cfloat).conj(), ValueError, "is_conj"),
    "negated": (lambda: torch.ones(4, dtype=torch.cfloat).conj().imag, ValueError, "is_neg"),
    "meta": (lambda: torch.zeros(4, device="meta"), (BufferError, RuntimeError), "meta"),
    "sparse": (lambda: torch.ones(4).to_sparse(), (BufferError, RuntimeError), "storage|stride"),
    "gpu": (lambda: MarkedAsCuda(np.zeros(4)), ValueError, "GPU"),
    "mixed": (lambda: [b"1", MarkedAsCuda(np.zeros(4))], ValueError, "mix host and GPU"),
}


@pytest.mark.parametrize(("make", "error", "message"), REFUSED.values(), ids=REFUSED)
def test_memory_that_is_not_the_value_is_refused(store, make, error, message):
    with pytest.raises(error, match=message):
        store.put(["a"], [make()])
    assert store.contains(["a"]) == [False]


@pytest.mark.parametrize(
    "target",
    [
        b"abc",
        memoryview(bytearray(3)).toreadonly(),
        frozen(np.zeros(3, "u1")),
        OnlyDLPack(frozen(np.zeros(3, "u1"))),
    ],
)
def test_a_read_only_target_is_refused(store, target):
    store.put(["a"], [b"xyz"])
    for call in (store.get, store.submit_get):
        with pytest.raises(TypeError, match="read-only"):
            call(["a"], [target])
    with pytest.raises(TypeError, match="read-only"):
        store.get_ranges(["a"], [target], [0])


def test_calls_leave_no_reference_behind_even_when_they_fail(store):
    key, plain, tensor, wrapped = str(12345), bytearray(8), torch.zeros(2), np.zeros(1)

    def references():
        return [sys.getrefcount(x) for x in (key, plain, tensor, wrapped)], tensor._use_count()

    before = references()
    store.put([key], [[plain, tensor, OnlyDLPack(wrapped), OldDLPack(wrapped)]])
    with pytest.raises(TypeError):
        store.get([key], [[plain, tensor, OnlyDLPack(wrapped), None]])
    assert references() == before


def test_an_exporter_that_empties_the_arguments_does_no_harm(store):
    class Meddler(OnlyDLPack):
        def __dlpack__(self, **options):
            for argument in (keys, pieces, buffers):
                argument.clear()
            return super().__dlpack__(**options)

    keys = [str(1000), str(2000)]
    pieces = [Meddler(np.ones(2, np.uint8)), bytearray(b"ab")]
    buffers = [pieces, bytearray(b"cd")]
    assert store.put(keys, buffers) == [OK, OK]
    assert (read(store, "1000", 4), read(store, "2000", 2)) == (b"\1\1ab", b"cd")

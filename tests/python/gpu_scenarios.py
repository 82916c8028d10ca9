"""The Python API on the stand-in driver. test_gpu.py runs these in a process of their own."""

import types
import weakref
from pathlib import Path

import numpy as np
import pytest
from gpu_support import (
    CPU,
    CUDA_HOST,
    ROCM,
    Capsules,
    Exchanged,
    Interface,
    Memory,
    cuda,
    new_stream,
)
from gpu_tier_scenarios import *  # noqa: F403
from nodes import Node, blocks_of
from raw_drives import RawStore, format_devices, loop_over, new_image
from support import MISS, OK, config, hbm_tier, memory_tier, payload, read

import kvtier
from kvtier import Addresses, LayerReader

DATA = payload(0, 70_001)


@pytest.fixture
def on_gpu():
    return Memory


class HasProtocol:
    def __init__(self, *answer):
        self.answer = answer

    def __cuda_stream__(self):
        return self.answer


def addresses(memory):
    return Addresses([memory.address], memory.size)


def on_host(array):
    return types.SimpleNamespace(address=array.ctypes.data, size=array.nbytes, gpu=0)


# Each gives the buffers and the `stream` of a call on memory that stream `s` is working on.
FORMS = {
    "exchange table": lambda memory, s: ([Exchanged(memory, s)], None),
    "capsule": lambda memory, s: ([Capsules(memory, s)], None),
    "interface": lambda memory, s: ([Interface(memory, stream=s)], None),
    "overridden": lambda memory, s: ([Interface(memory, stream=new_stream())], s),
    "handle": lambda memory, s: (addresses(memory), s),
    "cuda_stream": lambda memory, s: (addresses(memory), types.SimpleNamespace(cuda_stream=s)),
    "__cuda_stream__": lambda memory, s: (addresses(memory), HasProtocol(0, s)),
}


@pytest.mark.parametrize("gpu", [0, 1])
@pytest.mark.parametrize(
    "form", [lambda m: [Exchanged(m)], lambda m: [Capsules(m)], lambda m: [Interface(m)], addresses]
)
def test_every_form_moves_the_exact_bytes(any_store, form, gpu):
    source, target = Memory(DATA, gpu), Memory(bytes(len(DATA)), gpu)
    assert any_store.put(["a"], form(source)) == [OK]
    assert any_store.get(["a"], form(target)) == [OK]
    assert read(any_store, "a", len(DATA)) == target.read() == DATA


@pytest.mark.parametrize("submitted", [False, True], ids=["blocking", "submitted"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_call_follows_the_work_on_its_stream(store, form, submitted):
    def call(name, value, *offsets):
        memory.fill_late(value, side)
        buffers, stream = form(memory, side)
        method = getattr(store, f"submit_{name}" if submitted else name)
        result = method(["a"], buffers, *offsets, stream=stream)
        assert (store.wait(result).statuses if submitted else result) == [OK]
        assert memory.read() == read(store, "a", 100) == b"\7" * 100

    memory, side = Memory(bytes(100)), new_stream()
    call("put", 7)
    call("get", 8)
    call("get_ranges", 9, [0])


def test_ranges_out_of_order_and_readers_keep_the_stream(store):
    memory, side = Memory(bytes(4)), new_stream()
    store.put(["a"], [b"abcd"])
    halves = Addresses([[memory.address, memory.address + 2]], 2)
    memory.fill_late(1, side)
    assert store.reader(["a"]).get_ranges(halves, [[2, 0]], stream=side) == [OK]
    assert memory.read() == b"cdab"


def test_with_no_stream_named_a_call_follows_the_default_one(store):
    memory = Memory(bytes(100))
    memory.fill_late(7, 0)
    assert store.put(["a"], addresses(memory)) == [OK]
    assert read(store, "a", 100) == b"\7" * 100


def test_a_producer_is_told_the_calls_stream(store):
    memory, side = Memory(b"1"), new_stream()
    arrays = [Capsules(memory) for _ in range(4)]
    store.put(["a"], [[*arrays[:2], Interface(memory, stream=1), Exchanged(memory)]])
    store.put(["b"], [arrays[2]], stream=side)
    store.put(["c"], [[Exchanged(memory, side), arrays[3]]])
    assert [array.given for array in arrays] == [[1], [1], [side], [side]]


def test_thousands_of_pieces_move_to_other_pages(any_store):
    pages = np.frombuffer(payload(1, 3000 * 512), np.uint8).reshape(-1, 512)
    source, target = Memory(pages.tobytes()), Memory(bytes(pages.nbytes))
    keys = [str(block) for block in range(30)]
    order = np.random.default_rng(0).permutation(3000)
    assert all(any_store.put(keys, Addresses(source.address + 512 * order, 512, 100)))
    assert all(any_store.get(keys, Addresses(target.address + 512 * np.arange(3000), 512, 100)))
    assert target.read() == pages[order].tobytes()


def test_a_strided_array_moves_in_logical_order(store):
    grid = np.arange(24, dtype="<u2").reshape(4, 6)
    source = Memory(grid.tobytes())
    last_row = source.address + 36, False
    view = Interface(source, shape=(4, 2), strides=(-12, 2), typestr="<u2", data=last_row)
    assert store.put(["a"], [view]) == [OK]
    assert read(store, "a", 16) == grid[::-1, :2].tobytes()


def test_layers_arrive_after_the_streams_work(any_store):
    side = new_stream()
    layers = [Memory(bytes(2 * 7000)) for _ in range(10)]
    any_store.put(["a"], [DATA])
    layers[0].fill_late(1, side)
    parts = [
        (Addresses([m.address, m.address + 7000], 7000), 7000 * i) for i, m in enumerate(layers)
    ]
    with LayerReader(any_store, ["a", "b"], parts, stream=side) as reader:
        for i, layer in enumerate(layers):
            assert reader.wait(i) == [OK, MISS]
            assert layer.read()[:7000] == DATA[7000 * i :][:7000]


def test_the_hbm_tier_serves_both_gpus_and_the_host():
    with kvtier.open(config(hbm_tier(8))) as store:
        assert store.put(["a"], [Interface(Memory(DATA))]) == [OK]
        for target in (Memory(bytes(len(DATA)), gpu) for gpu in (0, 1)):
            assert store.get(["a"], [Interface(target)]) == [OK]
            assert target.read() == read(store, "a", len(DATA)) == DATA


def test_pinned_arrays_and_host_addresses_are_host_memory(store):
    array = np.arange(4, dtype=np.uint8)
    assert store.put(["a"], [[Capsules(on_host(array), device_type=CUDA_HOST), b"!"]]) == [OK]
    assert store.put(["b"], addresses(on_host(array))) == [OK]
    assert read(store, "a", 5) == read(store, "b", 4) + b"!" == b"\0\1\2\3!"


def test_a_request_holds_its_array(store):
    array = Interface(Memory(DATA))
    alive = weakref.ref(array)
    ticket = store.submit_put(["a"], [array])
    del array
    assert alive()
    store.wait(ticket)
    assert not alive()


HOST = np.zeros(8, np.uint8)
# Each takes memory on GPU 0 and on GPU 1, and gives the pieces of a block.
REFUSED = {
    "host first": (lambda a, b: [HOST, Exchanged(a)], ValueError, "mix host and GPU"),
    "host capsule last": (
        lambda a, b: [Capsules(a), Capsules(on_host(HOST), device_type=CPU)],
        ValueError,
        "mix host and GPU",
    ),
    "two GPUs": (lambda a, b: [Exchanged(a), Exchanged(b)], ValueError, "GPU 1.* GPU 0"),
    "two GPUs, untold": (lambda a, b: [Interface(a), Interface(b)], ValueError, "GPU 1.* GPU 0"),
    "two streams": (
        lambda a, b: [Exchanged(a), Interface(a, stream=new_stream())],
        ValueError,
        "pass a stream",
    ),
    "not CUDA": (lambda a, b: [Capsules(a, device_type=ROCM)], ValueError, "device type 10"),
    "not GPU memory": (lambda a, b: [Interface(on_host(HOST))], ValueError, "live GPU memory"),
    "too long": (lambda a, b: [Interface(a, shape=(1 << 30,))], ValueError, "pass the end"),
    "transposed": (
        lambda a, b: [Interface(a, shape=(99, 99), strides=(1, 99))],
        ValueError,
        "C-contiguous",
    ),
    "overlapping": (lambda a, b: [Interface(a, strides=(0,))], ValueError, "overlap"),
    "read-only": (lambda a, b: [Interface(a, data=(a.address, True))], TypeError, "read-only"),
    "masked": (lambda a, b: [Interface(a, mask=Interface(a))], ValueError, "masked"),
    "objects": (lambda a, b: [Interface(a, typestr="|O8")], TypeError, "Python objects"),
    "no type": (lambda a, b: [Interface(a, typestr=None)], TypeError, '"typestr"'),
    "no data": (lambda a, b: [Interface(a, data=(1,))], TypeError, '"data"'),
    "negative shape": (lambda a, b: [Interface(a, shape=(-1,))], TypeError, '"shape"'),
    "too many strides": (lambda a, b: [Interface(a, strides=(1, 1))], TypeError, '"strides"'),
}


@pytest.mark.parametrize(("make", "error", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_buffers_are_refused(store, make, error, message):
    first, second = Memory(b"12345678"), Memory(b"12345678", 1)
    for call in (store.get, store.submit_get):
        with pytest.raises(error, match=message):
            call(["a"], [make(first, second)])
    assert store.put(["a"], [Interface(first)]) == [OK]


@pytest.mark.parametrize(
    ("stream", "error", "message"),
    [
        ("default", TypeError, "stream must be a CUDA stream .* not str"),
        (True, TypeError, "not bool"),
        (-1, ValueError, "stream must not be negative"),
        (77, ValueError, "not a stream"),
        (HasProtocol(1, 0), TypeError, r"must return \(0, handle\)"),
    ],
)
def test_bad_streams_are_refused(store, stream, error, message):
    with pytest.raises(error, match=message):
        store.put(["a"], addresses(Memory(b"1")), stream=stream)


def test_a_stream_is_refused_with_host_memory(store):
    with pytest.raises(ValueError, match="stream is for GPU buffers"):
        store.put(["a"], [HOST], stream=0)
    with pytest.raises(ValueError, match="live GPU memory"):
        store.put(["a"], addresses(on_host(HOST)), stream=0)


def test_umbps_client_takes_cuda_memory(site):
    client, source, target = site.client(), Memory(DATA), Memory(bytes(len(DATA)))
    assert client.register_memory(source.address, source.size)
    with pytest.raises(RuntimeError, match="neither host memory"):
        client.register_memory(source.address, 1 << 40)
    assert client.put_from_ptr("a", source.address, source.size)
    assert client.batch_get_ranges_into_ptr(["a"], [[target.address]], [[9]], [[1]]) == [True]
    assert target.read()[:10] == DATA[1:10] + b"\0"
    assert list(client._reach._gpu) == [source.address]  # What is not registered is not kept.


@pytest.mark.parametrize("below", [0, 1], ids=["alone", "over-memory"])
@pytest.mark.parametrize("affinity", ["local", "none"])
def test_nodes_keep_blocks_on_their_gpus(cluster, host, monkeypatch, put, get, affinity, below):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(cuda._name).parent))

    def start(name, mib):
        tiers = config(hbm_tier(mib), *[memory_tier(mib)] * below)
        node = Node(host, cluster.settings(name, affinity=affinity) | tiers)
        node.await_state("joined")
        return node

    writer, reader = start("writer", 16), start("reader", 64)
    put(writer.store, "a", DATA)
    writer.store.flush()
    holder = writer if affinity == "local" else reader
    assert blocks_of(holder.store) == 1
    for node in (reader, writer):
        assert get(node.store, "a", len(DATA)) == read(node.store, "a", len(DATA)) == DATA


def test_blocks_go_between_a_gpu_and_a_raw_drive(host, put, get):
    device = loop_over(host, new_image(host, "drive", 64))
    format_devices(device)
    raw = RawStore(host, device)
    with raw.open() as store:
        put(store, "a", DATA)
    with raw.open() as store:
        assert get(store, "a", len(DATA)) == DATA

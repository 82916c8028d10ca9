"""A call comes after the work that the caller's stream holds, and waits for no other."""

import pytest
import torch
from cuda_support import OnlyDLPack, OnlyInterface, host_bytes, noise, stall
from support import MIB, OK, read

from kvtier import Addresses


def addresses(tensor):
    return Addresses([tensor.data_ptr()], tensor.nbytes)


# Each gives a call's buffers and its `stream`, while `side` is torch's current stream.
FORMS = {
    "torch": lambda tensor, side: ([tensor], None),
    "dlpack": lambda tensor, side: ([OnlyDLPack(tensor)], None),
    "interface": lambda tensor, side: ([OnlyInterface(tensor, stream=side.cuda_stream)], None),
    "stream object": lambda tensor, side: (addresses(tensor), side),
    "stream handle": lambda tensor, side: (addresses(tensor), side.cuda_stream),
}


@pytest.fixture
def warm(store):
    """The first use of a GPU, or of a kernel, waits for all streams, and would hide a race."""
    tensor = noise(MIB)
    store.put(["warm"], [tensor])
    store.get(["warm"], [tensor])
    stall()
    tensor.fill_(1)
    torch.cuda.synchronize()
    return store


@pytest.mark.parametrize("submitted", [False, True], ids=["blocking", "submitted"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_call_follows_pending_work(warm, form, submitted):
    def call(name):
        buffers, stream = form(tensor, side)
        if not submitted:
            return getattr(warm, name)(["a"], buffers, stream=stream)
        return warm.wait(getattr(warm, f"submit_{name}")(["a"], buffers, stream=stream)).statuses

    tensor, side = noise(MIB), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        stall()
        tensor.fill_(7)
        assert call("put") == [OK]
        stall()
        tensor.fill_(9)
        assert call("get") == [OK]
    torch.cuda.synchronize()
    assert read(warm, "a", MIB) == host_bytes(tensor) == b"\7" * MIB


def test_addresses_follow_the_default_stream(warm):
    tensor = noise(MIB)
    stall()
    tensor.fill_(7)
    assert warm.put(["a"], addresses(tensor)) == [OK]
    assert read(warm, "a", MIB) == b"\7" * MIB


def test_other_streams_are_not_waited_for(warm):
    tensor, side = noise(MIB), torch.cuda.Stream()
    torch.cuda.synchronize()
    for _ in range(4):
        stall()
    assert warm.get(["warm"], [tensor], stream=side) == [OK]
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


def test_a_submit_waits_neither_for_earlier_work_nor_for_later(warm):
    tensor, earlier = noise(MIB), torch.cuda.Event()
    stall()
    earlier.record()
    ticket = warm.submit_put(["a"], [tensor])
    assert not earlier.query()
    for _ in range(4):
        stall()
    assert warm.wait(ticket).statuses == [OK]
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


def test_cupy_arrays_follow_cupys_stream(warm):
    cupy = pytest.importorskip("cupy")
    array = cupy.zeros((2, MIB), cupy.uint8)
    array.fill(1)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        for value, wrap in enumerate([lambda row: row, OnlyInterface], 7):
            with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
                stall()
            array.fill(value)
            assert warm.put([str(value)], [[wrap(row) for row in array]]) == [OK]
            assert read(warm, str(value), 2 * MIB) == bytes([value]) * 2 * MIB
        assert warm.get(["7"], [array], stream=side) == [OK]
        assert (array == 7).all()

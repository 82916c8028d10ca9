"""Nodes that reach each other through real verbs."""

import contextlib
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosts import Host, pinned_bytes, with_storage
from nodes import Cluster
from processes import eventually
from soft_roce import DEVICE, packets, start_soft_roce
from support import MIB, OK, payload

UCX = Path(__file__).parents[2] / "build/ucx/lib"
# The guest is emulated.
SLOW = {"timeouts": {"call_s": 120, "flush_s": 120}}
RDMA = {"rdma": "required", "network_devices": [DEVICE], "tls": False, "streams": 2}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    start_soft_roce()
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    folder = tmp_path_factory.mktemp("rdma")
    with pytest.MonkeyPatch.context() as patch, Host(folder) as host:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv("LD_LIBRARY_PATH", str(UCX))
        yield Cluster(host)


@pytest.fixture(scope="module")
def far(cluster):
    return cluster.node("far", mib=128, storage=SLOW, **RDMA)


@pytest.fixture(scope="module")
def near(cluster, far):
    """Its puts go to `far`, which has more room."""
    return cluster.node("near", mib=16, storage=SLOW, affinity="same", **RDMA)


def blocks(name, sizes):
    keys = [f"{name}/{i}" for i in range(len(sizes))]
    return keys, [payload(key, size) for key, size in zip(keys, sizes, strict=True)]


def share(node, keys, data):
    assert node.store.put(keys, data) == [OK] * len(keys)
    node.store.flush()


def hits(node, keys, data):
    buffers = [bytearray(len(block)) for block in data]
    read = list(zip(node.store.get(keys, buffers), buffers, data, strict=True))
    assert all(buffer == block for status, buffer, block in read if status)
    return sum(bool(status) for status, _, _ in read)


@contextlib.contextmanager
def not_over_tcp():
    """Soft-RoCE hands packets to its own address back without a link's help."""
    counter = Path("/sys/class/net/lo/statistics/tx_bytes")
    before = int(counter.read_text())
    yield
    assert int(counter.read_text()) - before < MIB


def reads_over_rdma(near, far, name):
    keys, data = blocks(name, [1, 4096, 70_000, MIB + 1, 5 * MIB])
    share(far, keys, data)
    before = near.stats["rdma_read_bytes"]
    with not_over_tcp():
        assert hits(near, keys, data) == len(keys)
    assert near.stats["rdma_read_bytes"] - before == sum(map(len, data))


def in_mid_transfer(call, fault):
    """Returns what the call does."""
    with ThreadPoolExecutor(1) as thread:
        before = packets()
        outcome = thread.submit(call)
        eventually(lambda: packets() > before + 2000)
        assert not outcome.done()
        fault()
        return outcome.result()


def test_a_get(near, far):
    assert near.stats["transport"] == far.stats["transport"] == "tcp, rdma"
    reads_over_rdma(near, far, "get")


def test_a_ranged_get_moves_only_its_chunks(near, far):
    keys, (data,) = blocks("ranged", [4 * MIB])
    share(far, keys, [data])
    read, served = near.stats["rdma_read_bytes"], far.stats["served_bytes"]
    part = bytearray(100_000)
    assert near.store.get_ranges(keys, [part], [3 * MIB + 5]) == [OK]
    assert part == data[3 * MIB + 5 :][:100_000]
    assert near.stats["rdma_read_bytes"] - read == 100_000
    assert far.stats["served_bytes"] - served == 128 * 1024


def test_a_put(near, far):
    keys, data = blocks("put", [1, 70_000, 3 * MIB + 1])
    received = far.stats["received_bytes"]
    with not_over_tcp():
        share(near, keys, data)
    assert far.stats["received_bytes"] - received == sum(map(len, data))
    assert hits(far, keys, data) == len(keys)


def test_a_node_without_rdma_is_served_over_tcp(cluster, far):
    plain = cluster.node("plain", mib=2, storage=SLOW, rdma="off")
    keys, data = blocks("plain", [200_000])
    share(far, keys, data)
    assert hits(plain, keys, data) == 1
    assert (plain.stats["transport"], plain.stats["rdma_read_bytes"]) == ("tcp", 0)
    plain.stop()


def test_a_frozen_peer_misses_its_deadline_and_nothing_lands_when_it_wakes(near, far):
    keys, data = blocks("frozen peer", [MIB] * 4)
    share(far, keys, data)
    hasty = near.host.open(with_storage(near.settings, timeouts={"call_s": 4}))
    buffers = [bytearray(MIB) for _ in keys]
    far.server.freeze()
    assert not any(hasty.get(keys, buffers))
    far.server.thaw()
    eventually(lambda: hits(near, keys, data) == len(keys))
    assert buffers == [bytes(MIB)] * len(keys)
    hasty.close()
    far.stop()  # This run of it would be reached over TCP for a while.
    far.start().await_state("joined")


def test_a_peer_that_is_killed_in_mid_transfer_costs_only_misses(near, far):
    keys, data = blocks("killed peer", [MIB] * 32)
    share(far, keys, data)
    assert in_mid_transfer(lambda: hits(near, keys, data), far.server.end) < len(keys)
    assert near.server.poll() is None
    eventually(lambda: pinned_bytes(near.store) == 0)
    far.start().await_state("joined")
    reads_over_rdma(near, far, "restarted peer")


def test_a_reader_that_is_killed_in_mid_transfer_leaves_no_pins(near, far):
    keys, data = blocks("killed reader", [MIB] * 32)
    share(far, keys, data)
    in_mid_transfer(lambda: hits(near, keys, data), near.server.end)
    eventually(lambda: pinned_bytes(far.store) == 0)
    near.start().await_state("joined")
    reads_over_rdma(near, far, "restarted reader")
    near.stop()

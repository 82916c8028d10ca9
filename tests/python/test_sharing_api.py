"""Calls that take another path when attached. The shared fixtures cover the rest."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from chains import block, chain, hits, put
from hosts import ATTACHED, pinned_bytes
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from processes import eventually
from support import MIB, MISS, OK, payload, read
from test_model import StoreMachine

import kvtier
from kvtier import Status

each_way = pytest.mark.parametrize("way", ATTACHED)
each_way_with_a_disk = pytest.mark.parametrize("way", ATTACHED[1:])


@each_way
def test_an_attached_store_behaves_like_a_dict(host, way):
    served = host.attached(way, memory_mib=64 if way == "attached-memory" else 1.5)

    def start_empty():
        machine = StoreMachine(lambda _: served)
        for store in machine.stores:
            store.clear()
        return machine

    examples = settings(max_examples=10, stateful_step_count=40)
    run_state_machine_as_test(start_empty, settings=examples)


@pytest.mark.parametrize("way", ["attached-memory", "tenant"])
def test_one_call_takes_a_million_keys(host, way):
    count = 1_000_000 if way == "attached-memory" else 40_000  # A tenant's also go to disk.
    store = host.open(host.attached(way, memory_mib=8192, disk_mib=8192))
    keys = [f"key-{i}" for i in range(count)]
    source = np.arange(count, dtype=np.uint64)
    target = np.zeros_like(source)
    offsets = 8 * np.arange(count)
    assert all(store.put(keys, kvtier.Addresses(source.ctypes.data + offsets, 8)))
    assert store.lookup(keys) == store.touch(keys) == count
    assert all(store.get(keys, kvtier.Addresses(target.ctypes.data + offsets, 8)))
    assert np.array_equal(source, target)
    assert store.remove(keys[-20_000:]) == [OK] * 20_000
    assert store.lookup(keys) == store.contains(keys).count(True) == count - 20_000


@pytest.mark.parametrize("way", ["attached-both", "tenant"])
def test_the_longest_keys_fill_several_messages(host, way):
    store = host.open(host.attached(way))
    keys = [f"{i:x>{kvtier.MAX_KEY_BYTES}}" for i in range(4500)]
    blocks = np.arange(len(keys), dtype=np.uint32).reshape(-1, 1)
    target = np.zeros_like(blocks)
    assert all(store.put(keys, blocks))
    assert store.lookup(keys) == store.prefetch(keys) == len(keys)
    assert all(store.get(keys, target))
    assert np.array_equal(blocks, target)
    assert [bytes(view.data) for view in store.view(keys)] == [row.tobytes() for row in blocks]
    assert all(store.remove(keys))
    rooms = store.reserve(keys, [4] * len(keys))
    for room in rooms:
        room.data[:] = b"anew"
    assert all(store.commit(rooms))
    assert read(store, keys[-1], 4) == b"anew"


@each_way_with_a_disk
def test_a_block_larger_than_the_memory_tier_goes_to_disk(host, way):
    store = host.open(host.attached(way, memory_mib=2))
    blocks = [b"before", payload(0, 9 * MIB + 1), b"after"]
    assert store.put(["a", "b", "c"], blocks) == [OK] * 3
    buffers = [bytearray(len(data)) for data in blocks]
    assert store.get(["a", "b", "c"], buffers) == [OK] * 3
    assert buffers == blocks
    part = bytearray(70_000)
    assert store.get_ranges(["b"], [part], [5 * MIB + 3]) == [OK]
    assert part == blocks[1][5 * MIB + 3 :][:70_000]


def test_a_block_larger_than_the_pool_is_rejected_alone(host):
    store = host.open(host.attached("attached-memory", memory_mib=1))
    assert store.put(["a", "b"], [bytes(2 * MIB), b"1"], chain=False) == [Status.REJECTED, OK]


@each_way_with_a_disk
def test_a_batch_far_larger_than_the_memory_tier_comes_back(host, way):
    store = host.open(host.attached(way, memory_mib=2))
    keys = chain("a", 300)
    assert all(put(store, keys))
    assert hits(store, keys) == hits(store, keys) == len(keys)
    eventually(lambda: pinned_bytes(store) == 0)


@each_way
def test_more_threads_than_connections_share_a_store(host, way):
    store = host.open(host.attached(way))

    def work(number):
        keys = chain(number % 20, 3)
        return all(put(store, keys)) and hits(store, keys)

    with ThreadPoolExecutor(80) as pool:
        assert list(pool.map(work, range(240))) == [3] * 240


def test_a_view_stays_exact_while_another_store_churns_the_pool(host):
    served = host.attached("attached-memory", memory_mib=2)
    store, other = host.open(served), host.open(served)
    assert all(put(store, ["a"]))
    (view,) = store.view(["a"])
    assert view.zero_copy
    assert other.remove(["a"]) == [OK]
    store.close()
    for number in range(12):
        assert all(put(other, chain(number, 4)))
    assert view.data == block("a")
    assert other.view(["a"])[0].status == MISS
    view.release()
    eventually(lambda: pinned_bytes(other) == 0)


@pytest.mark.parametrize("closed", [False, True])
def test_thousands_of_views_are_unpinned_while_one_is_kept(host, closed):
    served = host.attached("attached-memory", memory_mib=1024)
    store, observer = host.open(served), host.open(served)
    keys = chain("a", 20_000)
    assert all(store.put(keys, [b"x"] * len(keys)))
    views = store.view(keys)
    assert pinned_bytes(observer) == len(keys)
    if closed:
        store.close()
    del views[1:]
    eventually(lambda: pinned_bytes(observer) == 1)


@pytest.mark.parametrize("way", ["attached-disk", "attached-both", "tenant"])
def test_damage_on_disk_is_never_returned_and_the_key_can_be_put_again(host, way):
    owner, client = host.way(way)
    data = payload(0, 100_000)
    server = host.serve(owner)
    with kvtier.open(client) as store:
        assert store.put(["a"], [data]) == [OK]
    server.end()
    with (host.folder / "disk/kvtier-store/blocks").open("r+b") as file:
        file.seek(file.read(16 * MIB).index(data) + 500)
        file.write(bytes([data[500] ^ 1]))
    host.serve(owner)
    store = host.open(client)
    assert store.get(["a"], [bytearray(len(data))]) == [Status.CORRUPT]
    assert (store.lookup(["a"]), store.stats()["corrupt"]) == (0, 1)
    assert store.put(["a"], [data]) == [OK]
    assert read(store, "a", len(data)) == data

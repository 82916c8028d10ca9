"""UMBPClient's calls, and the host allocator."""

import ctypes
import gc
import mmap
import stat

import numpy as np
import pytest
import traces
from processes import eventually
from support import MIB, payload
from umbp_support import address, fetch, leave, stats, store

from kvtier import umbp

SIZE = 70_000
DATA = payload(0, SIZE)
GUARD = 0xEE


@pytest.fixture
def client(site):
    return site.client()


@pytest.fixture
def source():
    return np.frombuffer(DATA, np.uint8).copy()


@pytest.fixture
def target():
    return np.full(4 * SIZE, GUARD, np.uint8)


def at(array, *offsets):
    return [array.ctypes.data + offset for offset in offsets]


def test_the_calls_take_umbps_keywords(client, source, target):
    (src,), (dst,) = at(source, 0), at(target, 0)
    assert client.put_from_ptr(key="a", src=src, size=SIZE) is True
    assert (
        client.batch_put_from_ptr(keys=["a", "b"], ptrs=[src + 1, src], sizes=[5, 9]) == [True] * 2
    )
    assert client.batch_put_from_ptr_with_depth(keys=["c"], ptrs=[src], sizes=[1], depths=[0]) == [
        True
    ]
    assert client.get_into_ptr(key="a", dst=dst, size=SIZE) is True
    assert target[:SIZE].tobytes() == DATA
    assert client.batch_get_into_ptr(keys=["x", "b"], ptrs=[dst, dst], sizes=[9, 9]) == [
        False,
        True,
    ]
    assert (client.exists(key="a"), client.exists("x")) == (True, False)
    assert client.batch_exists(keys=["a", "x", "c"]) == [True, False, True]
    assert client.batch_exists_consecutive(keys=["a", "b", "x", "c"]) == 2
    assert (client.batch_touch(keys=["a", "x"]), client.batch_prefetch(keys=["a", "b"])) == (1, 2)
    assert client.register_memory(ptr=src, size=SIZE, loc=umbp.MemoryLocationType.CPU, device=-1)
    assert client.deregister_memory(ptr=src) is None
    assert (client.flush(), client.clear(), client.exists("a")) == (True, True, False)
    assert client.supports_ranged_io()
    assert not client.is_distributed()
    assert (
        client.get_deployment_mode() == client.get_backend_mode() == umbp.UMBPDeploymentMode.Local
    )
    assert client.report_external_kv_blocks(hashes=["h"], tier=umbp.UMBPTierType.HBM)
    assert client.match_external_kv(hashes=["h"], count_as_hit=True) == []


def test_empty_batches(client):
    assert client.batch_put_from_ptr([], [], []) == client.batch_get_into_ptr([], [], []) == []
    assert client.batch_put_from_ptr_with_depth([], [], [], []) == client.batch_exists([]) == []
    assert client.batch_put_ranges_from_ptr([], [], [], [], []) == []
    assert client.batch_get_ranges_into_ptr([], [], [], []) == []


def test_lists_of_unequal_length_fail_the_batch(client, source, target):
    assert store(client, "a", DATA)
    src, dst, keys, no = at(source, 0, 0), at(target, 0, SIZE), ["a", "b"], [False] * 2
    for ptrs, sizes in (dst, [SIZE]), (dst[:1], [SIZE] * 2), (dst * 2, [SIZE] * 4):
        assert client.batch_get_into_ptr(keys, ptrs, sizes) == no
        assert client.batch_put_from_ptr(keys, ptrs, sizes) == no
        assert client.batch_put_from_ptr_with_depth(keys, ptrs, sizes, [0, 1]) == no
    rows = [dst[:1], dst[1:]]
    assert client.batch_get_ranges_into_ptr(keys, rows, [[1], [1]], [[0]]) == no
    assert client.batch_get_ranges_into_ptr(keys, rows, [[1], [1, 1]], [[0], [0]]) == no
    assert client.batch_get_ranges_into_ptr(keys, rows[:1], [[1]], [[0]]) == no
    assert client.batch_put_ranges_from_ptr(keys, [1], [src[:1]] * 2, [[1]] * 2, [[0]] * 2) == no
    assert client.batch_put_ranges_from_ptr(keys, [1, 1], [src[:1]] * 2, [[1]] * 2, [[0], []]) == no
    assert (target == GUARD).all()
    assert not client.exists("b")


def test_a_wrong_size_or_a_bad_item_fails_only_its_key(client, source, target):
    long, (src,) = "k" * 1025, at(source, 0)
    keys = ["a", "empty", "null", long, "negative", "\udcff", "z"]
    ptrs, sizes = [src, src, 0, src, src, src, src], [SIZE, 0, 1, 1, -1, 1, 1]
    expected = [True, False, False, False, False, False, True]
    assert client.batch_put_from_ptr(keys, ptrs, sizes) == client.batch_exists(keys) == expected
    assert client.batch_exists_consecutive(["a", long, "z"]) == 1
    sizes = [SIZE - 1, SIZE + 1, 0, SIZE]
    done = client.batch_get_into_ptr(["a"] * 4, at(target, 0, 0, 0, 2 * SIZE), sizes)
    assert done == [False, False, False, True]
    assert target[2 * SIZE : 3 * SIZE].tobytes() == DATA
    assert (np.delete(target, slice(2 * SIZE, 3 * SIZE)) == GUARD).all()
    with pytest.raises(TypeError):
        client.put_from_ptr(1, src, 1)


@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize("offsets", [[0, 5, 65_541], [65_541, 0, 5]])
def test_a_ranged_put_gathers_in_any_order(client, source, offsets, alike):
    sizes = [{0: 5, 5: 65_536, 65_541: SIZE - 65_541}[offset] for offset in offsets]
    first = SIZE, at(source, *offsets), sizes, offsets
    columns = map(list, zip(first, first if alike else (9, at(source, 0), [9], [0]), strict=True))
    assert client.batch_put_ranges_from_ptr(["a", "b"], *columns) == [True] * 2
    assert fetch(client, "a", SIZE) == DATA
    assert fetch(client, "b", SIZE if alike else 9) == DATA[: SIZE if alike else 9]


@pytest.mark.parametrize(
    ("sizes", "offsets"),
    [
        ([5, 4], [0, 6]),
        ([6, 5], [0, 5]),
        ([5, 5], [0, 0]),
        ([5, 4], [0, 5]),
        ([10], [1]),
        ([], []),
        ([15, -5], [0, 15]),
    ],
    ids=["gap", "too long", "overlap", "too short", "shifted", "none", "negative"],
)
def test_ranges_that_do_not_cover_an_object_fail_its_put(client, source, sizes, offsets):
    ptrs = [at(source, *[0] * len(sizes)), at(source, 0)]
    done = client.batch_put_ranges_from_ptr(
        keys=["bad", "good"],
        object_sizes=[10, 10],
        ptrs=ptrs,
        sizes=[sizes, [10]],
        dst_offsets=[offsets, [0]],
    )
    assert done == client.batch_exists(["bad", "good"]) == [False, True]


def test_ranges_may_be_given_as_arrays(client, source, target):
    keys, halves = ["a", "b", "c"], [5, 5]
    offsets = np.array([[0, 5], [5, 0], [0, 5]])
    done = client.batch_put_ranges_from_ptr(
        keys, [10, 10, 11], [at(source, 0, 5)] * 3, [halves, halves, [5, 6]], offsets
    )
    assert done == [True] * 3
    assert [fetch(client, key, 10) for key in "ab"] == [DATA[:10], DATA[5:10] + DATA[:5]]
    ptrs = np.array(at(target, *range(0, 30, 5))).reshape(3, 2)
    assert client.batch_get_ranges_into_ptr(keys, ptrs, [np.array(halves)] * 3, offsets) == done
    assert target[:30].tobytes() == DATA[:10] * 3


def test_a_ranged_get_writes_only_its_ranges(client, target):
    assert store(client, "a", DATA)
    cases = {
        "overlap": ("a", [0, 100], [10, 10], [0, 9]),
        "past the end": ("a", [200, 300], [10, 10], [0, SIZE - 9]),
        "wraps": ("a", [400], [10], [2**64 - 5]),
        "miss": ("x", [500], [10], [0]),
        "good": ("a", [1000, 1020, 1010], [10, 0, 10], [SIZE - 10, 20, 65_530]),
    }
    keys, places, sizes, offsets = map(list, zip(*cases.values(), strict=True))
    ptrs = [at(target, *row) for row in places]
    done = client.batch_get_ranges_into_ptr(keys=keys, ptrs=ptrs, sizes=sizes, src_offsets=offsets)
    assert done == [False] * 4 + [True]
    assert target[1000:1020].tobytes() == DATA[-10:] + DATA[65_530:65_540]
    assert (np.delete(target, slice(1000, 1020)) == GUARD).all()


def test_ranges_from_arrays(client, target):
    assert store(client, "a", DATA)
    keys, ptrs = ["a", "x", "a"], np.array(at(target, *range(0, 60, 10)), np.uint64).reshape(3, 2)
    sizes, offsets = np.array([10, 10], np.uint64), np.array([100, 0], np.uint64)
    assert client.batch_get_ranges_from_arrays(keys, ptrs, sizes, offsets) == [True, False, True]
    assert target[:60].tobytes() == bytes([GUARD] * 20).join([DATA[100:110] + DATA[:10]] * 2)
    each = np.array([[0, 5], [0, 10], [0, 10]], np.uint64)
    assert client.batch_get_ranges_from_arrays(keys, ptrs, np.tile(sizes, (3, 1)), each) == [
        False,
        False,
        True,
    ]
    assert target[40:60].tobytes() == DATA[:20]
    with pytest.raises(TypeError, match="sizes must be"):
        client.batch_get_ranges_from_arrays(keys, ptrs, sizes.astype(np.int64), offsets)
    with pytest.raises(ValueError, match="src_offsets has the shape"):
        client.batch_get_ranges_from_arrays(keys, ptrs, sizes, offsets[:1])
    with pytest.raises(ValueError, match="a row for each"):
        client.batch_get_ranges_from_arrays(keys[:2], ptrs, sizes, offsets)


def test_the_deepest_blocks_are_evicted_first(site):
    client = site.client(
        UMBP_EVICTION_POLICY="prefix_aware_lru",
        UMBP_DRAM_CAPACITY=MIB,
        UMBP_DRAM_HIGH_WM=1,
        UMBP_DRAM_LOW_WM=1,
    )
    block = bytearray(MIB // 8)

    def put(*depths):
        count = len(depths)
        keys = [f"d{depth}" for depth in depths]
        return client.batch_put_from_ptr_with_depth(
            keys, [address(block)] * count, [len(block)] * count, depths
        )

    assert put(2, 0, 3, 1) == put(4, 5, 6, 7) == [True] * 4
    assert all(store(client, f"other{i}", block) for i in range(5))
    assert client.batch_exists([f"d{depth}" for depth in range(8)]) == [True] * 3 + [False] * 5


def test_depths_may_be_unknown_or_missing(client, source):
    for keys, depths in (
        (["a", "b"], []),
        (["c", "d"], [-1, -1]),
        (["e", "f"], [3]),
        (["g", "h"], [1, 0, 7]),
    ):
        done = client.batch_put_from_ptr_with_depth(keys, at(source, 0, 0), [0, 5], depths)
        assert done == client.batch_exists(keys) == [False, True]


def test_memory_that_the_cpu_cannot_reach_is_refused(client, caplog):
    # An AMD GPU's memory looks like this to the CPU.
    with mmap.mmap(-1, 3 * mmap.PAGESIZE) as memory:
        start = address(memory)
        device = start + 2 * mmap.PAGESIZE
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(device), mmap.PAGESIZE, 0) == 0
        assert client.register_memory(start, 2 * mmap.PAGESIZE)
        for ptr, size in (device, 1), (start, len(memory)):
            with pytest.raises(RuntimeError, match="neither host memory nor an NVIDIA GPU's"):
                client.register_memory(ptr, size)
        assert client.put_from_ptr("a", start, 9)
        assert not client.put_from_ptr("b", device, 9)
        assert not client.get_into_ptr("a", device, 9)
        assert client.batch_get_ranges_into_ptr(["a"], [[device]], [[1]], [[0]]) == [False]
    assert "neither host memory" in caplog.text
    assert not client.register_memory(0, 1)


def test_every_role_writes_to_one_private_pool(site):
    leader, follower = (
        site.client(UMBP_ROLE="leader", UMBP_SSD_ENABLED=1),
        site.engine(UMBP_ROLE="follower", UMBP_SSD_ENABLED=1),
    )
    assert follower("store('a')")
    assert fetch(leader, "a") == b"a"
    folder = site.folder / "cache/kvtier/umbp"
    assert (folder / "kvtier-store/blocks").exists()
    assert all(
        stat.S_IMODE(path.stat().st_mode) & 0o77 == 0 for path in (folder, *folder.rglob("*"))
    )


def test_a_closed_pool_only_misses(client, source):
    assert store(client, "a")
    leave(client)
    assert (store(client, "b"), fetch(client, "a"), client.batch_exists(["a"])) == (
        False,
        None,
        [False],
    )
    assert (client.batch_exists_consecutive(["a"]), client.flush(), client.clear()) == (
        0,
        False,
        False,
    )


def test_dropping_a_client_lets_go_of_its_pool(site, client):
    gc.disable()
    try:
        other = umbp.UMBPClient(umbp.UMBPConfig.from_environment())
        pool = other._pool
        del other
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="closed"):
        pool.store.stats()
    assert stats(client)["role"] == "owner"


def test_a_workload_is_recorded_and_replayed(site, source):
    path = site.folder / "trace"
    client = site.client(
        UMBP_WORKLOAD_TRACE_PATH=path,
        UMBP_WORKLOAD_TRACE_CLIENT_ID=77,
        UMBP_WORKLOAD_TRACE_SEED=2**64 - 1,
    )
    assert store(client, "first")
    assert (
        client.batch_put_from_ptr_with_depth(["b", "c"], at(source, 0, 0), [5, 5], [1, 0])
        == [True] * 2
    )
    assert client.batch_put_ranges_from_ptr(["d"], [5], [at(source, 0)], [[5]], [[0]]) == [True]
    assert (fetch(client, "absent"), fetch(client, "first")) == (None, b"first")
    eventually(lambda: path.exists() and path.read_bytes().count(b"first") == 2)
    recorded = path.read_bytes()
    assert b"absent" not in recorded
    assert b"\x18" + b"\xff" * 9 + b"\x01" in recorded  # Protobuf's field 3: the seed.
    assert recorded.count(b"\x10\x4d") >= 5  # Field 2 of each event.
    trace = traces.report("replay", path, "--dram", "1M")["trace"]
    assert (trace["format"], trace["events"]) == ("umbp", 4)


@pytest.mark.parametrize("backing", umbp.UMBPHostBufferBacking)
def test_the_host_allocator(client, backing):
    allocator = umbp.UMBPHostMemAllocator()
    handle = allocator.alloc(
        size=SIZE, backing=backing, hugepage_size=2 * MIB, numa_node=0, prefault=True
    )
    assert handle.requested_size == SIZE <= handle.mapped_size
    assert handle.ptr % handle.actual_alignment == handle.mapped_size % handle.actual_alignment == 0
    assert handle.actual_backing in (backing, backing & ~1)
    assert store(client, "a", DATA)
    assert client.register_memory(handle.ptr, handle.mapped_size)
    assert client.get_into_ptr("a", handle.ptr, SIZE)
    assert ctypes.string_at(handle.ptr, SIZE) == DATA
    with pytest.raises(AttributeError):
        handle.ptr = 1
    for _ in range(2):
        allocator.free(handle=handle)
        assert not handle
    assert not any(allocator.alloc(size, backing) for size in (0, -1, 2**62, 2**64))

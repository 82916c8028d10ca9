"""GPU buffers with shared tiers, peers and placement, on the stand-in driver and on a GPU alike.

The module that imports these gives them `on_gpu`, which makes GPU memory that holds some bytes.
"""

import pytest
from fleet import blocks_in, nfs_tier, objects_in, on_new_host, tier_of
from hosts import Host, with_host
from nodes import Cluster, blocks_of
from support import MIB, OK, disk_tier, hbm_tier, memory_tier, payload, read

import kvtier
from kvtier import Addresses, Status

CHUNK = 64 << 10
# It takes two copies to a GPU, and has raw chunks between compressed ones.
MIXED = b"".join(payload(i, CHUNK) if i % 5 == 1 else bytes([i]) * CHUNK for i in range(67)) + b"!"
BLOCKS = {"raw": payload(0, 3 * CHUNK + 5), "mixed": MIXED, "tiny": b"abc"}
SIZE = MIB // 4


def halves(memory):
    """One block, as two pieces that are cut inside a chunk."""
    cut = memory.size // 2 | 1
    return Addresses([[memory.address, memory.address + cut]], [cut, memory.size - cut])


@pytest.fixture
def put(on_gpu):
    def run(store, key, data):
        source = on_gpu(data)
        assert store.put([key], halves(source)) == [OK]

    return run


@pytest.fixture
def get(on_gpu):
    def run(store, key, size):
        target = on_gpu(bytes(size))
        assert store.get([key], halves(target)) == [OK]
        return target.read()

    return run


@pytest.mark.parametrize("compression", [True, False], ids=["compressed", "raw"])
def test_blocks_go_straight_between_a_gpu_and_a_shared_tier(tmp_path, put, get, compression):
    shared = nfs_tier(tmp_path, compression=compression)
    with kvtier.open(on_new_host(shared)) as store:
        for key, data in BLOCKS.items():
            put(store, key, data)
    stored_bytes = sum(file.stat().st_size for file in objects_in(tmp_path))
    assert (stored_bytes < len(MIXED) / 2) == compression
    with kvtier.open(on_new_host(shared)) as store:
        for key, data in BLOCKS.items():
            assert get(store, key, len(data)) == read(store, key, len(data)) == data


@pytest.mark.parametrize("compression", [True, False], ids=["compressed", "raw"])
@pytest.mark.parametrize(
    "offsets",
    [[0, 2 * CHUNK], [CHUNK - 9, 63 * CHUNK + 1], [len(MIXED) - 70_000, 5]],
    ids=["near", "far", "backwards"],
)
def test_ranges_of_a_shared_block_reach_a_gpu(tmp_path, on_gpu, offsets, compression):
    size = 70_000
    with kvtier.open(on_new_host(nfs_tier(tmp_path, compression=compression))) as store:
        assert store.put(["a"], [MIXED]) == [OK]
        target = on_gpu(bytes(2 * size + 2))
        pieces = Addresses([[target.address + 1, target.address + 1 + size]], size)
        assert store.get_ranges(["a"], pieces, [offsets]) == [OK]
    assert target.read() == b"\0" + b"".join(MIXED[at : at + size] for at in offsets) + b"\0"


def test_a_damaged_shared_block_is_no_hit_on_a_gpu(tmp_path, on_gpu, put):
    data = BLOCKS["raw"]
    with kvtier.open(on_new_host(nfs_tier(tmp_path))) as store:
        put(store, "a", data)
    (file,) = objects_in(tmp_path)
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with kvtier.open(on_new_host(hbm_tier(8), memory_tier(8), nfs_tier(tmp_path))) as store:
        target = on_gpu(bytes(len(data)))
        assert store.get(["a"], halves(target)) == [Status.CORRUPT]
        assert blocks_in(store)["hbm"] == blocks_in(store)["dram"] == 0


@pytest.mark.parametrize("above", ["hbm", "dram", "disk", "hbm dram", "hbm disk"])
def test_a_shared_tier_is_written_through_and_its_hits_rise(tmp_path, put, get, above):
    def host(name):
        tiers = {"hbm": hbm_tier(16), "dram": memory_tier(16), "disk": disk_tier(tmp_path / name)}
        return on_new_host(*map(tiers.get, above.split()), nfs_tier(tmp_path / "shared"))

    with kvtier.open(host("writer")) as store:
        put(store, "a", MIXED)
    with kvtier.open(host("reader")) as store:
        assert get(store, "a", len(MIXED)) == MIXED
        assert get(store, "a", len(MIXED)) == read(store, "a", len(MIXED)) == MIXED
        assert set(blocks_in(store).values()) == {1}
        assert tier_of(store, "nfs")["hits"] == 1


@pytest.mark.parametrize("above", [[], [memory_tier(16)]], ids=["alone", "below dram"])
def test_an_attached_gpu_reaches_a_shared_tier(tmp_path, put, get, above):
    shared = nfs_tier(tmp_path / "shared")
    with kvtier.open(on_new_host(shared)) as store:
        assert store.put(["theirs"], [MIXED]) == [OK]
    settings = with_host(on_new_host(*above, shared), socket=str(tmp_path / "socket"))
    with Host(tmp_path) as host:
        host.serve(settings)
        with kvtier.open(settings) as store:
            assert get(store, "theirs", len(MIXED)) == MIXED
            put(store, "ours", BLOCKS["raw"])
    with kvtier.open(on_new_host(shared)) as store:
        assert read(store, "ours", len(BLOCKS["raw"])) == BLOCKS["raw"]


@pytest.mark.parametrize("trigger", ["on_evict", "watermark"])
@pytest.mark.parametrize("below", ["dram", "disk", "nfs"])
def test_hbm_moves_down_what_it_has_no_room_for(tmp_path, put, get, below, trigger):
    tiers = {"dram": memory_tier(16), "disk": disk_tier(tmp_path), "nfs": nfs_tier(tmp_path)}
    hbm = hbm_tier(2) | {"offload_trigger": trigger}
    blocks = {str(seed): payload(seed, SIZE) for seed in range(12)}
    with kvtier.open(on_new_host(hbm, tiers[below])) as store:
        for key, data in blocks.items():
            put(store, key, data)
            assert key != "2" or blocks_in(store) == {"hbm": 3, below: 0}
        assert blocks_in(store)[below] >= 4
        for key, data in blocks.items():
            assert get(store, key, SIZE) == read(store, key, SIZE) == data


def test_hbm_in_a_group_holds_its_share_and_no_copy_of_the_rest(tmp_path, put, get):
    hbm, dram = hbm_tier(8) | {"group": "g"}, memory_tier(8) | {"group": "g", "weight": 3}
    blocks = {str(seed): payload(seed, SIZE) for seed in range(8)}
    with kvtier.open(on_new_host(hbm, dram, disk_tier(tmp_path))) as store:
        for key, data in blocks.items():
            put(store, key, data)
        for key, data in blocks.items():
            assert get(store, key, SIZE) == read(store, key, SIZE) == data
        store.flush()
        assert blocks_in(store) == {"hbm": 2, "dram": 6, "disk": 8}
        (room,) = store.reserve(["reserved"], [3])
        room.data[:] = b"abc"
        assert store.commit([room]) == [OK]
        assert get(store, "reserved", 3) == b"abc"


@pytest.mark.parametrize("caches", [True, False], ids=["cached", "uncached"])
def test_a_peers_blocks_reach_a_gpu(tmp_path, on_gpu, put, get, caches):
    with Host(tmp_path) as host:
        cluster = Cluster(host)
        far, near = cluster.node("far"), cluster.node("near", cache_remote_fetches=caches)
        for key, data in BLOCKS.items():
            put(far.store, key, data)
        far.store.flush()
        offset, size = CHUNK - 9, 70_000
        target = on_gpu(bytes(size))
        pieces = Addresses([[target.address]], size)
        assert near.store.get_ranges(["mixed"], pieces, [[offset]]) == [OK]
        assert target.read() == MIXED[offset : offset + size]
        for key, data in BLOCKS.items():
            assert get(near.store, key, len(data)) == data


def test_puts_from_a_gpu_reach_a_peer(tmp_path, put):
    with Host(tmp_path) as host:
        cluster = Cluster(host)
        far, near = cluster.node("far", mib=256), cluster.node("near", affinity="none")
        for key, data in BLOCKS.items():
            put(near.store, key, data)
        near.store.flush()
        assert (blocks_of(near.store), blocks_of(far.store)) == (0, len(BLOCKS))
        for key, data in BLOCKS.items():
            assert read(far.store, key, len(data)) == data

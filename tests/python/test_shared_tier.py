"""One host's use of a shared tier, and what it finds there of others'."""

import os
import random
import time

import pytest
from chains import block, chain, hits, put
from fleet import blocks_in, nfs_tier, objects_in, on_new_host, tier_of
from hosts import with_host
from processes import eventually
from support import MIB, MISS, OK, config, disk_tier, memory_tier, payload, read

import kvtier
from kvtier import Status


@pytest.fixture
def export(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def join(host, export):
    """Opens the export as one more host."""

    def open_store(*above, tier=None, **settings):
        return host.open(on_new_host(*above, nfs_tier(export, **(tier or {})), **settings))

    return open_store


def floats(size, seed=0):
    """16-bit values whose high bytes take few values, as a model's do."""
    data = bytearray(payload(seed, size))
    data[1::2] = data[1::2].translate(bytes(0x3C + byte % 4 for byte in range(256)))
    return bytes(data)


@pytest.fixture(params=["alone", "memory", "disk", "both", "strict", "attached", "attached-alone"])
def late_reader(request, host, join, export, tmp_path):
    """A host that was already running when another stored the blocks."""
    memory, disk = memory_tier(), disk_tier(tmp_path / "disk")
    if request.param.startswith("attached"):
        above = [] if request.param.endswith("alone") else [memory]
        settings = with_host(on_new_host(*above, nfs_tier(export)), socket=str(tmp_path / "socket"))
        host.serve(settings)
        return host.open(settings)
    if request.param == "strict":
        return join(memory, durability="strict")
    above = {"alone": [], "memory": [memory], "disk": [disk], "both": [memory, disk]}
    return join(*above[request.param])


def test_blocks_go_both_ways_between_hosts(late_reader, join):
    other = join()
    keys = chain("theirs", 20)
    assert late_reader.lookup(keys) == 0
    assert all(put(other, keys[:15]))
    assert late_reader.lookup(keys) == 15
    assert late_reader.contains(keys[::-1]) == [False] * 5 + [True] * 15
    assert hits(late_reader, keys) == 15
    assert hits(late_reader, keys) == 15
    assert (late_reader.stats()["hits"], late_reader.stats()["misses"]) == (30, 10)

    assert all(put(late_reader, chain("ours")))
    late_reader.flush()
    assert hits(other, chain("ours")) == 8


@pytest.mark.parametrize("make", [floats, lambda size: payload(1, size)], ids=["floats", "random"])
def test_every_kind_of_read_gives_the_exact_bytes(late_reader, join, make):
    sizes = [1, 65535, 65536, 65537, 9 * MIB + 3]
    blocks = {f"size-{size}": make(size) for size in sizes}
    other = join()
    for way in ("whole", "ranged", "view"):
        assert all(other.put([way + key for key in blocks], list(blocks.values())))
    for key, data in blocks.items():
        assert late_reader.get(["whole" + key], [bytearray(len(data) + 1)]) == [
            Status.SIZE_MISMATCH
        ]
        assert read(late_reader, "whole" + key, len(data)) == data
        starts = sorted({0, len(data) // 2, len(data) - 1})
        parts = [
            bytearray(min(1000, end - at))
            for at, end in zip(starts, [*starts[1:], len(data)], strict=True)
        ]
        assert late_reader.get_ranges(["ranged" + key], [parts], [starts]) == [OK]
        assert parts == [data[at : at + len(part)] for at, part in zip(starts, parts, strict=True)]
        with late_reader.view(["view" + key])[0] as view:
            assert bytes(view.data) == data


def test_blocks_that_shrink_are_stored_smaller_and_others_as_they_are(join, export):
    def stored(store, key, data):
        before = tier_of(store, "nfs")["used_bytes"]
        assert all(store.put([key], [data]))
        assert read(store, key, len(data)) == data
        return (tier_of(store, "nfs")["used_bytes"] - before) / len(data)

    store = join()
    assert stored(store, "floats", floats(MIB)) < 0.7
    assert 1 < stored(store, "random", payload(0, MIB)) < 1.001
    assert 0.8 < stored(store, "half", payload(0, MIB) + floats(MIB)) < 0.9
    assert tier_of(store, "nfs")["used_bytes"] == sum(f.stat().st_size for f in objects_in(export))
    assert stored(join(tier={"compression": False}), "plain", floats(MIB)) > 1


def test_a_restart_finds_the_blocks_by_scanning(join):
    with join() as store:
        put(store, chain("a", 50))
    store = join(shared_lookup=False)
    assert tier_of(store, "nfs")["recovered"] == 50
    assert store.lookup(chain("a", 60)) == 50
    assert tier_of(store, "nfs")["device_reads"] == 0


def test_without_shared_lookup_a_miss_asks_nothing(join):
    store = join(shared_lookup=False)
    put(join(), chain("a"))
    assert (store.lookup(chain("a")), hits(store, chain("a"))) == (0, 0)
    assert tier_of(store, "nfs")["device_reads"] == 0


@pytest.mark.parametrize("stored", [0, 1, 129, 777, 2000])
def test_a_long_lookup_asks_about_few_blocks(join, stored):
    keys = chain("long", 2000)
    store = join()
    join().put(keys[:stored], [b"x"] * stored)
    assert store.lookup(keys) == stored
    assert tier_of(store, "nfs")["device_reads"] <= (1 if stored == 0 else 160)


def test_a_block_that_has_vanished_is_a_miss_from_then_on_and_can_be_put_again(join, export):
    keys = chain("a", 1000)
    store, writer = join(memory_tier()), join()
    writer.put(keys[:501], [b"x"] * 501)
    before = set(objects_in(export))
    writer.put([keys[501]], [b"x"])
    (lost,) = set(objects_in(export)) - before
    writer.put(keys[502:], [b"x"] * 498)
    lost.unlink()
    assert store.get([keys[501]], [bytearray(1)]) == [MISS]
    assert store.lookup(keys) == 501
    assert writer.put([keys[501]], [b"y"]) == [OK]
    assert read(store, keys[501], 1) == b"y"


def flip(file):
    data = bytearray(file.read_bytes())
    data[random.Random(len(data)).randrange(len(data))] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "a flipped bit": lambda files: [flip(file) for file in files],
    "cut short": lambda files: [os.truncate(file, file.stat().st_size - 1) for file in files],
    "emptied": lambda files: [os.truncate(file, 0) for file in files],
    "lengthened": lambda files: [os.truncate(file, file.stat().st_size + 1) for file in files],
    "another block": lambda files: [
        file.write_bytes(data)
        for file, data in zip(files, [f.read_bytes() for f in files[1:] + files[:1]], strict=True)
    ],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_counted_miss_that_a_put_mends(join, export, damage):
    keys = chain("a", 40)
    blocks = [floats(100_000, i) if i % 2 else payload(i, 100_000) for i in range(40)]
    join().put(keys, blocks)
    DAMAGE[damage](objects_in(export))
    store = join(memory_tier())
    assert store.get(keys, [bytearray(100_000) for _ in keys]) == [Status.CORRUPT] * 40
    assert store.lookup(keys) == 0
    assert (tier_of(store, "nfs")["corrupt"], blocks_in(store)["dram"]) == (40, 0)
    assert all(store.put(keys, blocks))
    store.flush()
    other = join()
    assert [read(other, key, 100_000) for key in keys] == blocks


def test_the_first_write_wins_while_only_the_shared_tier_has_it(join):
    join().put(["a"], [b"first"])
    store = join(memory_tier())
    assert store.put(["a"], [b"later"]) == [OK]
    assert read(store, "a", 5) == b"first"


def test_any_key_and_namespace_make_a_safe_name(host, export):
    keys = [b"", b"../../x", b"\0\xff/", "é ?#%\n", b"k" * 1024]
    for _ in range(2):
        store = host.open(on_new_host(nfs_tier(export)), "../" + "n" * 16000)
        assert all(store.put(keys, [b"data"] * len(keys)))
        assert all(read(store, key, 4) == b"data" for key in keys)
    assert [len(file.name) for file in objects_in(export)] == [67] * len(keys)


def test_eviction_takes_old_tails_and_only_the_tiers_own_objects(join, export):
    strangers = [export / "notes", export / "kvtier-objects-1/blocks/00/notes"]
    store = join(tier={"capacity_gb": 4.1 / 1024})
    for file in strangers:
        file.parent.mkdir(exist_ok=True, parents=True)
        file.write_bytes(bytes(8 * MIB))
    blocks = [payload(i, MIB // 4) for i in range(8)]
    store.put(chain("old"), blocks)
    store.put(chain("used"), blocks)
    store.put(chain("new", 3), blocks[:3])
    assert [store.lookup(chain(name)) for name in ("old", "used", "new")] == [5, 8, 3]
    assert len(objects_in(export)) == 16 + 1
    assert tier_of(store, "nfs")["evictions"] == 3
    assert store.put(["huge"], [bytes(5 * MIB)]) == [Status.REJECTED]

    smaller = join(tier={"capacity_gb": 1.1 / 1024})
    eventually(lambda: len(objects_in(export)) == 4 + 1)
    assert blocks_in(smaller) == {"nfs": 4}
    assert all(file.exists() for file in strangers)


def test_a_lookup_keeps_a_block_from_eviction_for_the_grace(join):
    store = join(tier={"capacity_gb": 1.1 / 1024}, shared_evict_grace_s=600)
    blocks = [payload(i, MIB // 4) for i in range(4)]
    store.put(chain("wanted", 2), blocks[:2])
    assert store.lookup(chain("wanted", 2)) == 2
    for name in "abc":
        store.put(chain(name, 4), blocks)
    assert store.contains(chain("wanted", 2)) == [True, True]


def test_blocks_past_their_age_are_deleted(join, export):
    put(join(), chain("old"))
    for file in objects_in(export):
        os.utime(file, (0, time.time() - 7200))
    put(join(), chain("new"))
    store = join(tier={"max_age_s": 3600})
    eventually(lambda: len(objects_in(export)) == 8)
    assert (hits(store, chain("old")), hits(store, chain("new"))) == (0, 8)


def test_a_tenant_evicts_only_its_own_blocks(host, export, tmp_path):
    tenants = [{"name": name, "quota_gb": 1.1 / 1024} for name in "ab"]
    settings = with_host(
        on_new_host(nfs_tier(export, capacity_gb=1)),
        socket=str(tmp_path / "socket"),
        tenants=tenants,
    )
    a, b = (host.open(with_host(settings, tenant=name)) for name in "ab")
    blocks = [payload(i, MIB // 4) for i in range(12)]
    a.put(chain("k", 4), blocks[:4])
    for first in range(0, 12, 3):
        parent = f"k/{first - 1}" if first else None
        b.put(chain("k", 12)[first : first + 3], blocks[-3:], parent=parent)
    assert (a.lookup(chain("k", 12)), b.lookup(chain("k", 12))) == (4, 4)
    assert read(a, "k/0", MIB // 4) == blocks[0]


def test_a_tier_that_fails_its_probe_is_skipped_and_later_gets_the_fallbacks_blocks(
    host, join, export, tmp_path
):
    export.touch()
    fallback = {"path": str(tmp_path / "fallback"), "min_free_gb": 0}
    store = join(memory_tier(), fallback_local=fallback)
    assert tier_of(store, "nfs")["state"] == "skipped"
    assert str(export) in tier_of(store, "nfs")["reason"]
    assert all(put(store, chain("a")))
    store.flush()
    assert blocks_in(store) == {"dram": 8, "nfs": 0, "fallback_local": 8}

    export.unlink()
    eventually(lambda: blocks_in(store)["nfs"] == 8)
    assert hits(join(), chain("a")) == 8


def test_with_no_tier_that_works_opening_says_why(export):
    export.touch()
    with pytest.raises(kvtier.StoreError, match=f"no tier can be used.*{export}"):
        kvtier.open(on_new_host(nfs_tier(export)))


def test_blocks_that_no_persistent_tier_took_fail_the_flush(join, export):
    export.touch()
    store = join(memory_tier())
    assert all(put(store, chain("a")))
    with pytest.raises(kvtier.StoreError, match="8 acknowledged blocks"):
        store.flush()
    assert hits(store, chain("a")) == 8


def test_a_read_falls_through_a_damaged_copy_to_the_next_shared_tier(host, tmp_path):
    tiers = [nfs_tier(tmp_path / name) | {"name": name} for name in ("near", "far")]
    with kvtier.open(on_new_host(*tiers)) as store:
        put(store, chain("a"))
    DAMAGE["a flipped bit"](objects_in(tmp_path / "near"))
    store = host.open(on_new_host(*tiers))
    assert hits(store, chain("a")) == 8
    assert (tier_of(store, "near")["corrupt"], tier_of(store, "far")["hits"]) == (8, 8)
    eventually(lambda: tier_of(store, "near")["writes"] == 8)


def test_blocks_from_before_the_tier_was_added_reach_it_when_they_are_read(join, tmp_path):
    disk = disk_tier(tmp_path / "disk")
    with kvtier.open(config(disk)) as store:
        put(store, chain("a"))
    store = join(disk)
    assert hits(store, chain("a")) == 8
    store.flush()
    assert read(join(), "a/3", len(block("a/3"))) == block("a/3")


def test_engines_on_one_host_share_a_pool_over_a_shared_tier_alone(host, export, tmp_path):
    fallback = {"path": str(tmp_path / "fallback")}
    settings = on_new_host(memory_tier(), nfs_tier(export), fallback_local=fallback)
    host.engine().open(settings)
    store = host.open(settings)
    put(store, chain("a"))
    assert host.engine().open(settings)("hits(store, chain('a'))") == 8
    eventually(lambda: tier_of(store, "dram")["hits"] == 8)


@pytest.mark.parametrize("kind", ["nixl", "doca_memos"])
def test_a_transport_that_kvtier_lacks_is_memory_with_a_warning(host, kind, capfd):
    store = host.open(config(memory_tier() | {"type": kind}))
    assert all(put(store, chain("a")))
    assert hits(store, chain("a")) == 8
    assert f"no {kind} transport" in capfd.readouterr().err

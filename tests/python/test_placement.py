"""How blocks move between tiers."""

import threading

import pytest
from chains import chain, hits, put
from fleet import blocks_in, nfs_tier, objects_in, on_new_host, tier_of
from hosts import with_host
from processes import eventually
from support import MIB, OK, disk_tier, memory_tier, payload, read

SIZE = MIB // 4


def fill(store, name, count=4):
    keys = chain(name, count)
    assert store.put(keys, [payload(key, SIZE) for key in keys]) == [OK] * count


def check(store, name, count=4):
    assert all(read(store, key, SIZE) == payload(key, SIZE) for key in chain(name, count))


@pytest.fixture
def tier(tmp_path):
    def make(kind, name, mib=64, **settings):
        usual = {
            "memory": memory_tier(mib),
            "disk": disk_tier(tmp_path / name, mib),
            "nfs": nfs_tier(tmp_path / name, capacity_gb=(mib + 0.01) / 1024),
        }
        return usual[kind] | {"name": name} | settings

    return make


@pytest.fixture(params=["owner", "attached"])
def stack(request, host, tmp_path):
    def open_store(*tiers, **settings):
        settings = with_host(on_new_host(*tiers, **settings), socket=str(tmp_path / "socket"))
        if request.param == "attached":
            host.serve(settings)
        return host.open(settings)

    return open_store


def test_by_default_a_block_goes_to_one_disk_and_to_every_shared_tier(stack, tier):
    kinds = {"dram": "memory", "fast": "disk", "slow": "disk", "rack": "nfs", "fleet": "nfs"}
    store = stack(*(tier(kind, name) for name, kind in kinds.items()))
    fill(store, "a")
    store.flush()
    assert blocks_in(store) == {"dram": 4, "fast": 4, "slow": 0, "rack": 4, "fleet": 4}
    assert [each["hits"] + each["misses"] for each in store.stats()["tiers"]] == [0] * 5


PAIRS = [
    ("memory", "memory"),
    ("memory", "disk"),
    ("disk", "disk"),
    ("disk", "nfs"),
    ("nfs", "nfs"),
]


@pytest.mark.parametrize(("upper", "lower"), PAIRS)
def test_on_evict_moves_a_block_down_only_when_its_room_is_needed(stack, tier, upper, lower):
    store = stack(
        tier(upper, "upper", 2, offload_trigger="on_evict"),
        tier(lower, "lower", promote_trigger="never"),
    )
    fill(store, 0)
    fill(store, 1)
    store.flush()
    assert blocks_in(store) == {"upper": 8, "lower": 0}
    for name in range(2, 10):
        fill(store, name)
    assert blocks_in(store) == {"upper": 8, "lower": 32}
    for name in range(10):
        check(store, name)
    assert tier_of(store, "lower")["hits"] == 32


def test_a_second_disk_takes_the_firsts_evictions_by_default_and_keeps_them(host, tier):
    settings = on_new_host(tier("memory", "dram", 2), tier("disk", "a", 2), tier("disk", "b"))
    with host.open(settings) as store:
        for name in range(10):
            fill(store, name)
    store = host.open(settings)
    for name in range(10):
        check(store, name)


@pytest.mark.parametrize(("upper", "lower"), PAIRS[1:])
def test_a_watermark_moves_blocks_down_in_the_background(stack, tier, upper, lower):
    marks = {"high_watermark": 0.8, "low_watermark": 0.51}
    store = stack(
        tier(upper, "upper", 4, offload_trigger="watermark", **marks), tier(lower, "lower")
    )
    for name in range(3):
        fill(store, name)
    store.flush()
    assert blocks_in(store) == {"upper": 12, "lower": 0}
    fill(store, 3)
    eventually(lambda: blocks_in(store) == {"upper": 8, "lower": 8})
    assert store.lookup(chain(0, 4)) == 4


def test_offload_to_skips_a_tier_and_never_keeps_blocks_where_they_are(stack, tier):
    store = stack(
        tier("memory", "dram", offload_trigger="write_through", offload_to=["b"]),
        tier("disk", "a"),
        tier("disk", "b", 2, offload_trigger="never"),
        tier("nfs", "nfs"),
    )
    for name in range(3):
        fill(store, name)
    store.flush()
    assert blocks_in(store) == {"dram": 12, "a": 0, "b": 8, "nfs": 0}


def test_with_the_tier_below_out_of_use_blocks_are_simply_evicted(stack, tier, tmp_path):
    (tmp_path / "lower").touch()
    store = stack(tier("memory", "upper", 2, offload_trigger="on_evict"), tier("nfs", "lower"))
    for name in range(4):
        fill(store, name)
    assert blocks_in(store) == {"upper": 8, "lower": 0}


@pytest.mark.parametrize(("upper", "lower"), [*PAIRS, ("memory", "nfs")])
@pytest.mark.parametrize(
    ("rule", "reads"),
    [({}, 1), ({"promote_trigger": "on_hits", "promote_hits": 3}, 3)],
    ids=["on-read", "on-hits"],
)
def test_a_block_goes_up_at_the_hit_that_its_tier_says(stack, tier, upper, lower, rule, reads):
    store = stack(tier(upper, "upper"), tier(lower, "lower", **rule), entry_tier="lower")
    fill(store, "a")
    for _ in range(reads):
        assert blocks_in(store) == {"upper": 0, "lower": 4}
        check(store, "a")
    eventually(lambda: store.stats()["promotions"] == 4)
    check(store, "a")
    assert blocks_in(store) == {"upper": 4, "lower": 4}
    assert tier_of(store, "lower")["hits"] == 4 * reads


@pytest.mark.parametrize(("upper", "lower"), PAIRS[:3])
def test_moving_up_and_down_keeps_one_copy_of_each_block(stack, tier, upper, lower):
    store = stack(
        tier(upper, "upper", 2, offload_trigger="on_evict"),
        tier(lower, "lower", promote_mode="move"),
    )
    for name in range(4):
        fill(store, name)
    check(store, 0)
    eventually(lambda: store.stats()["promotions"] == 4)
    eventually(lambda: sum(blocks_in(store).values()) == 16)
    before = tier_of(store, "upper")["hits"]
    check(store, 0)
    assert tier_of(store, "upper")["hits"] == before + 4
    assert all(store.lookup(chain(name, 4)) == 4 for name in range(4))


def test_a_hit_in_a_shared_tier_warms_memory_and_the_disk(host, stack, tier):
    put(host.open(on_new_host(tier("nfs", "nfs"))), chain("a"))
    store = stack(tier("memory", "dram"), tier("disk", "disk"), tier("nfs", "nfs"))
    assert hits(store, chain("a")) == 8
    eventually(lambda: blocks_in(store) == {"dram": 8, "disk": 8, "nfs": 8})
    assert tier_of(store, "nfs")["device_reads"] == 8


@pytest.mark.parametrize("kinds", [("memory", "memory"), ("memory", "disk"), ("disk", "nfs")])
def test_a_group_divides_new_chains_by_weight_and_keeps_each_together(stack, tier, kinds):
    store = stack(
        tier(kinds[0], "big", group="g", weight=3), tier(kinds[1], "small", group="g", weight=1)
    )
    for name in range(16):
        keys = chain(name, 4)
        store.put(keys[:2], [b"ab"] * 2)
        store.put(keys[2:], [b"cd"] * 2, parent=keys[1])
    store.flush()
    assert blocks_in(store) == {"big": 48, "small": 16}
    assert all(read(store, f"{name}/3", 2) == b"cd" for name in range(16))


def test_a_group_below_takes_its_weights_of_what_is_written_through(stack, tier):
    members = [
        tier("disk", name, group="g", weight=weight) for name, weight in (("a", 1), ("b", 4))
    ]
    store = stack(tier("memory", "dram"), *members)
    for name in range(10):
        fill(store, name)
    store.flush()
    assert blocks_in(store) == {"dram": 40, "a": 8, "b": 32}


def test_nothing_is_lost_wrong_or_revived_while_blocks_move_both_ways(stack, tier, tmp_path):
    store = stack(
        tier("memory", "dram", 2, offload_trigger="watermark"),
        tier("disk", "disk", 4, offload_trigger="on_evict", promote_mode="move"),
        tier("nfs", "nfs", 256),
    )
    done = []

    def work(worker):
        for step in range(12):
            assert all(put(store, chain(f"{worker}-{step}")))
            hits(store, chain(f"{worker}-{step // 2}"))
            if step % 3 == 2:
                store.remove(chain(f"{worker}-{step - 2}"))
        done.append(worker)

    threads = [threading.Thread(target=work, args=(worker,)) for worker in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == 4
    for worker in range(4):
        for step in range(12):
            keys = chain(f"{worker}-{step}")
            eventually(lambda keys=keys, step=step: hits(store, keys) == (8 if step % 3 else 0))
    assert objects_in(tmp_path / "nfs")
    eventually(lambda: not any(each["pinned_bytes"] for each in store.stats()["tiers"]))

"""The backend, made by SGLang's factory and called by its cache controller's threads."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from processes import eventually
from rig import allocate, contents, page_keys, prompt, scribble
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool

import kvtier
from kvtier.integrations.sglang.pages import DirectPages

MHA_LAYOUTS = ["layer_first", "page_first", "page_first_direct", "page_head"]
POOLS = [
    *(("mha", layout) for layout in MHA_LAYOUTS),
    *(("mla", layout) for layout in MHA_LAYOUTS[:3]),
]


def laid_out(layout):
    return {"resolved": {"hicache_mem_layout": layout}}


def stats(config):
    with kvtier.open(config) as store:
        return store.stats()


@pytest.mark.parametrize("zero_copy", [1, 0])
@pytest.mark.parametrize(("kind", "layout"), POOLS)
def test_pages_outlive_the_engine(start, config, kind, layout, zero_copy):
    first = start(kind, {"interface_v1": zero_copy}, **laid_out(layout))
    assert first.pool.layout == layout
    assert isinstance(first.backend._pools["kv"], DirectPages) == zero_copy
    saved = first.save(page_keys(5))
    assert stats(config)["tiers"][0]["blocks"] == 5
    first.close()

    second = start(kind, {"interface_v1": zero_copy}, **laid_out(layout))
    bystanders = allocate(second.pool, 2)
    before = contents(second.pool, bystanders)
    assert second.restore(prompt(7)) == saved
    assert contents(second.pool, bystanders) == before


def test_keys_and_values_of_different_widths(start):
    first, second = start("narrow-values"), start("narrow-values")
    source, keys = first.pool.alloc(32), page_keys(2)
    for buffer in (first.pool.k_buffer, first.pool.v_buffer):
        buffer.normal_()
    assert first.backup(keys, source) == 2
    target = second.fetch(prompt(2))
    assert torch.equal(second.pool.k_buffer[target], first.pool.k_buffer[source])
    assert torch.equal(second.pool.v_buffer[target], first.pool.v_buffer[source])


def test_the_documented_flags_fill_the_radix_cache(start, config, tmp_path, monkeypatch, caplog):
    page = (Path(__file__).parents[3] / "docs/sglang.md").read_text()
    extra = shlex.split(re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1])[-1]
    (tmp_path / "kv.json").write_text(str(config))
    monkeypatch.setenv("KVTIER_CONFIG", str(tmp_path / "kv.json"))
    flags = {"hicache_storage_backend_extra_config": extra, "page_size": 64}
    start(**flags).save(page_keys(5, 64))

    cache, request = start(**flags, pages=16).cache, CacheRequestHandle("request", 0)
    cache.prefetch_stop_policy = "wait_complete"
    cache.prefetch_from_storage(request, cache.root_node_handle(), prompt(6, 64).token_ids)
    eventually(lambda: cache.check_hicache_events() or cache.check_prefetch_progress(request))
    assert cache.pop_prefetch_loaded_tokens(request) == 5 * 64
    assert "kvtier:" not in caplog.text


def test_single_copying_calls(start):
    backend = start().backend
    page = backend.mem_pool_host.get_dummy_flat_data_page().normal_()
    assert not backend.exists("key")
    assert backend.get("key") is None
    assert backend.set("key", page)
    assert backend.exists("key")
    assert torch.equal(backend.get("key"), page)
    assert backend.get("key", page[1:].clone()) is None


def test_writing_a_stored_page_succeeds_and_keeps_the_first(start):
    engine = start()
    saved = engine.save(page_keys(2))
    engine.save(page_keys(2))
    assert engine.restore(prompt(2)) == saved


@pytest.mark.parametrize("layout", ["page_first", "layer_first"])
def test_an_indexer_pool_needs_every_page(start, layout):
    first, second = (start("dsa", page_size=64, **laid_out(layout)) for _ in range(2))
    keys, indices = page_keys(5, 64), allocate(first.pool, 5)
    scribble(first.pools["indexer"], indices)

    def indexer():
        return [PoolTransfer("indexer", indices_from_pool="kv")]

    assert first.backup(keys[:3], indices[: 3 * 64], extra_pools=indexer()) == 3
    assert first.backup(keys[3:4], indices[3 * 64 : 4 * 64]) == 1
    assert first.backup(keys[4:], indices[4 * 64 :], extra_pools=indexer()) == 1
    filled = second.fetch(prompt(5, 64), extra_pools=indexer())
    for name in ("kv", "indexer"):
        assert contents(second.pools[name], filled) == contents(first.pools[name], indices)[:3]


@pytest.mark.parametrize(
    ("kind", "window", "stored", "restorable"),
    [("swa", 2, [0, 2, 3, 5], [1, 4]), ("mamba", 1, [1, 3], [2, 4])],
)
def test_a_trailing_pool_needs_only_its_window(start, kind, window, stored, restorable):
    first, second = start(kind), start(kind)
    keys, side = page_keys(6), allocate(first.pools[kind], len(stored))

    def trailing(indices, pages):
        return [PoolTransfer(kind, indices, None, pages, PoolHitPolicy.TRAILING_PAGES)]

    saved = first.save(keys, extra_pools=trailing(side, [keys[page] for page in stored]))
    target = allocate(second.pools[kind], window)
    wanted = trailing(target, keys[-window:])
    found = second.backend.batch_exists_v2(keys, wanted)
    assert (found.kv_hit_pages, found.restorable_prefix_pages) == (4, restorable)
    assert found.extra_pool_hit_pages == {"kv": 6, kind: 4}
    assert second.restore(prompt(6), extra_pools=wanted) == saved[:4]
    last = stored.index(3) + 1
    expected = contents(first.pools[kind], side)[last - window : last]
    assert contents(second.pools[kind], target) == expected


def test_block_groups_end_at_the_first_missing_group(start):
    engine, keys = start("swa"), page_keys(8)
    groups = [keys[1], keys[3], keys[7]]
    engine.save(
        keys, extra_pools=[PoolTransfer("swa", allocate(engine.pools["swa"], 3), keys=groups)]
    )
    wanted = PoolTransfer("swa", hit_policy=PoolHitPolicy.BLOCK_GROUPS, block_pages=2)
    assert engine.backend.batch_exists_v2(keys, [wanted]).restorable_prefix_pages == [2, 4]


def test_an_anchor_with_no_bytes_hits_only_through_its_side_pools(start):
    engine, keys = start("swa"), page_keys(3)
    backend, slots = engine.backend, torch.arange(48)
    backend.register_mem_pool_host(LogicalHostPool(64, 16))
    assert backend.batch_set_v1(keys, slots) == [True] * 3
    side = PoolTransfer("swa", allocate(engine.pools["swa"], 2), keys=keys[:2])
    assert backend.batch_set_v2([side]) == {"swa": [True, True]}
    assert backend.batch_exists(keys) == backend.batch_exists_v2(keys).kv_hit_pages == 0
    assert backend.batch_exists_v2(keys, [side]).kv_hit_pages == 2
    assert backend.batch_get_v1(keys[:2], slots[:32]) == [True] * 2


def test_latent_pages_are_written_by_one_rank_and_states_by_each(start):
    ranks, keys = [start("mamba", tp_size=2, rank=rank) for rank in (0, 1)], page_keys(2)
    assert [rank.controller.backup_skip for rank in ranks] == [False, True]

    def state(rank):
        slot = allocate(rank.pools["mamba"], 1)
        return [PoolTransfer("mamba", slot, None, keys[1:], PoolHitPolicy.TRAILING_PAGES)]

    states = [state(rank) for rank in ranks]
    saved = [rank.save(keys, extra_pools=own) for rank, own in zip(ranks, states, strict=True)]
    for rank, own in zip(ranks, states, strict=True):
        target, pool = state(rank), rank.pools["mamba"]
        assert rank.restore(prompt(2), extra_pools=target) == saved[0]
        assert contents(pool, target[0].host_indices) == contents(pool, own[0].host_indices)


def test_a_rank_that_cannot_see_rank_0_writes_latent_pages_itself(start, config):
    private = {"storage": {"tiers": config["storage"]["tiers"][:1]}}
    for apart in ({"options": {"config": private}}, {"resolved": {"nnodes": 2}}):
        rank = start("mla", tp_size=2, rank=1, **apart)
        assert rank.save(page_keys(2)) == rank.restore(prompt(2))


@pytest.mark.parametrize("link", ["prefix_keys", "lookup", "batches"])
def test_a_full_store_keeps_the_head_of_a_chain(start, config, link):
    """With a link missing, the later pages would push out the earlier."""
    memory = config["storage"]["tiers"][0] | {"capacity_gb": 200 * 6144 / 2**30}
    engine = start(options={"config": {"storage": {"tiers": [memory]}}}, pages=400)
    keys, indices = page_keys(384), allocate(engine.pool, 384)
    if link == "lookup":
        assert engine.restore(prompt(384)) == []
    step = 384 if link == "batches" else 96
    for at in range(0, 384, step):
        prefix = keys[:at] if link == "prefix_keys" else None
        part = indices[at * 16 : (at + step) * 16].clone()
        engine.backup(keys[at : at + step], part, prefix_keys=prefix)
    restored = engine.restore(prompt(384))
    assert 128 < len(restored) <= 200
    assert restored == contents(engine.pool, indices)[: len(restored)]


def test_clearing_and_flushing_delete_nothing(start):
    first, second = start(), start()
    saved = first.save(page_keys(3))
    assert second.cache.clear_storage_backend()
    second.cache.reset()
    assert first.restore(prompt(3)) == second.restore(prompt(3)) == saved


def test_a_damaged_page_ends_the_hit(start, tmp_path):
    first = start()
    saved = first.save(page_keys(4))
    indices = torch.arange(16)
    first.close()
    blocks = tmp_path / "disk/kvtier-store/blocks"
    with blocks.open("r+b") as file:
        file.seek(file.read(1 << 20).index(saved[2][:64]))
        file.write(b"damage")
    second = start()
    assert second.restore(prompt(4)) == saved[:2]
    assert second.backend.batch_exists(page_keys(4)) == 2
    assert second.backend.batch_get_v1(page_keys(4)[2:3], indices) == [False]


def test_a_store_that_fails_midway_is_a_miss(start, caplog):
    engine = start("swa")
    keys, side = page_keys(2), [PoolTransfer("swa", torch.arange(32), keys=page_keys(2))]
    engine.save(keys, extra_pools=side)
    backend = engine.backend
    backend._session._connection.store.close()
    assert engine.restore(prompt(2)) == engine.restore(prompt(2), extra_pools=side) == []
    assert engine.backup(keys, torch.arange(32)) == 0
    assert backend.batch_get_v1(keys, torch.arange(32)) == [False] * 2
    assert backend.batch_get_v2(side) == backend.batch_set_v2(side) == {"swa": [False] * 2}
    assert backend.batch_get(keys) == [None] * 2
    assert not backend.set("key", torch.ones(4))
    assert not backend.exists("key")
    assert [record.name for record in caplog.records if record.exc_info] == ["kvtier"]


@pytest.mark.parametrize("slots", [(0, 15), (8, 24), (-16, 0), (1 << 20, (1 << 20) + 16)])
def test_slots_that_are_not_a_page_of_the_pool_are_refused(start, slots):
    engine, keys = start(), page_keys(1)
    engine.save(keys)
    assert engine.backend.batch_get_v1(keys, torch.arange(*slots)) == [False]
    assert engine.backend.batch_set_v1(keys, torch.arange(*slots)) == [False]


def test_runs_uncached_until_the_store_opens(start, config, tmp_path, caplog):
    config["storage"]["tiers"].pop(0)
    (tmp_path / "disk").write_text("in the way")
    engine = start()
    assert "running uncached, and trying again" in caplog.text
    indices = allocate(engine.pool, 2)
    assert engine.backup(page_keys(2), indices) == 0
    assert engine.restore(prompt(2)) == []
    (tmp_path / "disk").unlink()
    eventually(lambda: engine.backup(page_keys(2), indices) == 2)
    assert engine.restore(prompt(2)) == contents(engine.pool, indices)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"options": {"interface_v1": 0}}, "interface_v1"),
        ({"options": {"confg": "kv.yaml"}}, '"confg" is ignored'),
        ({"page_size": 4}, "--page-size 4"),
        ({"hicache_write_policy": "write_back"}, "use write_through"),
        ({"hicache_storage_prefetch_policy": "best_effort"}, "use timeout"),
    ],
)
def test_settings_that_defeat_the_cache_are_reported(start, caplog, flags, advice):
    start(**flags)
    assert advice in caplog.text


@pytest.mark.parametrize("options", [{"config": {"storge": {}}}, {"weights_id": 7}])
def test_a_bad_option_stops_the_launch(start, options):
    with pytest.raises(ValueError, match=r"storge|weights_id"):
        start(options=options)

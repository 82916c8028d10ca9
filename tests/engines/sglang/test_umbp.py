"""SGLang's own UMBPStore and direct linker, which import `mori.umbp`, over kvtier."""

import json

import pytest
import torch
from hosts import Host
from rig import allocate, contents, page_keys, prompt, write_checkpoint
from sglang.srt.disaggregation.kv_events import AllBlocksCleared
from sglang.srt.mem_cache.hicache_storage import PoolTransfer
from sglang.srt.mem_cache.storage.umbp.umbp_host_allocator import UMBPHostTensorAllocator
from sglang.srt.mem_cache.storage.umbp.umbp_store import KVEventsSubscriber, UMBPStore
from test_linker import contents as device_contents
from test_linker import kv, load, offload
from umbp_support import Site, stats

from kvtier.umbp import UMBPTierType


@pytest.fixture
def site(tmp_path, monkeypatch):
    with Host(tmp_path) as host:
        made = Site(host, monkeypatch)
        made.set(UMBP_NODE_ADDRESS="127.0.0.1")
        yield made


@pytest.fixture
def launch(site, start):
    def launch_engine(kind="mha", extra=(), **flags):
        def plug(**_):
            return {
                "enable_hierarchical_cache": True,
                "hicache_storage_backend": "mori",
                "hicache_storage_backend_extra_config": json.dumps(dict(extra)),
                "resolved": {"hicache_mem_layout": "page_first"},
            }

        engine = start(kind, plug=plug, **flags)
        assert type(engine.backend) is UMBPStore
        return engine

    return launch_engine


@pytest.fixture(params=["embedded", "standalone", "cluster"])
def node(request, site):
    """Gives the `extra_config` of the engine that has a name. In a cluster, each has a node."""
    if request.param == "standalone":
        site.server()
    if request.param != "cluster":
        return lambda name: {}
    site.master()
    return lambda name: {"node_id": name}


@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_one_engine_restores_what_another_stored(launch, node, kind):
    first, second = launch(kind, node("a")), launch(kind, node("b"))
    assert isinstance(first.pool.allocator, UMBPHostTensorAllocator)
    keys = page_keys(5)
    saved = first.save(keys[:2]) + first.save(keys[2:], prefix_keys=keys[:2])
    assert first.backend.flush()
    bystanders = allocate(second.pool, 2)
    before = contents(second.pool, bystanders)
    assert second.restore(prompt(7)) == saved
    assert contents(second.pool, bystanders) == before
    figures = stats(second.backend.client)
    if node("b"):
        assert figures["cluster"]["hits"] > 0
        assert second.backend._zero_copy_registered
    assert (figures["owner_pid"] == stats(first.backend.client)["owner_pid"]) == (not node("b"))


def test_models_that_run_together_share_no_pages(site, launch, node):
    first = launch(extra=node("a"))
    saved = first.save(page_keys(3))
    assert first.backend.flush()
    tuned = write_checkpoint(site.folder / "tuned", b"other weights")
    for other in {"model_path": tuned}, {"dtype": "float16"}:
        assert launch(extra=node("a"), **other).backend.batch_exists(page_keys(3)) == 0
    assert launch(extra=node("b")).restore(prompt(3)) == saved


@pytest.mark.parametrize("identity", ["", "llama/bf16"])
def test_pages_outlive_the_engine_only_under_a_name(site, launch, identity):
    site.set(KVTIER_NAMESPACE=identity)
    extra = {"ssd_storage_dir": str(site.folder / "ssd"), "ssd_capacity_bytes": 1 << 26}
    first = launch(extra=extra)
    saved = first.save(page_keys(3))
    first.close()
    assert launch(extra=extra).restore(prompt(3)) == (saved if identity else [])


@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_ranks_share_one_pool(site, launch, kind):
    site.set(UMBP_SSD_DIR=site.folder / "ssd")
    first, second = (launch(kind, tp_size=2, rank=rank) for rank in range(2))
    saved = first.save(page_keys(3))
    assert stats(second.backend.client)["puts"] == (3 if kind == "mla" else 6)
    assert second.backend.is_mla_follower == (kind == "mla")
    assert second.backend.batch_exists(page_keys(3)) == (3 if kind == "mla" else 0)
    if kind == "mla":
        target = allocate(second.pool, 3)
        assert all(second.backend.batch_get_v1(page_keys(3), target))
        assert contents(second.pool, target) == saved
    assert [path.name for path in (site.folder / "ssd").iterdir()] == ["kvtier-store"]


def test_ranks_are_one_node_and_report_under_their_own_ids(site, launch):
    site.master()
    first, second = (launch(tp_size=2, rank=rank).backend.client for rank in range(2))
    assert stats(first)["cluster"]["node_id"] == stats(second)["cluster"]["node_id"] == "127.0.0.1"
    assert second.report_external_kv_blocks(["7"], UMBPTierType.HBM)
    assert [match.node_id for match in first.match_external_kv(["7"])] == ["127.0.0.1:dp0:pp0:tp1"]
    KVEventsSubscriber(second).on_event(AllBlocksCleared(), 0.0, None)
    assert first.match_external_kv(["7"]) == []


def test_the_direct_linker_loads_layer_by_layer(site, start):
    def link():
        def plug(**_):
            return {
                "enable_unified_cache_external_linker": True,
                "unified_cache_external_linker_backend": "mori",
            }

        linker = start("dsa", plug=plug, page_size=64).cache.linker.cache_linker
        linker._group = linker.pool_group  # For device_contents().
        for entry in linker.pools.values():
            for buffer in entry.kv_buffer:
                buffer.view(torch.uint8).random_()
        return linker

    site.set(UMBP_LAYER_GROUP=2)
    first, second = link(), link()
    assert offload(first, [kv(1, 2, 3)])
    bystanders = device_contents(second, [kv(1, 3, 4, 6)])
    assert second.lookup("request", [PoolTransfer("kv", keys=page_keys(4, 64))]) == [1, 2, 3]
    assert load(second, [kv(7, 2, 5)])
    assert device_contents(second, [kv(7, 2, 5)]) == device_contents(first, [kv(1, 2, 3)])
    assert device_contents(second, [kv(1, 3, 4, 6)]) == bystanders

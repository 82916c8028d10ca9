"""The linker, made by SGLang's factory over real device pools that lie in host memory."""

import contextlib
import threading
from array import array

import pytest
import rig
import torch
from processes import eventually
from sglang.srt.managers.req import Req
from sglang.srt.mem_cache.base_prefix_cache import InsertParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer
from sglang.srt.sampling.sampling_params import SamplingParams

from kvtier.integrations.sglang import KVTierLinker

KEYS = rig.page_keys(4, 64)


@pytest.fixture
def link(start):
    def start_linker(kind="dsa", mode=None, **flags):
        engine = start(kind, {"load_mode": mode}, rig.linker_flags, page_size=64, **flags)
        linker = engine.cache.linker.cache_linker
        for entry in linker.pools.values():
            for buffer in entry.kv_buffer:
                buffer.view(torch.uint8).random_()
        return engine.cache, linker

    return start_linker


def slots(*pages):
    return (torch.tensor(pages)[:, None] * 64 + torch.arange(64)).flatten()


def kv(*pages):
    return PoolTransfer("kv", device_indices=slots(*pages), keys=KEYS[: len(pages)])


def state(slot, page):
    keys = [KEYS[page]]
    return PoolTransfer("mamba", None, torch.tensor([slot]), keys, PoolHitPolicy.TRAILING_PAGES)


def contents(linker, transfers):
    pieces = []
    for each in linker._group.resolve_transfers(transfers):
        entry = linker.pools[each.name]
        for row in entry.prepare_locations(each.host_indices):
            parts = (buffer[row : row + entry._row_span] for buffer in entry.kv_buffer)
            pieces += [part.contiguous().view(torch.uint8).numpy().tobytes() for part in parts]
    assert pieces
    return pieces


def offload(linker, transfers):
    assert linker.offload(transfers)
    eventually(linker.num_completed_offloads)
    return linker.pop_completed_offload()


def load(linker, transfers):
    if linker.load_mode == "prefetch":
        return linker.prefetch(transfers).result(30)
    assert linker.load("request", transfers)
    batch, counter = linker.start_layer_wise_loading(), linker.layer_done_counter
    counter.set_consumer(batch)
    for layer in range(counter.num_layers):
        counter.wait_until(layer)
    return linker.finish_layer_wise_loading(batch)


@pytest.mark.parametrize("mode", [None, "layer_wise"])
def test_what_the_radix_cache_inserts_another_engine_loads(link, mode):
    (cache, first), (_, second) = link(), link(mode=mode)
    assert second.load_mode == (mode or "prefetch")
    indices = cache.token_to_kv_pool_allocator.alloc(3 * 64)
    cache.insert(InsertParams(key=rig.prompt(3, 64), value=indices))
    eventually(first.num_completed_offloads)
    cache.check_hicache_events()
    assert not cache.linker.pending_offloads
    saved = contents(first, [PoolTransfer("kv", device_indices=indices, keys=KEYS[:3])])
    cache.reset()

    bystanders = contents(second, [kv(1, 3, 4, 6)])
    assert second.lookup("request", [PoolTransfer("kv", keys=KEYS)]) == [1, 2, 3]
    assert load(second, [kv(7, 2, 5)])
    assert contents(second, [kv(7, 2, 5)]) == saved
    assert contents(second, [kv(1, 3, 4, 6)]) == bystanders


def test_a_queued_request_is_restored_without_stalling_the_scheduler(link, monkeypatch):
    (_, first), (cache, second) = link(), link()
    assert offload(first, [kv(1, 2, 3)])
    answer, look_up = threading.Event(), second._lookup
    monkeypatch.setattr(second, "_lookup", lambda *asked: answer.wait(5) and look_up(*asked))
    request = Req("request", "", array("q", range(4 * 64 + 1)), SamplingParams())
    cache.linker.prefetch(request)
    assert cache.linker.prefetches
    answer.set()
    eventually(lambda: cache.linker.check_prefetch_events() or not cache.linker.prefetches)
    request.init_next_round_input(cache)
    assert request.prefix_len == 3 * 64


@pytest.mark.parametrize("mode", [None, "layer_wise"])
def test_states_restore_only_where_they_were_taken(link, mode):
    (_, first), (_, second) = link("mamba"), link("mamba", mode)
    _, other_rank = link("mamba", tp_size=2, rank=1)
    assert offload(first, [kv(1, 2), state(1, 1)])
    assert offload(first, [kv(1, 2, 3, 4), state(2, 3)])
    wanted = [PoolTransfer("kv", keys=KEYS), state(0, 3)]
    assert second.lookup("request", wanted) == [2, 4]
    assert other_rank.lookup("request", wanted) == []
    target = [kv(6, 5), state(3, 1)]
    assert load(second, target)
    assert contents(second, target) == contents(first, [kv(1, 2), state(1, 1)])


def test_ranks_share_latent_pages_but_not_states(link):
    (_, first), (_, second) = (link("mamba", tp_size=2, rank=rank) for rank in (0, 1))
    assert offload(first, [kv(1, 2), state(1, 1)])
    assert load(second, [kv(3, 4)])
    assert not load(second, [kv(3, 4), state(1, 1)])


@pytest.mark.parametrize("mode", [None, "layer_wise"])
def test_a_failed_load_is_reported_and_does_not_hang(link, mode):
    _, linker = link(mode=mode)
    assert offload(linker, [kv(1, 2)])
    assert not load(linker, [kv(3, 4, 5)])
    assert not load(linker, [kv(3, 4000)])
    assert load(linker, [kv(3, 4)])
    linker._session._connection.store.close()
    assert not load(linker, [kv(3, 4)])
    assert not offload(linker, [kv(1, 2)])
    assert linker.lookup("request", [kv(1, 2)]) == []


def test_a_cancelled_load_moves_nothing(link):
    _, linker = link(mode="layer_wise")
    assert linker.load("request", [kv(1)])
    assert linker.cancel_queued_load("request")
    assert linker.start_layer_wise_loading() == -1


def test_other_weights_miss(link, tmp_path):
    assert offload(link()[1], [kv(1, 2)])
    rig.write_checkpoint(tmp_path / "model", b"WEIGHTS")
    assert link()[1].lookup("request", [kv(1, 2)]) == []


def test_pipeline_stages_are_refused(link, config, caplog):
    cache, _ = link()
    pools = cache.req_to_token_pool, cache.token_to_kv_pool_allocator
    stage = CacheInitParams(False, *pools, page_size=64, pp_size=2)
    options = {"components": set(cache.components), "extra_config": {"config": config}}
    with contextlib.closing(KVTierLinker(None, stage, **options)) as linker:
        assert not offload(linker, [kv(1)])
    assert "pipeline stages" in caplog.text

"""The connector under vLLM's real scheduler. The rig checks every byte that a request reads."""

import contextlib
import signal
import threading
import time

import msgspec
import pytest
import torch
from configs import write_checkpoint
from pools import damage, pool_config, served
from rig import BLOCK, Model, Rig, layer
from vllm.config import KVEventsConfig
from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.lora.request import LoRARequest
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.request import RequestStatus

import kvtier
from kvtier.integrations.vllm import identity, mover, planner

PROMPT = range(100, 100 + 6 * BLOCK + 5)
WHOLE = 6 * BLOCK


@pytest.fixture
def pool(tmp_path):
    return pool_config(tmp_path / "pool")


@pytest.fixture
def start(tmp_path, pool, monkeypatch):
    """Starts an engine, after ending the last unless `beside` is set."""
    checkpoint = write_checkpoint(tmp_path / "model")
    with contextlib.ExitStack() as engines:

        def begin(config=pool, beside=False, **options):
            if not beside:
                engines.close()
            now = time.time()
            monkeypatch.setattr(identity, "process_start_time", lambda: now)
            rig = Rig(checkpoint, config, **options)
            engines.callback(rig.close)
            return rig

        begin.end = engines.close
        yield begin


@pytest.fixture
def gate(monkeypatch):
    """While it is clear, every load and save hangs."""
    opened, move = threading.Event(), mover.Mover._move
    opened.set()
    monkeypatch.setattr(mover.Mover, "_move", lambda *args: opened.wait(60) and move(*args))
    yield opened
    opened.set()


def store_of(rig):
    return rig.connector._planner._connection.store


def steps(rig, count=20):
    for _ in range(count):
        rig.step()
        time.sleep(0.001)


def stored_blocks(rig):
    return store_of(rig).stats()["tiers"][0]["blocks"]


@pytest.mark.parametrize(
    "options",
    [
        *({"layout": layout.name} for layout in KVCacheLayout),
        {"kernel_block": 16},
        {"overlap": True, "max_num_batched_tokens": 50, "max_num_seqs": 4},
        {"tensor_parallel_size": 2, "pipeline_parallel_size": 2},
    ],
    ids=str,
)
def test_a_prompt_hits_after_a_restart(start, options):
    assert start(**options).ask(PROMPT) == 0
    rig = start(**options)
    rig.ask(range(40))  # So that the prompt gets other pages.
    assert rig.ask(PROMPT) == WHOLE
    assert rig.held_pages == 0


def test_only_what_vllm_lacks_is_loaded_and_the_last_token_always_runs(start):
    start().ask(PROMPT)
    rig = start()
    assert rig.ask([*PROMPT[: 2 * BLOCK], *range(BLOCK)]) == 2 * BLOCK
    assert rig.ask(PROMPT[:WHOLE]) == WHOLE - BLOCK
    assert store_of(rig).stats()["hits"] == 5


@pytest.mark.parametrize("overlap", [False, True])
def test_an_answer_is_stored_for_the_next_turn(start, overlap):
    first = start(overlap=overlap)
    request = first.add(PROMPT, max_tokens=3 * BLOCK - 5)  # Its last token never runs.
    first.run()
    assert start(overlap=overlap).ask([*request.all_token_ids, 1, 2]) == WHOLE + 2 * BLOCK


def test_rejected_draft_tokens_are_not_stored(start):
    rig = start()
    request = rig.add(PROMPT, max_tokens=2 * BLOCK)
    rig.scheduler.num_spec_tokens = 4
    while not request.is_finished():
        rig.step()
        drafts = [request.num_tokens, 7, 7, 7]
        rig.scheduler.update_draft_token_ids(DraftTokenIds([request.request_id], [drafts]))
    rig.run()
    assert rig.computed[request.request_id] > request.num_tokens + BLOCK
    assert start().ask(request.all_token_ids) == WHOLE + 2 * BLOCK


@pytest.mark.parametrize(
    "change",
    [
        {"layout": "LBNHC"},
        {"kernel_block": 16},
        {"layers": [layer(heads=4, head_size=4)] * 4},
        {"layers": [layer(block=64)] * 4, "block_size": 64},
        {"tensor_parallel_size": 2},
        {"pipeline_parallel_size": 2},
        {"hf_overrides": {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}},
    ],
    ids=["layout", "kernel", "heads", "block", "tp", "pp", "rope"],
)
def test_an_engine_that_differs_misses(start, change):
    start().ask(PROMPT)
    rig = start(**change)
    assert rig.ask(PROMPT) == 0
    assert store_of(rig).stats()["hits"] == 0


def test_salts_and_adapters_stay_apart(start, tmp_path):
    folder = write_checkpoint(tmp_path / "adapter")
    kinds = [{}, {"cache_salt": "a"}, {"lora_request": LoRARequest("a", 1, str(folder))}]
    for spared in (0, WHOLE):
        rig = start(enable_lora=True)
        assert [rig.ask(PROMPT, **kind) for kind in kinds] == [spared] * 3
    write_checkpoint(folder, weight=1.0)
    rig = start(enable_lora=True)
    assert [rig.ask(PROMPT, **kind) for kind in kinds] == [WHOLE, WHOLE, 0]


def test_an_adapter_replaced_during_a_request_is_not_saved(start, tmp_path):
    folder = write_checkpoint(tmp_path / "adapter")
    rig = start(enable_lora=True)
    request = rig.add(PROMPT, max_tokens=3 * BLOCK, lora_request=LoRARequest("a", 1, str(folder)))
    rig.run(until=lambda: request.num_output_tokens)
    write_checkpoint(folder, weight=1.0)
    rig.run()
    assert stored_blocks(rig) == 0


@pytest.mark.parametrize(
    "update",
    [
        lambda model: model.load_weights([]),
        lambda model: model[0].weight[0, 0].add_(1),
        lambda model: model[0].weight.data.mul_(2),
    ],
    ids=["checkpoint", "kernel", "data"],
)
def test_weights_updated_live_neither_hit_nor_are_saved(start, update, caplog):
    rig = start()
    rig.ask(PROMPT)
    update(rig.model)
    assert rig.scheduler.reset_prefix_cache()
    assert rig.ask([*PROMPT, *range(BLOCK)]) == 0
    assert stored_blocks(rig) == 6
    assert "running uncached: the weights have been updated" in caplog.text


def test_weights_updated_during_sleep_are_noticed_on_waking(start):
    rig = start()
    rig.ask(PROMPT)
    store = store_of(rig)
    assert rig.scheduler.reset_prefix_cache()
    rig.shake_hands()
    assert rig.ask(PROMPT) == WHOLE
    assert rig.scheduler.reset_prefix_cache()
    rig.model.load_weights([])
    rig.shake_hands()
    assert rig.ask(PROMPT) == 0
    assert store_of(rig) is store


def test_the_saves_of_a_step_share_one_look_at_the_weights(start, monkeypatch):
    rig, looks = start(), []
    monkeypatch.setattr(mover.WeightWatch, "changed", lambda _: looks.append(1))
    monkeypatch.setattr(planner, "_STEP_WAIT_S", 60)  # So that all begin in one step.
    rig.step()
    for first in range(4):
        rig.add(range(first, first + BLOCK + 1))
    rig.run()
    assert (stored_blocks(rig), len(looks)) == (4, 1)


def test_layers_that_take_turns_in_one_buffer_are_no_update(start):
    """As under --offload-group-size."""
    model, buffer = Model(4), torch.ones(8, 8)
    model[0].weight.data = model[1].weight.data = buffer
    start().ask(PROMPT)
    rig = start(model=model)
    buffer.mul_(2)
    assert rig.ask(PROMPT) == WHOLE


@pytest.mark.parametrize("running", [False, True])
def test_a_save_does_not_make_vllms_reset_fail(start, gate, running):
    rig = start(pages=16)
    gate.clear()
    request = rig.add(PROMPT, max_tokens=10)
    rig.run(until=(lambda: request.num_output_tokens > 3) if running else request.is_finished)
    assert rig.scheduler.reset_prefix_cache(reset_running_requests=running)
    rig.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
    rig.run(until=rig.add(range(9 * BLOCK - 1)).is_finished)  # It overwrites every free page.
    gate.set()
    rig.run()
    assert rig.held_pages == 0
    assert start(pages=16).ask(PROMPT) == WHOLE


def test_no_save_reads_the_pages_that_sleep_discards(start, gate):
    """As in an engine with no process of its own, which does not step before it sleeps."""
    rig = start()
    gate.clear()
    rig.run(until=rig.add(PROMPT, max_tokens=5).is_finished)  # Its save has begun.
    rig.run(until=rig.add(range(3 * BLOCK)).is_finished)  # Its save waits for a step.
    assert rig.scheduler.reset_prefix_cache(reset_running_requests=True, reset_connector=True)
    threading.Timer(0.1, gate.set).start()
    rig.ranks[0].connector.unregister_kv_caches()
    for tensor in rig.ranks[0].tensors.values():
        tensor.zero_()
    rig.run()
    assert (stored_blocks(rig), rig.held_pages) == (6, 0)
    assert start().ask(PROMPT) == WHOLE


def test_a_consumer_loads_and_never_saves(start):
    start().ask(PROMPT)
    rig = start(transfer={"kv_role": "kv_consumer"})
    assert rig.ask([*PROMPT, *range(2 * BLOCK)]) == WHOLE
    assert store_of(rig).stats()["puts"] == 0


def test_a_reset_forgets_everything_and_deletes_nothing(start, caplog):
    rig = start()
    rig.ask(PROMPT)
    assert rig.scheduler.reset_prefix_cache(reset_connector=True)
    assert "shares no blocks" in caplog.text
    assert rig.ask(PROMPT) == 0
    assert rig.scheduler.reset_prefix_cache()
    assert rig.ask(PROMPT) == WHOLE
    assert start(beside=True).ask(PROMPT) == WHOLE


def test_prompt_logprobs_run_the_whole_prompt(start):
    start().ask(PROMPT)
    assert start().ask(PROMPT, sampling={"prompt_logprobs": 1}) == 0


def test_mla_ranks_share_one_copy(start):
    options = {"layers": [layer("mla")] * 4, "tensor_parallel_size": 4}
    rig = start(**options)
    rig.ask(PROMPT)
    assert stored_blocks(rig) == 6
    assert start(**options).ask(PROMPT) == WHOLE


def test_a_hit_needs_every_ranks_block(start):
    rig = start(tensor_parallel_size=2)
    request = rig.add(PROMPT)
    rig.run(until=lambda: rig.connector._planner._saves)
    (job,) = rig.connector._planner._saves
    rig.run()
    assert all(store_of(rig).remove(job.scope.keys(1, request.block_hashes[4:5])))
    assert start(tensor_parallel_size=2).ask(PROMPT) == 4 * BLOCK


@pytest.mark.parametrize("bad", [0, 3])
def test_a_damaged_block_is_recomputed_wiped_and_stored_again(start, tmp_path, bad):
    rig = start(tensor_parallel_size=2)
    rig.ask(PROMPT)
    page = rig.ranks[1].tensors["layers.2.attn"][1 + bad]
    sample = page.view(torch.uint8).cpu().numpy().tobytes()
    start.end()
    damage(tmp_path / "pool", sample)

    rig = start(tensor_parallel_size=2)
    reported = []
    tell = rig.connector.update_connector_output
    rig.connector.update_connector_output = lambda output: (
        reported.extend(output.invalid_block_ids) or tell(output)
    )
    rig.ranks[1].tensors["layers.2.attn"].fill_(float("nan"))
    request = rig.add(PROMPT)
    rig.run(until=lambda: reported)
    assert not rig.ranks[1].tensors["layers.2.attn"][reported].any()
    rig.run()
    assert reported == [1 + bad]
    assert rig.computed[request.request_id] == len(PROMPT) - bad * BLOCK
    assert start(tensor_parallel_size=2).ask(PROMPT) == WHOLE


def test_a_load_that_always_fails_is_tried_once(start, monkeypatch):
    start().ask(PROMPT)
    rig, tries = start(), []
    monkeypatch.setattr(kvtier.Store, "get", lambda *args: tries.append(1) or 1 / 0)
    assert rig.ask(PROMPT) == 0
    assert len(tries) == 1


def test_other_requests_run_during_a_load(start, gate):
    start().ask(PROMPT)
    rig = start()
    gate.clear()
    waiting, other = rig.add(PROMPT), rig.add(range(5), max_tokens=8)
    rig.run(until=other.is_finished)
    steps(rig)
    assert waiting.status == RequestStatus.WAITING_FOR_REMOTE_KVS
    gate.set()
    rig.run()
    assert rig.computed[waiting.request_id] == 5


def test_an_abort_during_a_load_keeps_its_pages_and_saves_nothing(start, gate):
    start().ask(PROMPT)
    rig = start()
    gate.clear()
    request = rig.add(PROMPT)
    rig.run(until=lambda: request.status == RequestStatus.WAITING_FOR_REMOTE_KVS)
    rig.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
    steps(rig)
    assert rig.held_pages == 6
    gate.set()
    rig.run()
    assert (rig.held_pages, store_of(rig).stats()["puts"]) == (0, 0)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("end", ["finish", "abort", "preempt"])
def test_pages_are_held_until_their_save_ends(start, gate, end, overlap):
    rig = start(pages=16, overlap=overlap)
    gate.clear()
    request = rig.add(PROMPT, max_tokens=10)
    rig.run(until=request.is_finished if end == "finish" else lambda: request.num_output_tokens > 3)
    if end == "preempt":
        rig.scheduler.running.remove(request)
        rig.scheduler._preempt_request(request, 0.0)
    if end != "finish":
        rig.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
    # This one overwrites every page that is free.
    other = rig.add(range(9 * BLOCK - 1))
    rig.run(until=other.is_finished)
    gate.set()
    rig.run()
    assert rig.held_pages == 0
    assert start(pages=16).ask(PROMPT) == WHOLE


@pytest.mark.parametrize("overlap", [False, True])
def test_a_crowded_engine_preempts_and_resumes_exactly(start, overlap):
    for _ in range(2):
        rig = start(pages=14, overlap=overlap)
        requests = [rig.add(range(i, i + 2 * BLOCK + i), max_tokens=3 * BLOCK) for i in range(6)]
        rig.run()
        assert all(request.num_output_tokens == 3 * BLOCK for request in requests)
        assert any(request.num_preemptions for request in requests)
        assert store_of(rig).stats()["hits"] > 0
        assert rig.held_pages == 0


def test_an_absent_store_is_joined_when_it_comes(start, tmp_path):
    config = pool_config(tmp_path / "pool", attach_only=True)
    rig = start(config)
    assert rig.ask(PROMPT) == 0
    with served(config, tmp_path):

        def hits():
            return rig.scheduler.reset_prefix_cache() and rig.ask(PROMPT) == WHOLE

        rig.run(until=hits)


def test_a_store_killed_between_lookup_and_load_costs_only_the_hit(start, tmp_path, gate):
    config = pool_config(tmp_path / "pool", call_s=3, attach_only=True)
    with served(config, tmp_path) as server:
        start(config).ask(PROMPT)
        rig = start(config)
        gate.clear()
        request = rig.add(PROMPT)
        rig.run(until=lambda: request.status == RequestStatus.WAITING_FOR_REMOTE_KVS)
        server.kill()
        server.wait()
        gate.set()
        rig.run()
    assert (rig.computed[request.request_id], rig.held_pages) == (len(PROMPT), 0)


def test_a_frozen_store_never_holds_a_step(start, tmp_path):
    config = pool_config(tmp_path / "pool", attach_only=True)  # Its deadline is a minute.
    with served(config, tmp_path) as server:
        rig = start(config)
        server.send_signal(signal.SIGSTOP)
        try:
            rig.run(until=rig.add(PROMPT).is_finished)
            assert rig.computed["0"] == len(PROMPT)
        finally:
            server.send_signal(signal.SIGCONT)


def test_stores_and_evictions_are_events(start):
    events = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
    rig, seen = start(kv_events_config=events, tensor_parallel_size=2), []
    rig.scheduler.kv_event_publisher.publish = lambda batch: seen.extend(batch.events)
    pool = rig.scheduler.kv_cache_manager.block_pool
    if hasattr(pool, "num_hash_lookahead_tokens"):  # As with EAGLE, in the releases that have it.
        pool.num_hash_lookahead_tokens = 1
        rig.hasher = get_request_block_hasher(BLOCK, sha256, 1)
    rig.ask(PROMPT, cache_salt="a")
    own, ours = (event for event in seen if isinstance(event, BlockStored))
    own.medium = "STORAGE"
    assert msgspec.msgpack.encode(ours) == msgspec.msgpack.encode(own)
    store_of(rig).clear()
    rig.run(until=lambda: isinstance(seen[-1], BlockRemoved))
    assert (seen[-1].medium, set(seen[-1].block_hashes)) == ("STORAGE", set(own.block_hashes))


def test_sliding_windows_are_cached_once_vllm_keeps_them_whole(start, caplog):
    layers = [layer(), layer("window")] * 2
    assert [start(layers=layers).ask(PROMPT) for _ in range(2)] == [0, 0]
    assert "--disable-hybrid-kv-cache-manager" in caplog.text
    whole = {"layers": layers, "disable_hybrid_kv_cache_manager": True}
    assert [start(**whole).ask(PROMPT) for _ in range(2)] == [0, WHOLE]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"enable_prefix_caching": False}, "prefix caching is off"),
        ({"layers": [layer("window")] * 4}, "SlidingWindowManager"),
        ({"load_format": "dummy"}, "weights_id"),
    ],
    ids=["no-prefix-caching", "windows", "dummy"],
)
def test_an_engine_that_cannot_be_served_runs_uncached(start, caplog, options, reason):
    assert [start(**options).ask(PROMPT[:50]) for _ in range(2)] == [0, 0]
    assert reason in caplog.text


def test_a_pool_that_cannot_be_shared_is_reported(start, tmp_path, caplog):
    start(pool_config(tmp_path, disk_mib=0))
    assert "must share a pool" in caplog.text
    rig = start(pool_config(tmp_path, disk_mib=0, socket=str(tmp_path / "socket")))
    rig.ask(PROMPT)
    assert rig.scheduler.reset_prefix_cache()
    assert rig.ask(PROMPT) == WHOLE


def test_a_policy_that_fails_requests_is_reported(start, caplog):
    start()
    assert "kvtier:" not in caplog.text
    start(transfer={"kv_load_failure_policy": "fail"})
    assert '"kv_load_failure_policy": "recompute"' in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"), [({"confg": "x"}, "confg"), ({"config": {"storag": {}}}, "storag")]
)
def test_a_bad_option_fails_start_up(start, options, reason):
    with pytest.raises(kvtier.ConfigError, match=reason):
        start(transfer={"kv_connector_extra_config": options})

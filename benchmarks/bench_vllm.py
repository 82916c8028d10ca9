"""kvtier's secondary tier beside vLLM's `fs` tier and LifeboatCache's, as vLLM calls them."""

import atexit
import itertools
import os
import sys
import time
from pathlib import Path

os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"
sys.path += [str(Path(__file__).parents[1] / "tests" / part) for part in ("engines/vllm", "python")]

import conftest  # The tests' settings for vLLM: on the CPU, and with no telemetry.
import contest
import harness
import numpy as np
from configs import engine_config, write_checkpoint
from offloading import Engine
from vllm.config import KVTransferConfig
from vllm.v1.kv_offload.base import LookupResult, ReqContext, ScheduleEndContext, make_offload_key
from vllm.v1.kv_offload.tiering.base import ParentContext, SecondaryTierManager
from vllm.v1.kv_offload.tiering.factory import SecondaryTierFactory
from vllm.v1.kv_offload.tiering.manager import TieringTransferJob

BLOCK_TOKENS = 16
STEP_S = 0.0002
STEP_END = ScheduleEndContext((), (), ())


def contestant(tier, lock, chunks: int) -> contest.Contestant:
    ids, slots = itertools.count(), np.arange(chunks)

    def step():
        tier.on_schedule_end(STEP_END)
        lock.release()
        time.sleep(STEP_S)
        lock.acquire()
        return list(tier.get_finished_jobs())

    def move(hashes, loading):
        keys = [make_offload_key(each, 0) for each in hashes]
        positions = dict(zip(keys, itertools.count(BLOCK_TOKENS, BLOCK_TOKENS)))
        request = ReqContext(str(next(ids)), _offload_key_positions=positions)
        with lock:
            if loading:
                while LookupResult.RETRY in [tier.lookup(key, request) for key in keys]:
                    step()
                job = TieringTransferJob(next(ids), request, keys, True, lambda *_: (keys, slots))
                tier.submit_load(job)
            else:
                tier.submit_store(TieringTransferJob(next(ids), request, keys, False, None, slots))
            while not (results := step()):
                pass
            assert results[0].success
            tier.on_request_finished(request)

    return contest.Contestant(lambda keys: move(keys, False), lambda keys: move(keys, True))


def polled_api(arena: contest.Arena, rows: np.ndarray) -> contest.Contestant:
    """The bare API as a scheduler could use it, which is without blocking."""
    store, slots = contest.open_bare(arena, "polled API", rows)

    def finish(_ticket):
        while not store.poll():
            time.sleep(STEP_S)

    def read(keys):
        finish(store.submit_contains(keys))
        finish(store.submit_get(keys, slots))

    return contest.Contestant(lambda keys: finish(store.submit_put(keys, slots)), read, store.flush)


def lifeboat(spec, parent: ParentContext, config):
    """It was written for vLLM 0.32, so two calls are translated."""
    from lifeboat_cache.integrations.vllm_tier import LifeboatTier

    class Base(SecondaryTierManager):
        def __init__(self, primary_kv_view, **arguments):
            super().__init__(parent_ctx=parent, **arguments)

    class Tier(LifeboatTier, Base):
        def submit_load(self, job):
            job.materialize()
            super().submit_load(job)

    return Tier(spec, parent.kv_view, "lifeboat", config)


def start(shape: harness.Shape, arena: contest.Arena) -> Engine:
    own = {
        "type": "KVTierSecondaryTier",
        "module_path": "kvtier.integrations.vllm.secondary_tier",
        "config": arena.kvtier_config("kvtier"),
        "weights_id": "none",
    }
    offloading = {"spec_name": "TieringOffloadingSpec", "cpu_bytes_to_use": arena.size}
    transfer = KVTransferConfig(
        kv_connector="OffloadingConnector",
        kv_role="kv_both",
        kv_connector_extra_config=offloading | {"secondary_tiers": [own]},
    )
    model = write_checkpoint(arena.folder / "model")
    config = engine_config(model, block_size=BLOCK_TOKENS, kv_transfer_config=transfer)
    # A tier sees only a chunk's size, and a chunk holds every rank's part.
    ranks = 8 if "TP8" in shape.name else 1
    head_size = shape.head_size // 2 if shape.mla else shape.head_size
    return Engine(config, layers=shape.layers, heads=shape.kv_heads * ranks, head_size=head_size)


def main() -> None:
    atexit.register(conftest.pytest_unconfigure)
    options = harness.parse_arguments(__doc__)
    for shape, arena in contest.arenas(options):
        engine = arena.cleanup.enter_context(start(shape, arena))
        spec, view = engine.tier._offloading_spec, engine.manager.primary_tier.get_kv_memoryview()
        parent = ParentContext(engine.manager.lock, view)
        files = {"type": "fs", "root_dir": arena.path("fs")}
        peers = {"fs": SecondaryTierFactory.create_secondary_tier(files, parent, spec)}
        if config := arena.lifeboat_config():
            peers["Lifeboat"] = lifeboat(spec, parent, config)
        for peer in peers.values():
            arena.cleanup.callback(peer.shutdown)
        tiers = {"kvtier": engine.tier, **peers}
        entered = {name: contestant(tier, parent.lock, len(view)) for name, tier in tiers.items()}
        entered["kvtier"].flush = engine.tier._connection.store.flush
        rows = np.asarray(view.obj).view(np.uint8)
        entered["polled API"] = polled_api(arena, rows)
        contest.run(shape.name, arena, options.rounds, rows, entered)


if __name__ == "__main__":
    main()

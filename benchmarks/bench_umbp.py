"""UMBPClient, and SGLang's UMBPStore over it, beside the native API on the same pool and pages."""

import functools
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import harness
from contest import ROOT

sys.path.extend(f"{ROOT}/{at}" for at in ("tests/engines/sglang", "tests/python", "compat/mori"))

import pytest
import rig
import torch
from hosts import Host
from sglang.srt.mem_cache.hicache_storage import STORAGE_BATCH_SIZE, HiCacheStorageExtraInfo
from support import clear_variables
from umbp_support import Site

import kvtier

MODES = "embedded", "standalone", "cluster"
# A model, and the tokens in a page.
PAGES = (harness.SHAPES[2], 4), (harness.SHAPES[2], 64), (harness.SHAPES[1], 64)
CALLS_PER_ROUND = 10


class Batch:
    """128 pages, with what SGLang would pass for them worked out beforehand."""

    serials = itertools.count()

    def __init__(self, backend, slots: torch.Tensor) -> None:
        self.backend, self.slots = backend, slots
        self.rename()
        self.addresses = kvtier.Addresses(self.ptrs, self.sizes)
        self.extra = HiCacheStorageExtraInfo(prefix_keys=[])
        self.depths = backend._compute_expanded_depths(self.pages, self.extra)

    def rename(self) -> None:
        self.pages = [f"{next(self.serials):064x}" for _ in range(STORAGE_BATCH_SIZE)]
        self.keys, self.ptrs, self.sizes = self.backend._batch_preprocess(self.pages, self.slots)


class Stopwatch:
    """Stands between a UMBPStore and its client, and times the last call."""

    def __init__(self, client) -> None:
        self.client, self.seconds = client, 0.0
        for name in "batch_put_from_ptr_with_depth", "batch_get_into_ptr":
            setattr(self, name, functools.partial(self._time, getattr(client, name)))

    def _time(self, call, *arguments):
        start = time.perf_counter()
        done = call(*arguments)
        self.seconds = time.perf_counter() - start
        return done


def outside_client(backend, run) -> float:
    """The seconds of `run` that `backend` spends in SGLang's own code."""
    watch = backend.client = Stopwatch(backend.client)
    seconds = run()
    backend.client = watch.client
    return seconds - watch.seconds


def race(title: str, engine: rig.Engine, reader, rounds: int) -> None:
    """`reader` is a UMBPStore on the same host pool, and in a cluster on another node."""
    writer, pool = engine.backend, engine.pool
    slots = torch.arange(pool.size).split(STORAGE_BATCH_SIZE * pool.page_size)
    batches = [Batch(writer, part) for part in slots if len(part) == len(slots[0])]
    turns = itertools.cycle(batches)
    size = sum(batches[0].sizes)
    pool.kv_buffer.view(torch.int64).random_()
    into, out_of = writer.client._pool.store, reader.client._pool.store
    puts = {
        "native": lambda b: into.put(b.keys, b.addresses),
        "UMBPClient": lambda b: writer.client.batch_put_from_ptr_with_depth(
            b.keys, b.ptrs, b.sizes, b.depths
        ),
        "UMBPStore": lambda b: writer.batch_set_v1(b.pages, b.slots, b.extra),
    }
    gets = {
        "native": lambda b: out_of.get(b.keys, b.addresses),
        "UMBPClient": lambda b: reader.client.batch_get_into_ptr(b.keys, b.ptrs, b.sizes),
        "UMBPStore": lambda b: reader.batch_get_v1(b.pages, b.slots),
    }

    def timed(call, batch: Batch) -> float:
        start = time.perf_counter()
        done = call(batch)
        seconds = time.perf_counter() - start
        assert all(done)
        return seconds

    def put(call) -> float:
        batch = next(turns)
        batch.rename()
        return timed(call, batch)

    def get(call) -> float:
        batch = next(turns)
        marks = pool.kv_buffer[:, batch.slots[:: pool.page_size], 0, 0, 0]
        pool.kv_buffer[:, batch.slots[:: pool.page_size], 0, 0, 0] = 0
        seconds = timed(call, batch)
        found = pool.kv_buffer[:, batch.slots[:: pool.page_size], 0, 0, 0]
        assert torch.equal(found.view(torch.int16), marks.view(torch.int16))
        return seconds

    for name, step, calls, backend in ("put", put, puts, writer), ("get", get, gets, reader):
        for _ in range(3 * len(batches)):  # Untimed, so that the pool is full and evicts.
            put(puts["native"])
        assert writer.flush()
        runs = {who: functools.partial(step, call) for who, call in calls.items()}
        runs["SGLang's part"] = functools.partial(outside_client, backend, runs["UMBPStore"])
        harness.race(f"{title}, {batches[0].sizes[0] >> 10} KiB {name}", size, rounds, runs)


def run(mode: str, site: Site, options) -> None:
    size = options.working_set_mib << 20
    site.set(UMBP_DRAM_CAPACITY=5 * size // 2, UMBP_NODE_ADDRESS="127.0.0.1")
    site.set(UMBP_ROUTE_PUT_NODE_AFFINITY="local", UMBP_CACHE_REMOTE_FETCHES=0)
    if mode == "standalone":
        site.server()
    if mode == "cluster":
        site.master()
    model = rig.write_checkpoint(site.folder / "model")
    for shape, tokens in PAGES:
        engine = rig.Engine(
            pages=1,
            shape={"layers": shape.layers, "heads": shape.kv_heads, "head_size": shape.head_size},
            model_path=model,
            page_size=tokens,
            hicache_ratio=size // (shape.token_bytes * tokens) - 1,
            resolved={"hicache_mem_layout": "page_first"},
            enable_hierarchical_cache=True,
            hicache_storage_backend="mori",
            hicache_storage_backend_extra_config=json.dumps({"node_id": "a"}),
        )
        reader = engine.backend
        if mode == "cluster":
            config = engine.controller.storage_config
            with pytest.MonkeyPatch.context() as patch:
                # A node with no room, so that the writer keeps every block.
                patch.setattr(config, "extra_config", {"node_id": "b", "dram_capacity_bytes": 4096})
                reader = type(reader)(config, engine.pool)
        race(mode, engine, reader, options.rounds * CALLS_PER_ROUND)
        reader.close()
        engine.close()


def main() -> None:
    options = harness.parse_arguments(__doc__)
    for mode in MODES:
        with (
            tempfile.TemporaryDirectory(dir=options.path) as folder,
            pytest.MonkeyPatch.context() as patch,
            Host(Path(folder)) as host,
        ):
            clear_variables(patch)
            run(mode, Site(host, patch), options)


if __name__ == "__main__":
    main()

"""kvtier beside SGLang's file backends and LifeboatCache, as its cache controller calls them."""

import copy
import dataclasses
import sys
import types
from pathlib import Path

import contest
import harness

sys.path.append(str(contest.ROOT / "tests/engines/sglang"))

import rig
import torch
from sglang.srt.mem_cache.hicache_storage import STORAGE_BATCH_SIZE
from sglang.srt.mem_cache.storage import StorageBackendFactory

import kvtier

PAGE_TOKENS = 64
LIFEBOAT = {
    "backend_name": "lifeboat",
    "module_path": "lifeboat_cache.integrations.sglang_backend",
    "class_name": "LifeboatHiCacheStorage",
}


def contestant(controller, zero_copy: bool, slots: torch.Tensor) -> contest.Contestant:
    put = controller._page_set_zero_copy if zero_copy else controller._generic_page_set
    get = controller._page_get_zero_copy if zero_copy else controller._generic_page_get
    operation = types.SimpleNamespace(request_id="benchmark", is_terminated=lambda: False)
    parts = slots.split(STORAGE_BATCH_SIZE * PAGE_TOKENS)

    def batches(keys):
        starts = range(0, len(keys), STORAGE_BATCH_SIZE)
        return zip((keys[at : at + STORAGE_BATCH_SIZE] for at in starts), parts, strict=True)

    def write(hashes):
        for keys, indices in batches([each.hex() for each in hashes]):
            assert put(keys, indices)

    def read(hashes):
        keys = [each.hex() for each in hashes]
        assert controller.storage_backend.batch_exists(keys) == len(keys)
        for batch, indices in batches(keys):
            assert get(operation, batch, indices) == len(batch)

    return contest.Contestant(write, read)


def with_peer(engine: rig.Engine, arena: contest.Arena, name: str, options: dict):
    """Returns the engine's controller, over the same host pool, with another backend."""
    controller = copy.copy(engine.controller)
    config = dataclasses.replace(controller.storage_config, extra_config=options)
    controller.storage_backend = StorageBackendFactory.create_backend(name, config, engine.pool)
    controller.storage_backend.register_mem_pool_host(engine.pool)
    arena.cleanup.callback(controller.storage_backend.close)
    return controller


def bare_pieces(engine: rig.Engine, arena: contest.Arena, slots) -> contest.Contestant:
    """The bare API, given the pool's own pieces and not one for each page."""
    store = arena.cleanup.enter_context(kvtier.open(arena.kvtier_config("same pieces")))
    pieces = engine.backend._pools["kv"].addresses(slots, engine.pool.page_num)
    return contest.Contestant(
        lambda keys: store.put(keys, pieces),
        lambda keys: store.lookup(keys) and store.get(keys, pieces),
        store.flush,
    )


def race(shape: harness.Shape, arena: contest.Arena, layout: str, rounds: int) -> None:
    engine = rig.Engine(
        "mla" if shape.mla else "mha",
        pages=1,
        shape={"layers": shape.layers, "heads": shape.kv_heads, "head_size": shape.head_size},
        model_path=rig.write_checkpoint(Path(arena.path("model"))),
        page_size=PAGE_TOKENS,
        hicache_ratio=arena.size // (shape.token_bytes * PAGE_TOKENS) - 1,
        resolved={"hicache_mem_layout": layout},
        **rig.backend_flags(config=arena.kvtier_config("kvtier"), weights_id="none"),
    )
    arena.cleanup.callback(engine.close)
    slots = torch.arange(engine.pool.size)
    entered = {"kvtier": contestant(engine.controller, True, slots)}
    entered["kvtier"].flush = engine.backend._session._connection.store.flush
    for name in ("file", "fast_file"):
        options = {"file_storage_path": arena.path(name), "read_workers": 8}  # The default is 1.
        peer = with_peer(engine, arena, name, options)
        entered[name] = contestant(peer, name == "fast_file", slots)
    if config := arena.lifeboat_config():
        peer = with_peer(engine, arena, "dynamic", LIFEBOAT | {"lifeboat_config": config})
        entered["Lifeboat"] = contestant(peer, False, slots)
    if layout == "layer_first":
        entered["same pieces"] = bare_pieces(engine, arena, slots)
    rows = engine.pool.kv_buffer.view(torch.uint8).view(engine.pool.page_num, -1).numpy()
    contest.run(f"{shape.name} {layout}", arena, rounds, rows, entered)


def main() -> None:
    options = harness.parse_arguments(__doc__)
    for shape, arena in contest.arenas(options):
        # With one head, this layout has the most and the smallest pieces: 160 of 16 KiB a page.
        layout = "layer_first" if shape.kv_heads == 1 and not shape.mla else "page_first"
        race(shape, arena, layout, options.rounds)


if __name__ == "__main__":
    main()

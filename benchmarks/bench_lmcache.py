"""kvtier beside LMCache's disk adapters and LifeboatCache, through LMCache's L2 interface."""

import mmap
import os
import select
import sys

os.environ.update(LMCACHE_TRACK_USAGE="false", DO_NOT_TRACK="1", LMCACHE_LOG_LEVEL="ERROR")

import contest
import harness

sys.path += [str(contest.ROOT / "tests" / folder) for folder in ("engines/lmcache", "python")]

import lmcache_server
import numpy as np
import torch
from lmcache.v1.distributed.api import MemoryResidency, MemorySegment, MemoryTags, ObjectKey
from lmcache.v1.distributed.l2_adapters import create_l2_adapter
from lmcache.v1.distributed.l2_adapters.fs_l2_adapter import FSL2AdapterConfig
from lmcache.v1.distributed.l2_adapters.fs_native_l2_adapter import FSNativeL2AdapterConfig
from lmcache.v1.distributed.l2_adapters.native_plugin_l2_adapter import NativePluginL2AdapterConfig
from lmcache.v1.distributed.storage_controllers.utils import L2AdapterDescriptor
from lmcache.v1.memory_management import MemoryFormat, MemoryObjMetadata, TensorMemoryObj

CHUNK_TOKENS = 256


def contestant(adapter, objects) -> contest.Contestant:
    def result(descriptor, query):
        while (found := query()) is None:
            select.select([descriptor], [], [])
            os.eventfd_read(descriptor)
        return found

    def write(hashes):
        task = adapter.submit_store_task([ObjectKey(each, "m", 0) for each in hashes], objects)
        done = adapter.pop_completed_store_tasks
        assert result(adapter.get_store_event_fd(), lambda: done().get(task)).is_successful()

    def read(hashes):
        keys = [ObjectKey(each, "m", 0) for each in hashes]
        task = adapter.submit_lookup_and_lock_task(keys, {})
        found = adapter.get_lookup_and_lock_event_fd()
        assert result(found, lambda: adapter.query_lookup_and_lock_result(task)).popcount()
        task = adapter.submit_load_task(keys, objects)
        result(adapter.get_load_event_fd(), lambda: adapter.query_load_result(task))
        adapter.submit_unlock(keys)

    return contest.Contestant(write, read)


def lifeboat(config):
    from lifeboat_cache.integrations.lmcache_adapter import LifeboatL2Adapter

    class Adapter(LifeboatL2Adapter):
        def get_memory_tags(self):  # It was written for LMCache 0.5.6, which did not ask.
            return MemoryTags(MemorySegment.STORAGE, MemoryResidency.LOCAL)

    return Adapter({"lifeboat_config": config})


def attach(arena: contest.Arena, config, adapter) -> None:
    """Lists the adapter in a server with an engine, whose controllers would take its results."""
    server = arena.cleanup.enter_context(lmcache_server.Server(lmcache_server.MODULE))
    server.register("m")
    server.manager.l2_adapters = lambda: [(L2AdapterDescriptor(0, config), adapter)]


def as_object(row: np.ndarray, shape: harness.Shape) -> TensorMemoryObj:
    size = torch.Size([2 - shape.mla, shape.layers, CHUNK_TOKENS, shape.kv_heads * shape.head_size])
    layout = MemoryFormat.KV_MLA_FMT if shape.mla else MemoryFormat.KV_2LTD
    metadata = MemoryObjMetadata(size, torch.bfloat16, 0, row.nbytes, 1, fmt=layout)
    metadata.shapes, metadata.dtypes = [size], [torch.bfloat16]
    return TensorMemoryObj(torch.from_numpy(row), metadata, None)


def main() -> None:
    options = harness.parse_arguments(__doc__)
    for shape, arena in contest.arenas(options):
        chunk_bytes = shape.token_bytes * CHUNK_TOKENS
        memory = mmap.mmap(-1, arena.size - arena.size % chunk_bytes, mmap.MAP_PRIVATE)
        rows = np.frombuffer(memory, np.uint8).reshape(-1, chunk_bytes)
        models = {"m": {"engine_settings": "benchmark", "weights_id": "none"}}
        own = {"config": arena.kvtier_config("kvtier"), "models": models}
        direct = {"use_odirect": arena.on_disk}
        configs = {
            "kvtier": NativePluginL2AdapterConfig(
                "kvtier.integrations.lmcache", "KVTierConnector", own
            ),
            "fs": FSL2AdapterConfig(arena.path("fs"), **direct),
            "fs_native": FSNativeL2AdapterConfig(arena.path("fs_native"), **direct),
        }
        adapters = {name: create_l2_adapter(config) for name, config in configs.items()}
        if config := arena.lifeboat_config():
            adapters["Lifeboat"] = lifeboat(config)
        attach(arena, configs["kvtier"], adapters["kvtier"])
        for adapter in adapters.values():
            arena.cleanup.callback(adapter.close)
        objects = [as_object(row, shape) for row in rows]
        entered = {name: contestant(adapter, objects) for name, adapter in adapters.items()}
        entered["kvtier"].flush = adapters["kvtier"]._client._models["m"].store().flush
        contest.run(shape.name, arena, options.rounds, rows, entered)


if __name__ == "__main__":
    main()

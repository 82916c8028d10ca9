"""`lmcache server` without its sockets, used as its engines use it."""

import argparse
import itertools
import json
import select
import time
from unittest import mock

import torch
from lmcache.cli.commands.server import ServerCommand
from lmcache.utils import EngineType
from lmcache.v1.distributed.api import (
    GroupedObjectKeys,
    MemoryLayoutDesc,
    PrefetchTaskSpec,
    ipc_key_to_object_keys,
)
from lmcache.v1.distributed.config import parse_args_to_config
from lmcache.v1.distributed.l2_adapters import native_connector_l2_adapter
from lmcache.v1.distributed.storage_controllers import eviction_controller
from lmcache.v1.distributed.storage_manager import l1_owners_of
from lmcache.v1.multiprocess import server
from lmcache.v1.multiprocess.config import (
    DEFAULT_COORDINATOR_CONFIG,
    parse_args_to_mp_server_config,
)
from lmcache.v1.multiprocess.custom_types import (
    IPCCacheServerKey,
    RegisterEngineDrivenContextPayload,
)
from lmcache.v1.multiprocess.engine_context import MPCacheServerContext
from lmcache.v1.multiprocess.token_hasher import TokenHasher
from lmcache.v1.platform.kv_wrap import wrap_kv_caches
from processes import PATIENCE_S, eventually
from support import payload

CHUNK_TOKENS, CHUNK_BYTES = 16, 1 << 18
LAYOUT = MemoryLayoutDesc([torch.Size([2, 4, CHUNK_TOKENS, 1024])], [torch.bfloat16])
SETTINGS = "vllm 0.36.0 --dtype bfloat16"
MODULE = ["--server-module", '{"module_path": "kvtier.integrations.lmcache.server_module"}']
_engine_ids = itertools.count()


def _hasty_poller():
    poller = select.poll()
    return mock.Mock(register=poller.register, poll=lambda timeout_ms: poller.poll(20))


# Closing a server waits for these threads to wake from their idle pauses, of up to a second.
eviction_controller.time = mock.Mock(wraps=time, sleep=lambda seconds: time.sleep(0.02))
native_connector_l2_adapter.select = mock.Mock(POLLIN=select.POLLIN, poll=_hasty_poller)


def flags(config, models, adapter=None, **options):
    """`models` is a name, or the plug-in's option."""
    if isinstance(models, str):
        models = {models: {"engine_settings": SETTINGS, **options}}
    plugin = {
        "type": "native_plugin",
        "module_path": "kvtier.integrations.lmcache",
        "class_name": "KVTierConnector",
        "adapter_params": {"config": config, "models": models},
    }
    return [*MODULE, "--l2-adapter", json.dumps(plugin | (adapter or {}))]


def prompt(model, chunks=6, *, first=0, salt="", ranks=(0, 1), group=0, algorithm="blake3"):
    tokens = list(range(first, first + chunks * CHUNK_TOKENS))
    hasher = TokenHasher(CHUNK_TOKENS, algorithm)
    hashes = [hasher.hash_to_bytes(value) for value in hasher.compute_chunk_hashes(tokens)]
    key = IPCCacheServerKey.from_token_ids(model, ranks[1], ranks[0], tokens, cache_salt=salt)
    return ipc_key_to_object_keys(key, hashes, [group])[0]


class Server:
    """Unless told otherwise, it has an engine for each model that it is asked about."""

    def __init__(self, arguments):
        parser = argparse.ArgumentParser()
        ServerCommand().add_arguments(parser)
        usual = ["--l1-size-gb", "0.03125", "--no-l1-use-lazy", "--eviction-policy", "LRU"]
        usual += ["--chunk-size", str(CHUNK_TOKENS), "--supported-transfer-mode", "auto"]
        parsed = parser.parse_args(usual + arguments)
        settings = parse_args_to_mp_server_config(parsed)
        context = MPCacheServerContext(parse_args_to_config(parsed), settings.chunk_size)
        modules = server._build_modules(context, settings, DEFAULT_COORDINATOR_CONFIG)
        self._server = server.MPCacheServer(context, modules)
        self.modules = {type(module).__name__: module for module in modules}
        self.manager = context.storage_manager
        self.adapter = next((adapter for _, adapter in self.manager.l2_adapters()), None)
        self.registered = set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.close()

    def register(self, model, dtype="bfloat16", heads=8, block=16, order="NHD", driver="engine"):
        """Registers an engine whose chunks have CHUNK_BYTES. Returns a function that ends it."""
        engine = next(_engine_ids)
        self.registered.add(model)
        if driver == "engine":
            module = self.modules["EngineDrivenTransferModule"]
            module.register_kv_cache_engine_driven_context(
                RegisterEngineDrivenContextPayload(engine, model, 1, block, 4, 1024, dtype, False)
            )
        else:
            page = (block, heads) if order == "NHD" else (heads, block)
            shape = 2, 3, *page, 1024 // heads
            layers = {str(n): torch.zeros(shape, dtype=getattr(torch, dtype)) for n in range(4)}
            module = self.modules["LMCacheDrivenTransferModule"]
            hints = {"kv_layout": order}
            module.register_kv_cache(
                engine, wrap_kv_caches(layers), model, 1, EngineType.VLLM, hints, []
            )
        return lambda: module.unregister_kv_cache(engine)

    def store(self, keys):
        """Stores each chunk, and leaves none in LMCache's own memory."""
        self._have_engine(keys)
        objects = self.manager.reserve_write(keys, LAYOUT)
        for key in keys:
            memoryview(objects[key].byte_array).cast("B")[:] = payload(key.chunk_hash, CHUNK_BYTES)
        submit = self.adapter.submit_store_task
        with mock.patch.object(self.adapter, "submit_store_task", wraps=submit) as spy:
            self.manager.finish_write(keys, l1_owners_of(objects))
            eventually(lambda: sum(len(call.args[0]) for call in spy.call_args_list) == len(keys))
        eventually(self._emptied)

    def restore(self, keys, exact=True):
        """How many leading chunks come back. Each is compared with what was stored."""
        self._have_engine(keys)
        row = GroupedObjectKeys(keys, keys[0].object_group_id, LAYOUT)
        handle = self.manager.submit_prefetch_task(PrefetchTaskSpec([row]))
        assert self.manager.wait_prefetch_status(handle, PATIENCE_S)
        result = self.manager.query_prefetch_status(handle)
        assert result.l1_hit_count == 0
        if found := keys[: result.l2_hit_count]:
            with self.manager.read_prefetched_results(found) as objects:
                for key, chunk in zip(found, objects, strict=True):
                    stored = payload(key.chunk_hash, CHUNK_BYTES)
                    assert (bytes(chunk.byte_array) == stored) == exact
            self.manager.finish_read_prefetched(found)
        eventually(self._emptied)
        return len(found)

    def _have_engine(self, keys):
        if keys[0].model_name not in self.registered:
            self.register(keys[0].model_name)

    def _emptied(self):
        assert self.manager.report_status()["is_healthy"]
        self.manager.clear()  # It spares what is being stored.
        return self.manager.get_l1_usage()[0] == 0

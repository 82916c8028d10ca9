"""LMCache's storage manager, set up by `lmcache server`'s parser and used as its engines use it."""

import argparse
import json
import select
import time
from unittest import mock

import torch
from lmcache.cli.commands.server import ServerCommand
from lmcache.v1.distributed.api import (
    GroupedObjectKeys,
    MemoryLayoutDesc,
    PrefetchTaskSpec,
    ipc_key_to_object_keys,
)
from lmcache.v1.distributed.config import parse_args_to_config
from lmcache.v1.distributed.l2_adapters import native_connector_l2_adapter
from lmcache.v1.distributed.storage_controllers import eviction_controller
from lmcache.v1.distributed.storage_manager import StorageManager, l1_owners_of
from lmcache.v1.multiprocess.custom_types import IPCCacheServerKey
from lmcache.v1.multiprocess.token_hasher import TokenHasher
from processes import PATIENCE_S, eventually
from support import payload

CHUNK_TOKENS, CHUNK_BYTES = 16, 1 << 18
LAYOUT = MemoryLayoutDesc([torch.Size([2, 4, CHUNK_TOKENS, 1024])], [torch.bfloat16])
SETTINGS = "vllm 0.36.0 --dtype bfloat16"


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
    return ["--l2-adapter", json.dumps(plugin | (adapter or {}))]


def prompt(model, chunks=6, *, first=0, salt="", ranks=(0, 1), group=0, algorithm="blake3"):
    tokens = list(range(first, first + chunks * CHUNK_TOKENS))
    hasher = TokenHasher(CHUNK_TOKENS, algorithm)
    hashes = [hasher.hash_to_bytes(value) for value in hasher.compute_chunk_hashes(tokens)]
    key = IPCCacheServerKey.from_token_ids(model, ranks[1], ranks[0], tokens, cache_salt=salt)
    return ipc_key_to_object_keys(key, hashes, [group])[0]


class Server:
    def __init__(self, arguments):
        parser = argparse.ArgumentParser()
        ServerCommand().add_arguments(parser)
        memory = ["--l1-size-gb", "0.03125", "--no-l1-use-lazy", "--eviction-policy", "LRU"]
        self.manager = StorageManager(parse_args_to_config(parser.parse_args(memory + arguments)))
        ((_, self.adapter),) = self.manager.l2_adapters()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.manager.close()

    def store(self, keys):
        """Stores each chunk, and leaves none in LMCache's own memory."""
        objects = self.manager.reserve_write(keys, LAYOUT)
        for key in keys:
            memoryview(objects[key].byte_array).cast("B")[:] = payload(key.chunk_hash, CHUNK_BYTES)
        submit = self.adapter.submit_store_task
        with mock.patch.object(self.adapter, "submit_store_task", wraps=submit) as spy:
            self.manager.finish_write(keys, l1_owners_of(objects))
            eventually(lambda: sum(len(call.args[0]) for call in spy.call_args_list) == len(keys))
        eventually(self._emptied)

    def restore(self, keys):
        """How many leading chunks come back. Each must be exact."""
        row = GroupedObjectKeys(keys, keys[0].object_group_id, LAYOUT)
        handle = self.manager.submit_prefetch_task(PrefetchTaskSpec([row]))
        assert self.manager.wait_prefetch_status(handle, PATIENCE_S)
        result = self.manager.query_prefetch_status(handle)
        assert result.l1_hit_count == 0
        if found := keys[: result.l2_hit_count]:
            with self.manager.read_prefetched_results(found) as objects:
                for key, chunk in zip(found, objects, strict=True):
                    assert bytes(chunk.byte_array) == payload(key.chunk_hash, CHUNK_BYTES)
            self.manager.finish_read_prefetched(found)
        eventually(self._emptied)
        return len(found)

    def _emptied(self):
        assert self.manager.report_status()["is_healthy"]
        self.manager.clear()  # It spares what is being stored.
        return self.manager.get_l1_usage()[0] == 0

"""One rank of SGLang on the CPU: its real arguments, pools, radix cache and cache controller."""

import json
from array import array
from unittest import mock

import without_gpu  # isort: skip  # noqa: F401

import torch
from sglang.srt import runtime_context
from sglang.srt.arg_groups.lora_hook import check_lora_server_args
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache import memory_pool, registry
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.swa import SWATokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.server_args import ServerArgs

BACKEND = {
    "backend_name": "kvtier",
    "module_path": "kvtier.integrations.sglang",
    "class_name": "KVTierStorage",
    "interface_v1": 1,
}
LINKER = {"linker": "KVTierLinker", "linker_module_path": "kvtier.integrations.sglang"}
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 128,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": 100,
}


def write_checkpoint(folder, weights=b"weights"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(MODEL))
    (folder / "model.safetensors").write_bytes(weights)
    return str(folder)


def backend_flags(**options):
    return {
        "enable_hierarchical_cache": True,
        "hicache_storage_backend": "dynamic",
        "hicache_storage_backend_extra_config": json.dumps(BACKEND | options),
    }


def linker_flags(load_mode=None, **options):
    mode = {"load_mode": load_mode} if load_mode else {}
    return {
        "enable_unified_cache_external_linker": True,
        "unified_cache_external_linker_backend": "dynamic",
        "unified_cache_external_linker_config": LINKER | mode | {"linker_extra_config": options},
    }


def publish(rank=0, resolved=None, **flags):
    """Resolves a command line as a scheduler does. `resolved` is for what a CPU would refuse."""
    arguments = ServerArgs(**{"device": "cpu", "page_size": 16} | flags)
    arguments.resolve_once()
    check_lora_server_args(arguments)
    ranks = runtime_context.SpawnRanks(world_rank=rank)
    runtime_context.reset_context()
    runtime_context.publish(arguments, role="scheduler", ranks=ranks)
    runtime_context.get_context().override("test", **resolved or {})
    return arguments


def device_pools(kind, tokens, page, dtype=torch.bfloat16, layers=3, heads=2, head_size=16):
    """Returns the request pool and the allocator of a kind of model."""
    host = {"device": "cpu", "enable_memory_saver": False}
    common = host | {"size": tokens, "page_size": page, "dtype": dtype}
    attention = common | {"head_num": heads, "head_dim": head_size}
    requests = memory_pool.ReqToTokenPool(4, tokens, **host)
    latent = {"use_mla": True, "kv_lora_rank": head_size - 8, "qk_rope_head_dim": 8}
    if kind == "swa":
        pool = SWAKVPool(
            size_swa=tokens,
            swa_attention_layer_ids=[0, 2],
            full_attention_layer_ids=[1],
            **attention,
        )
        return requests, SWATokenToKVPoolAllocator(tokens, tokens, page, dtype, "cpu", pool, False)
    if kind == "mamba":
        shape = Mamba2StateShape.create(
            tp_world_size=1,
            intermediate_size=32,
            n_groups=1,
            num_heads=2,
            head_dim=16,
            state_size=8,
            conv_kernel=4,
        )
        requests = memory_pool.HybridReqToTokenPool(
            size=4,
            mamba_size=8,
            mamba_spec_state_size=4,
            row_width=tokens,
            cache_params=Mamba2CacheParams(shape=shape, layers=[0, 2]),
            mamba_layer_ids=[0, 2],
            enable_mamba_extra_buffer=True,
            **host,
        )
        pool = memory_pool.HybridLinearKVPool(
            full_attention_layer_ids=[1], mamba_pool=requests.mamba_pool, **attention, **latent
        )
    elif kind == "mla":
        pool = memory_pool.MLATokenToKVPool(
            kv_lora_rank=head_size - 8, qk_rope_head_dim=8, layer_num=layers, **common
        )
    elif kind == "dsa":
        sizes = {"kv_lora_rank": 128, "qk_rope_head_dim": 64, "kv_cache_dim": 192}
        pool = memory_pool.DSATokenToKVPool(layer_num=layers, index_head_dim=128, **sizes, **common)
    else:
        values = {"mha": head_size, "narrow-values": head_size // 2}[kind]
        pool = memory_pool.MHATokenToKVPool(layer_num=layers, v_head_dim=values, **attention)
    allocator = PagedTokenToKVPoolAllocator(tokens, page, dtype, "cpu", pool, False)
    if kind == "mamba":
        requests.state.bind_routes(pool.layer_router)
        allocator.state = requests.state
    return requests, allocator


def radix_cache(arguments, kind, pages, **shape):
    """Builds the cache as a scheduler does, with the backend or linker that the arguments name."""
    page = runtime_context.get_schedule().page_size
    requests, allocator = device_pools(kind, pages * page, page, **shape)
    parallel = runtime_context.get_parallel()
    parameters = CacheInitParams(
        disable=False,
        req_to_token_pool=requests,
        token_to_kv_pool_allocator=allocator,
        page_size=page,
        sliding_window_size=2 * page if kind == "swa" else None,
        enable_mamba_extra_buffer=kind == "mamba",
    )
    context = registry.TreeCacheBuildContext(
        server_args=arguments,
        params=parameters,
        is_hybrid_swa=kind == "swa",
        is_hybrid_ssm=kind == "mamba",
        enable_hierarchical_cache=arguments.enable_hierarchical_cache,
        disable_radix_cache=False,
        tp_worker=mock.Mock(**{"model_runner.forward_stream": None}),  # There is no model to run.
        model_config=runtime_context.process_model_config(),
        tp_size=parallel.tp_size,
        tp_rank=parallel.tp_rank,
        tp_group=None,
    )
    return registry.create_unified_radix_cache(context)


def prompt(pages, page=16, first=0, **identity):
    return RadixKey(array("q", range(first, first + pages * page)), **identity)


def page_keys(pages, page=16, **options):
    return get_storage_hash_str(prompt(pages, page, **options), page_size=page)


def contents(pool, indices):
    """Each page's bytes, by the pool's own copying code."""
    pages = (pool.get_data_page(int(start)) for start in indices[:: pool.page_size])
    return [page.view(torch.uint8).numpy().tobytes() for page in pages]


def allocate(pool, pages, fill=True):
    """Takes host pages in a shuffled order, and fills them with noise."""
    indices = pool.alloc(pages * pool.page_size).view(pages, -1)[torch.randperm(pages)].flatten()
    if fill:
        scribble(pool, indices)
    return indices


def scribble(pool, indices):
    for start in indices[:: pool.page_size]:
        page = pool.get_dummy_flat_data_page()
        page.view(torch.uint8).random_()
        pool.set_from_flat_data_page(int(start), page)


class Engine:
    """Plays the scheduler to a real cache controller, whose own threads call the backend."""

    def __init__(self, kind="mha", pages=8, shape=None, **flags):
        self.cache = radix_cache(publish(**flags), kind, pages, **shape or {})
        self.controller = controller = self.cache.cache_controller
        if controller:
            self.backend, self.pool = controller.storage_backend, controller.storage_host_pool
            self.pools = {each.name: each.host_pool for each in controller.mem_pool_host.entries}

    def backup(self, keys, indices, **options):
        """Returns how many pages were written."""
        self.controller.write_storage(indices, [], keys, **options)
        done = self.controller.ack_backup_queue.get(timeout=30)
        return done.completed_tokens // self.pool.page_size

    def save(self, keys, **options):
        """Stores pages of noise, and returns their bytes."""
        indices = allocate(self.pool, len(keys))
        assert self.backup(keys, indices, **options) == len(keys)
        return contents(self.pool, indices)

    def fetch(self, tokens, **options):
        """Looks a prompt up and reads it. Returns the slots that were filled."""
        self.controller.prefetch(CacheRequestHandle("request", 0), tokens, **options)
        operation = self.controller.prefetch_hit_queue.get(timeout=30)
        if not operation.hash_value:
            return torch.arange(0)
        operation.host_indices = allocate(self.pool, len(operation.hash_value), fill=False)
        self.controller.prefetch_buffer.put(operation)
        loaded = 0
        while not (ack := self.controller.ack_prefetch_queue.get(timeout=30)).completed_req:
            loaded = loaded if ack.completed_tokens is None else ack.completed_tokens
        return operation.host_indices[:loaded]

    def restore(self, tokens, **options):
        return contents(self.pool, self.fetch(tokens, **options))

    def close(self):
        if self.controller:
            assert not self.controller.dead_storage_workers()
            if reader := self.controller.prefetch_io_aux_thread:
                # Another thread polls, once a second, for this one to end.
                self.controller.storage_stop_event.set()
                self.controller.prefetch_buffer.put(None)
                reader.join()
            self.controller.detach_storage_backend()
        else:
            self.cache.linker.close()

"""vLLM's scheduler, offloading connector and tiering manager. The test plays the GPU's part."""

import itertools
from unittest import mock

import numpy as np
import torch
from configs import LLAMA
from processes import eventually
from support import payload
from vllm import SamplingParams
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.utils.hashing import sha256
from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
from vllm.v1.core import kv_cache_planning, kv_cache_utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import (
    FullAttentionManager,
    MambaManager,
    SlidingWindowManager,
)
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK_TOKENS = 32


def plan_caches(config, *, hybrid=None, layout="LBNHC", layers=None, heads=2, head_size=64):
    """What the engine works out from its workers. Every other layer is of the kind `hybrid`."""
    spec = AttentionSpec(
        block_size=config.cache_config.block_size,
        num_kv_heads=heads,
        head_size=head_size,
        dtype=torch.bfloat16,
    )
    state = MambaSpec(spec.block_size, shapes=((spec.page_size_bytes,),), dtypes=(torch.uint8,))
    kinds = {
        None: FullAttentionManager.layer_config(spec),
        "window": SlidingWindowManager.layer_config(spec, sliding_window=2 * spec.block_size),
        "mamba": MambaManager.layer_config(state, enable_prefix_caching=True),
    }
    configs = {
        f"model.layers.{index}.attn": kinds[hybrid if index % 2 else None]
        for index in range(layers or LLAMA["num_hidden_layers"])
    }
    resolve_kv_cache_layout(config, [[layout]], configs.values())
    groups = kv_cache_planning.get_global_kv_cache_groups(config, [configs])
    memory = [256 * len(configs) * spec.page_size_bytes]
    caches, _ = kv_cache_planning.plan_kv_cache(config, [configs], memory, groups)
    config.cache_config.num_gpu_blocks = caches.num_blocks
    return caches


class Engine:
    def __init__(self, config, **planning):
        caches = plan_caches(config, **planning)
        block, hashed = kv_cache_utils.resolve_kv_cache_block_sizes(caches, config)
        caches.hash_block_size = hashed
        caches.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
            caches, config, block, hashed
        )
        self.scheduler = Scheduler(
            vllm_config=config,
            kv_cache_config=caches,
            structured_output_manager=StructuredOutputManager(config),
            block_size=block,
            hash_block_size=hashed,
        )
        self.scheduler.kv_event_publisher = self._publisher = mock.Mock()
        kv_cache_utils.init_none_hash(sha256)
        self._hasher = kv_cache_utils.get_request_block_hasher(hashed, sha256)
        self._offloading = self.scheduler.connector.connector_scheduler
        self.manager = self._offloading.manager
        (self.tier,) = self.manager.secondary_tiers
        self._ids = map(str, itertools.count())
        self._computed = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.scheduler.shutdown()

    def add(self, blocks=8, first=0, **options):
        tokens = [first, *range(blocks * BLOCK_TOKENS)]
        sampling = SamplingParams(max_tokens=1)
        request = Request(
            next(self._ids), tokens, sampling, None, block_hasher=self._hasher, **options
        )
        self.scheduler.add_request(request)
        return request

    def finish(self, request):
        """Steps until the engine is idle, and returns how many blocks it did not compute."""
        eventually(lambda: self.step() and request.is_finished())
        return (request.num_prompt_tokens - self._computed[request.request_id]) // BLOCK_TOKENS

    def ask(self, *arguments, **options):
        return self.finish(self.add(*arguments, **options))

    def events(self):
        self.step()
        batches = [call.args[0] for call in self._publisher.publish.call_args_list]
        return [e for batch in batches for e in batch.events if getattr(e, "ownership", None)]

    def step(self):
        """Returns whether the engine is idle afterwards."""
        step = self.scheduler.schedule()
        jobs = step.kv_connector_metadata
        for job_id, job in jobs.store_jobs.items():
            for slot, data in self._chunks(job_id, job.dst_spec):
                slot[:] = data
        for job_id, job in jobs.load_jobs.items():
            for slot, data in self._chunks(job_id, job.src_spec):
                assert np.array_equal(slot, data)
        done = dict.fromkeys([*jobs.store_jobs, *jobs.load_jobs], 1)
        output = KVConnectorOutput(
            finished_recving={job.req_id for job in jobs.load_jobs.values() if not job.sync},
            kv_connector_worker_meta=OffloadingWorkerMetadata(done),
        )
        ids = list(step.num_scheduled_tokens)
        for request_id, tokens in step.num_scheduled_tokens.items():
            self._computed[request_id] = self._computed.get(request_id, 0) + tokens
        sampled = [[] if self.scheduler.requests[each].is_prefill_chunk else [0] for each in ids]
        result = ModelRunnerOutput(ids, sampled, kv_connector_output=output)
        self.scheduler.update_from_output(step, result)
        return not self.scheduler.has_requests()

    def _chunks(self, job_id, spec):
        slots = np.asarray(self.manager.primary_tier.get_kv_memoryview()).view(np.uint8)
        keys = self._offloading._job_statuses[job_id].keys
        for key, chunk in zip(keys, spec.chunk_ids, strict=True):
            yield slots[chunk], np.frombuffer(payload(key, slots.shape[1]), np.uint8)

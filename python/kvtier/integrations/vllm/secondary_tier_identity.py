"""The namespace of the secondary tier, to which vLLM passes too little to make one."""

import inspect
from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.kv_offload.base import OffloadingSpec

from kvtier.integrations import UnsupportedError
from kvtier.integrations.digest import digest
from kvtier.integrations.vllm.identity import describe, report_hash_seed


def tier_namespace(
    spec: OffloadingSpec, chunk_bytes: int, weights_id: str | None
) -> Callable[[], dict[str, str]]:
    """Call this from the tier's constructor. What it returns is slow, and may refuse."""
    engine, caches = _configs_of_caller()
    if engine is not None:
        report_hash_seed(engine)

    def namespace() -> dict[str, str]:
        if engine is None:
            raise UnsupportedError("the tier was not made by vLLM's OffloadingConnector")
        _refuse_what_the_scheduler_hides(engine)
        own = spec.config
        layout = [
            [own.groups, own.cache, own.model.dtype, own.worker_kv_bytes_per_block, chunk_bytes],
            [own.replicated_layout, own.canonical_layout, own.canonical_kv_replicas],
            [group.kv_cache_specs for group in caches.kv_cache_groups],
            # The workers pick their attention kernels by this, and do not say which.
            current_platform.get_device_capability(),
        ]
        return describe(
            engine,
            layout=f"secondary tier {digest(layout)}",
            block_tokens=own.cache.tokens_per_hash,
            weights_id=weights_id,
        )

    return namespace


def _configs_of_caller() -> tuple[Any, Any]:
    """Finds the arguments of the connector that is being constructed further up the stack."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals
        if isinstance(names.get("vllm_config"), VllmConfig) and "kv_cache_config" in names:
            return names["vllm_config"], names["kv_cache_config"]
    return None, None


def _refuse_what_the_scheduler_hides(engine: VllmConfig) -> None:
    if engine.lora_config is not None:
        raise UnsupportedError(
            "vLLM tells a tier neither which requests use a LoRA adapter nor what its weights are;"
            " KVTierConnector can cache them"
        )
    if engine.parallel_config.worker_extension_cls or vllm.envs.VLLM_SERVER_DEV_MODE:
        raise UnsupportedError(
            "with --worker-extension-cls or VLLM_SERVER_DEV_MODE, the weights can change unseen"
            " by a tier; KVTierConnector watches them"
        )

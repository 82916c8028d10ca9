"""Which engines the connector can serve exactly."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kvtier.integrations import UnsupportedError
from kvtier.integrations.vllm.identity import report_hash_seed
from kvtier.integrations.vllm.messages import Greeting, this_host

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.request import Request

_log = logging.getLogger("kvtier")


def report_settings(engine: "VllmConfig") -> None:
    """Warns of each setting that would defeat the cache, or let it fail a request."""
    report_hash_seed(engine)
    if engine.kv_transfer_config.kv_load_failure_policy != "recompute":
        _log.warning(
            "kvtier: a block that is evicted during its load will fail its request: add"
            ' "kv_load_failure_policy": "recompute" to --kv-transfer-config'
        )


def may_load(request: "Request") -> bool:
    """False for a request that needs every token run, as for prompt logprobs. vLLM insists too."""
    names = "skip_reading_external_kv", "skip_reading_prefix_cache"  # The newer, and the older.
    return not any(getattr(request, name, False) for name in names)


def check(engine: "VllmConfig", manager: "KVCacheManager", greetings: Sequence[Greeting]) -> int:
    """Returns the tokens in a block, or raises UnsupportedError."""
    groups = manager.coordinator.single_type_managers
    kinds = [type(group).__name__ for group in groups]
    if kinds != ["FullAttentionManager"]:
        advice = ""
        if set(kinds) > {"FullAttentionManager"} and not any("Mamba" in kind for kind in kinds):
            advice = "; --disable-hybrid-kv-cache-manager makes vLLM keep every layer's blocks"
        raise UnsupportedError(
            f"the connector needs one group of full attention, and the model has {kinds}{advice}"
        )
    model, parallel = engine.model_config, engine.parallel_config
    if not engine.cache_config.enable_prefix_caching:
        raise UnsupportedError("prefix caching is off, as it is for models that cannot reuse one")
    if not model.is_prefix_caching_supported or engine.attention_config.use_non_causal:
        raise UnsupportedError("in this model a prefix depends on what follows it")
    if model.is_diffusion or engine.aux_output_config.enabled:
        raise UnsupportedError("the engine needs more of a prefix than its keys and values")
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise UnsupportedError("context parallelism is not supported")
    if len(greetings) != parallel.world_size or not all(isinstance(g, Greeting) for g in greetings):
        raise UnsupportedError(f"not all of the {parallel.world_size} ranks described their pages")
    for greeting in greetings:
        if greeting.problem:
            raise UnsupportedError(greeting.problem)
        if greeting.host != this_host():
            raise UnsupportedError("the engine spans several hosts, and a pool serves one")
    return int(groups[0].block_size)

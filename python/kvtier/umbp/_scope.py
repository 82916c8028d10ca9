"""Which engines may share blocks when none of them named an identity."""

import hashlib
import multiprocessing
import os
import sys

from kvtier.umbp._enums import UMBPRole

# What the ranks of one job of Slurm, MPI or torchrun have in common.
_JOB_VARIABLES = "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PMI_KVSNAME", "MASTER_PORT"
_SGLANG_SETTINGS = (
    *("model_path", "revision", "weight_version", "json_model_override_args", "quantization"),
    *("kv_cache_dtype", "page_size", "hicache_mem_layout"),
)


def _launch(role: UMBPRole) -> object:
    """In UMBP, two embedded engines share nothing, so they may well have different models, and the
    same keys. The ranks of one have the same key of multiprocessing, or else are given roles."""
    if role == UMBPRole.Standalone or multiprocessing.parent_process():
        return bytes(multiprocessing.current_process().authkey)
    return [os.environ.get(name) for name in _JOB_VARIABLES]


def _sglang_model() -> object:
    """SGLang's keys for UMBP are hashes of tokens, and do not even have the model's name."""
    context = sys.modules.get("sglang.srt.runtime_context")
    if not context:
        return None
    try:
        settings = context.get_context().resolved_server_args_dict()
    except (AttributeError, ValueError):  # A release before 1.0, or a process with no engine.
        return None
    model, ranks = context.process_model_config(), context.get_parallel().attn_tp_size
    # Otherwise, a change of ranks leaves a key's bytes alone or changes their size.
    repeats_heads = model.attention_arch.name != "MLA" and ranks > model.get_total_num_kv_heads()
    return [*map(settings.get, _SGLANG_SETTINGS), model.dtype, ranks if repeats_heads else 0]


def scope_of(role: UMBPRole, tenant: str, *, embedded: bool) -> str:
    traits = tenant, _launch(role) if embedded else None, _sglang_model()
    return hashlib.sha256(ascii(traits).encode()).hexdigest()[:16]

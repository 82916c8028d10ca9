"""What decides a vLLM block's bytes, beyond the tokens that its hash covers."""

import logging
import os
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vllm
import vllm.envs

from kvtier.integrations import UnsupportedError
from kvtier.integrations.checkpoint import (
    checkpoint_stamp,
    find_checkpoint,
    fingerprint_checkpoint,
    process_start_time,
)
from kvtier.integrations.digest import digest
from kvtier.integrations.namespace import ModelNamespace

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig
    from vllm.lora.request import LoRARequest

_log = logging.getLogger("kvtier")

# The load formats that read the files in the model's folder, and nothing else.
_FROM_FILES = "auto hf safetensors fastsafetensors instanttensor mistral pt runai_streamer"
# For each part of a VllmConfig, the fields that count. A release may lack some.
_SETTINGS = {
    "model_config": "model_impl model_class_overrides runner_type convert_type code_revision"
    " disable_sliding_window override_attention_dtype",
    "cache_config": "sliding_window kv_sharing_fast_prefill mamba_cache_dtype"
    " mamba_ssm_cache_dtype kv_cache_dtype_skip_layers sliding_window_cache_dtype"
    " swa_bounded_replay use_replayssm use_kda_recoverssm",
    "load_config": "model_loader_extra_config ignore_patterns",
    "parallel_config": "tensor_parallel_size pipeline_parallel_size decode_context_parallel_size"
    " prefill_context_parallel_size cp_kv_cache_interleave_size",
    "lora_config": "lora_dtype target_modules enable_embedding_modules"
    " enable_tower_connector_lora enable_mixed_moe_lora_format enable_moe_shared_loras",
    "speculative_config": "method subfolder quantization kv_cache_dtype attention_backend",
    "kernel_config": "moe_backend linear_backend linear_backend_per_quant",
}
_MEDIA_SETTINGS = (
    "media_io_kwargs mm_processor_kwargs mm_encoder_attn_dtype mm_encoder_fp8_scale_path"
    " video_pruning_rate video_pruning_method language_model_only"
)
_VARIABLES = re.compile(
    r"VLLM_.*(FP4|FP8|QUANT|LAYOUT|INVARIANT|PRECISION|AITER|PARTITION).*|[QKV]_SCALE_CONSTANT"
)
_ROPE_OF_ANY_LENGTH = frozenset({"default", "linear", "llama3", "yarn", "deepseek_yarn", "mrope"})


def describe(
    config: "VllmConfig", *, layout: str, block_tokens: int, weights_id: str | None = None
) -> dict[str, str]:
    """Returns the namespace of an engine's blocks. It may read all the weights.

    `layout` names the adapter and whatever decides the order of a block's bytes. The sizes of the
    parallel groups are covered; a rank's own number belongs in its keys or in `layout`.

    Raises:
        UnsupportedError: Something that changes the bytes cannot be seen.
    """
    _refuse_what_is_hidden(config)
    model = config.model_config
    settings = {part: _pick(getattr(config, part), names) for part, names in _SETTINGS.items()}
    settings["media"] = _pick(model.multimodal_config, _MEDIA_SETTINGS)
    settings["variables"] = {k: v for k, v in os.environ.items() if _VARIABLES.fullmatch(k)}
    settings["additional"] = config.additional_config
    models = [model]
    if (draft := getattr(config.speculative_config, "draft_model_config", None)) is not None:
        models.append(draft)
    settings["models"] = [_effective_config(each) for each in models]
    return ModelNamespace(
        engine=f"vllm {vllm.__version__} {config.device_config.device_type}",
        model=",".join(model.architectures),
        settings=digest(settings),
        weights=f"id:{weights_id}" if weights_id else digest([_weights(config, m) for m in models]),
        dtype=f"{model.dtype} {config.cache_config.cache_dtype}",
        quantization=f"{model.quantization} {digest(_pick(model, 'quantization_config'))}",
        attention=digest(config.attention_config),
        layout=f"{layout} {config.cache_config.kv_cache_layout}",
        block_tokens=block_tokens,
    ).fields()


def report_hash_seed(config: "VllmConfig") -> None:
    """Warns if this engine's block hashes will match no other's."""
    algorithm = config.cache_config.prefix_caching_hash_algo
    if "PYTHONHASHSEED" not in os.environ and not algorithm.startswith("sha256"):
        _log.warning(
            "kvtier: vLLM seeds %s at random, so nothing will hit after a restart or in another"
            " engine: set PYTHONHASHSEED, or --prefix-caching-hash-algo sha256",
            algorithm,
        )


class Adapters:
    """Identifies LoRA adapters by their files, since a block's hash has only their name and path.

    vLLM does not say when it reads an adapter. So one counts as known only while its files are as
    they were before the engine began, and while its number has stood for no other. Thread-safe.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paths: dict[int, str] = {}
        self._known: dict[int, tuple[object, str]] = {}  # The files' state, and their fingerprint.
        self._refused: set[int] = set()

    def note(self, lora: "LoRARequest") -> None:
        """Takes note of an adapter that is about to be used. It reads no file."""
        if vllm.envs.VLLM_ALLOW_RUNTIME_LORA_UPDATING:
            self._refuse(lora, "VLLM_ALLOW_RUNTIME_LORA_UPDATING lets it be swapped unseen")
        elif self._paths.setdefault(lora.lora_int_id, lora.lora_path) != lora.lora_path:
            self._refuse(lora, f"its number, {lora.lora_int_id}, has stood for another adapter")

    def refused(self, lora: "LoRARequest") -> bool:
        """Whether the adapter has been found unfit to cache. It reads no file."""
        return lora.lora_int_id in self._refused

    def fingerprint(self, lora: "LoRARequest") -> str | None:
        """Returns what belongs in the adapter's keys, or None, logged once, if it is not known.

        The first call reads the files, and later ones check that they have not changed.
        """
        self.note(lora)
        if self.refused(lora):
            return None
        try:
            path = find_checkpoint(lora.lora_path)
            state = checkpoint_stamp(path)
            with self._lock:
                if lora.lora_int_id not in self._known:
                    found = digest([_fingerprint(path), lora.is_3d_lora_weight])
                    self._known[lora.lora_int_id] = state, found
            first_state, found = self._known[lora.lora_int_id]
            if state == first_state:
                return found
            self._refuse(lora, f"{path} has changed")
        except (OSError, UnsupportedError) as error:
            self._refuse(lora, str(error))
        return None

    def _refuse(self, lora: "LoRARequest", reason: str) -> None:
        if not self.refused(lora):
            self._refused.add(lora.lora_int_id)
            _log.warning("kvtier: not caching the LoRA adapter %r: %s", lora.lora_name, reason)


def _refuse_what_is_hidden(config: "VllmConfig") -> None:
    if config.weight_transfer_config is not None:
        raise UnsupportedError("--weight-transfer-config lets the weights change unseen")
    if getattr(config.cache_config, "calculate_kv_scales", False):
        raise UnsupportedError("--calculate-kv-scales takes the scales from each run's first batch")
    media = config.model_config.multimodal_config
    if media and not media.mm_processor_cache_gb and not config.cache_config.enable_prefix_caching:
        raise UnsupportedError(
            "with neither prefix caching nor a processor cache, vLLM does not hash media"
        )


def _weights(config: "VllmConfig", model: "ModelConfig") -> str:
    load = config.load_config
    try:
        if load.load_format not in _FROM_FILES.split():
            raise UnsupportedError(f"--load-format {load.load_format} hides them")
        if model.model_weights or getattr(config, "model_share_config", None):
            raise UnsupportedError("they are not read from the model's folder")
        revision = getattr(model.hf_config, "_commit_hash", None) or model.revision
        path = find_checkpoint(model.model, revision, load.download_dir)
        return f"{load.load_format} {_fingerprint(path)}"
    except UnsupportedError as error:
        raise UnsupportedError(
            f"cannot identify the weights: {error}; set the option weights_id to vouch for them"
        ) from error


def _fingerprint(path: Path) -> str:
    began = process_start_time()
    if path.parent.name != "snapshots":
        # Old files can be put in place by renaming their folder, or by turning a link.
        for step in (path, *filter(Path.is_symlink, path.absolute().parents)):
            if step.lstat().st_ctime > began:
                raise UnsupportedError(f"{step} changed after the engine began")
    return fingerprint_checkpoint(path, loaded_after=began)


def _effective_config(model: "ModelConfig") -> object:
    """The model's config with its overrides. Some kinds of RoPE depend on the length as well."""
    settings = [model.hf_config.to_dict(), model.hf_text_config.to_dict()]
    kinds = set(re.findall(r"'rope_type': '(\w+)'", repr(settings)))
    return settings, None if kinds <= _ROPE_OF_ANY_LENGTH else model.max_model_len


def _pick(part: object, names: str) -> Any:
    return {name: getattr(part, name, None) for name in names.split()}

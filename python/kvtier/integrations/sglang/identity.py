"""Describes all that decides a page's bytes and that SGLang's keys leave out.

Those keys cover the tokens, the salt, the images and a LoRA adapter's id, and nothing else.
"""

import json
import os
import re
from collections.abc import Mapping

import sglang
import torch
from sglang.srt import runtime_context
from sglang.srt.arg_groups.arg_utils import namespace_of

from kvtier.integrations import UnsupportedError
from kvtier.integrations.checkpoint import (
    find_checkpoint,
    fingerprint_checkpoint,
    process_start_time,
)
from kvtier.integrations.digest import digest
from kvtier.integrations.namespace import ModelNamespace

# A setting counts unless it is known not to, so one that a later release adds costs only hits.
_HARMLESS_GROUPS = frozenset(
    {"device", "disagg", "exec.graph", "memory", "observability", "schedule", "serving"}
)
_KEPT_FROM_THOSE = frozenset(
    {"c128_page_size", "device", "disable_hybrid_swa_memory", "enable_hisparse", "page_size"}
    | {"enable_page_major_kv_layout", "enable_unified_memory", "weight_version"}
)
_HARMLESS_SETTING = re.compile(
    r"^_|_(dir|port|ports|addr|ip|socket|timeout|paths?|file|revision|worker_num|mb|ib_device)$"
    r"|^(revision|node_rank|nnodes|dp_size|load_balance_method|pp_max_micro_batch_size)$"
    r"|^(weight_loader_|remote_instance_|allow|watermark|enable_watermark|max_\w+_loras)"
    r"|^(sampling|grammar)_backend$"
)
_HARMLESS_VARIABLE = re.compile(
    r"(^|_)(DIR|PATH|PORT|IP|ID|ADDR|URL|KEY|LOG|TIMEOUT|TRACE|PROFILE|METRICS|OTLP|HICACHE"
    r"|MOONCAKE|DISAGGREGATION|IS_FIRST_RANK_ON_NODE|POD|SERVICE)(_|$)|_(HOST|NAME)$"
)
_FORMATS_READ_FROM_FILES = frozenset(
    {"auto", "bitsandbytes", "fastsafetensors", "gguf", "instanttensor", "layered", "mistral", "pt"}
    | {"runai_streamer", "safetensors", "sharded_state"}
)


class Identity:
    """This process's model and settings, as they are when it is made."""

    def __init__(self, weights_id: str | None, layout: Mapping[str, object]) -> None:
        self._weights_id = weights_id
        self._layout = dict(layout)
        self._accelerator = _accelerator()  # Of this thread's device.
        self._settings = runtime_context.get_context().resolved_server_args_dict()
        self._groups = namespace_of(type(runtime_context.get_server_args()))
        self._model = runtime_context.process_model_config()
        self._model_config = self._model.hf_config.to_dict()
        self._adapters = list(runtime_context.get_lora().lora_paths or ())
        self._variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("SGLANG_") and not _HARMLESS_VARIABLE.search(name)
        }

    def namespace(self) -> dict[str, str]:
        """Returns the namespace, which may mean reading the weights, or raises UnsupportedError."""
        settings = self._settings
        if sglang.__version__.startswith("0."):
            raise UnsupportedError(
                f"the keys of SGLang {sglang.__version__} are not known to keep salts, adapters "
                "and images apart; use 1.0 or later"
            )
        if settings["enable_memory_saver"] and not settings["enable_weights_cpu_backup"]:
            raise UnsupportedError(
                "--enable-memory-saver lets SGLang discard the weights with no sign; "
                "add --enable-weights-cpu-backup"
            )
        relevant = {name: value for name, value in settings.items() if self._counts(name)}
        return ModelNamespace(
            engine=f"sglang {sglang.__version__}",
            model=self._model_config.get("model_type", ""),
            settings=digest([relevant, self._model_config, self._variables]),
            weights=digest([self._weights_id or self._checkpoints(), self._additions()]),
            dtype=f"{self._model.dtype} kv={settings['kv_cache_dtype']}",
            quantization=str(self._model.quantization),
            attention=f"{settings['attention_backend']} on {self._accelerator}",
            layout=json.dumps(self._layout, sort_keys=True),
            block_tokens=settings["page_size"],
        ).fields()

    def _counts(self, name: str) -> bool:
        if self._groups.get(name) in _HARMLESS_GROUPS:
            return name in _KEPT_FROM_THOSE
        return not _HARMLESS_SETTING.search(name)

    def _checkpoints(self) -> list[str | None]:
        settings = self._settings
        formats = {settings["load_format"], settings["speculative_draft_load_format"] or "auto"}
        hidden = [f"--load-format {name}" for name in formats - _FORMATS_READ_FROM_FILES]
        hidden += [
            f"--{name.replace('_', '-')} {settings[name]}"
            for name, usual in (
                ("weight_cache_mode", "off"),
                ("startup_weight_load_mode", "serial"),
            )
            if settings[name] != usual
        ]
        if hidden:
            raise UnsupportedError(
                f"with {hidden[0]}, the model's files need not be the weights in use; "
                'name those with "weights_id"'
            )
        # A hub branch may have moved on since the engine resolved it.
        revision = getattr(self._model.hf_config, "_commit_hash", None) or settings["revision"]
        return [
            self._fingerprint(settings["model_path"], revision),
            self._fingerprint(
                settings["speculative_draft_model_path"],
                settings["speculative_draft_model_revision"],
            ),
            self._fingerprint(settings["modelopt_checkpoint_restore_path"]),
            self._fingerprint(settings["kt_weight_path"]),
        ]

    def _additions(self) -> list[object]:
        """KV scales, and the adapters given at launch, whose ids hash only a name and a path.

        An adapter that is loaded later has a random id.
        """
        return [
            self._fingerprint(self._settings["quantization_param_path"]),
            self._fingerprint(self._settings["uno_lora_path"]),
            {adapter.lora_id: self._fingerprint(adapter.lora_path) for adapter in self._adapters},
        ]

    def _fingerprint(self, name: str | None, revision: str | None = None) -> str | None:
        if not name:
            return None
        path = find_checkpoint(name, revision, self._settings["download_dir"])
        return fingerprint_checkpoint(path, loaded_after=process_start_time())


def _accelerator() -> str:
    """Kernels for different GPUs may arrange a page differently."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return "no GPU"
    return f"{'ROCm' if torch.version.hip else 'CUDA'} {torch.cuda.get_device_capability()}"

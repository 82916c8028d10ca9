"""Derives a transformers model's namespace."""

import torch
import transformers

from kvtier.integrations.fingerprint import ModelState, precision, read_state
from kvtier.integrations.namespace import ModelNamespace
from kvtier.integrations.tensor_hash import hash_tensors
from kvtier.integrations.transformers.blocks import TensorSpec, describe_layout
from kvtier.integrations.transformers.model_support import (
    check_model,
    language_model,
    probe_layout,
)

# Attributes that say where a model came from or how it was last used, and never affect its cache.
_IGNORED = frozenset(
    {"name_or_path", "_name_or_path", "base_model_name_or_path", "_commit_hash"}
    | {"architectures", "transformers_version", "_is_hf_initialized", "_weight_conversions"}
    | {"generation_config", "warnings_issued", "_output_capturing_hooks_installed"}
    | {"_previous_max_cache_length", "_compiled_call", "_last_compile_config"}
)


class ModelIdentity:
    """Reads a model's namespace afresh on each call, since any part of it can change unnoticed."""

    def __init__(
        self, model: torch.nn.Module, block_tokens: int, weights_id: str | None, allow_hooks: bool
    ) -> None:
        self._model = model
        self._block_tokens = block_tokens
        self._weights_id = weights_id
        self._allow_hooks = allow_hooks
        self._layouts: dict[object, list[TensorSpec]] = {}

    def read(self) -> tuple[ModelNamespace, list[TensorSpec]]:
        """Returns the namespace and the cache's layout, or raises UnsupportedError."""
        check_model(self._model, allow_hooks=self._allow_hooks)
        core = language_model(self._model)
        state, dtype, variant = self._read_variant()
        if variant not in self._layouts:
            layout = probe_layout(self._model)
            state, dtype, variant = self._read_variant()  # A first pass may fill in attributes.
            self._layouts[variant] = layout
        layout = self._layouts[variant]
        named = self._weights_id is not None
        namespace = ModelNamespace(
            engine=f"transformers {transformers.__version__}",
            model=type(core).__name__,
            settings=state.settings,
            weights=f"named {self._weights_id}" if named else hash_tensors(state.tensors),
            dtype=dtype,
            quantization=str(getattr(core, "quantization_method", None)),
            attention=str(core.config._attn_implementation),
            layout=describe_layout(layout),
            block_tokens=self._block_tokens,
        )
        return namespace, layout

    def _read_variant(self) -> tuple[ModelState, str, object]:
        """Returns the model's state, its precision, and a key for all that decides its layout."""
        state = read_state(self._model, _IGNORED)
        devices = tuple(tensor.device for tensor in state.tensors)
        dtype = language_model(self._model).dtype
        described = f"{dtype} {precision({device.type for device in set(devices)})}"
        return state, described, (state.settings, described, hash(devices))

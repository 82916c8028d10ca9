"""Decides whether a model's cache can be cut into blocks that depend only on their prefix."""

import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from kvtier.integrations import UnsupportedError
from kvtier.integrations.transformers.blocks import TensorSpec

# Their hooks record outputs, move tensors between devices or check this package's inputs.
_HARMLESS_HOOK_MODULES = ("transformers.utils.output_capturing", "accelerate.hooks", "kvtier.")
# Their generate() throws the cache away when the text passes original_max_position_embeddings.
_CACHE_RESETTING_MODELS = ("phi3", "phimoe", "phi4_multimodal")
_PROBE_TOKENS = 6


def language_model(model: torch.nn.Module) -> Any:
    """Returns the transformers model itself, from inside a wrapper such as PEFT's."""
    if isinstance(model, torch.nn.Module):
        for module in model.modules():
            if isinstance(module, PreTrainedModel):
                return module
    raise TypeError(f"model must be a transformers model, not {type(model).__name__}")


def cache_argument(model: torch.nn.Module) -> str:
    """Returns the keyword that takes the cache, which transformers renamed during 5.x."""
    parameters = inspect.signature(language_model(model).forward).parameters
    return "cache" if "cache" in parameters else "past_key_values"


def cache_tensors(cache: DynamicCache) -> list[torch.Tensor]:
    """Returns each layer's keys and then its values."""
    layers: list[Any] = cache.layers
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]


def check_model(model: torch.nn.Module, *, allow_hooks: bool) -> None:
    """Raises UnsupportedError for what can be told without running the model."""
    core = language_model(model)
    for check in (_architecture_faults(core), _position_faults(core), _state_faults(model)):
        for reason in check:
            raise _refusal(model, reason)
    if not allow_hooks:
        for name, module in model.named_modules():
            if _is_hooked(module):
                raise _refusal(
                    model,
                    f"module {name or 'model'!r} has a forward hook or a replaced forward, which "
                    "may change the keys and values; pass allow_hooks=True if it does not",
                )


def probe_layout(model: torch.nn.Module) -> list[TensorSpec]:
    """Runs the model on a few tokens to see its cache, which configs do not reliably describe.

    Two prompts that differ only at the end also show whether attention is causal.
    """
    vocabulary = language_model(model).config.get_text_config(decoder=True).vocab_size
    prompt = [(vocabulary // 2 + index) % vocabulary for index in range(_PROBE_TOKENS)]
    shared = _PROBE_TOKENS // 2
    first = _prefill(model, prompt)
    second = _prefill(model, prompt[:shared] + prompt[:shared])
    for one, other in zip(first, second, strict=True):
        expected, actual = one[:, :, :shared].float(), other[:, :, :shared].float()
        # Not equality: experts round differently when other tokens are routed to them.
        tolerance = torch.finfo(one.dtype).eps ** 0.5
        if torch.dist(expected, actual) > tolerance * torch.linalg.vector_norm(expected):
            raise _refusal(model, "its attention is not causal: later tokens change earlier keys")
    return [TensorSpec.of(tensor) for tensor in first]


def _prefill(model: torch.nn.Module, tokens: list[int]) -> list[torch.Tensor]:
    core = language_model(model)
    cache = DynamicCache(config=core.config)
    with torch.no_grad():
        input_ids = torch.tensor([tokens], device=core.device)
        model(input_ids=input_ids, use_cache=True, **{cache_argument(model): cache})
    tensors = cache_tensors(cache)
    if not tensors or any(t is None or t.ndim != 4 or t.shape[2] != len(tokens) for t in tensors):
        raise _refusal(model, "it does not keep one key and one value for each token in each layer")
    return tensors


def _refusal(model: torch.nn.Module, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot cache {type(language_model(model)).__name__}: {reason}")


def _architecture_faults(core: Any) -> Iterator[str]:
    config = core.config.get_text_config(decoder=True)
    if core.config.is_encoder_decoder or getattr(config, "add_cross_attention", False):
        yield "an encoder-decoder cache depends on the encoder's input"
    if not core.can_generate() or core.main_input_name != "input_ids":
        yield "it does not generate from token ids; load it with AutoModelForCausalLM"
    if getattr(core, "_is_stateful", False) or not core._supports_default_dynamic_cache():
        yield "its recurrent or custom state cannot be cut into blocks of tokens"
    for layer in DynamicCache(config=core.config).layers:
        if getattr(layer, "is_sliding", False):
            yield "its sliding-window layers drop the start of the prompt"
        if type(layer) is not DynamicLayer:
            yield f"its {type(layer).__name__} holds recurrent, shared or compressed state"
    if getattr(config, "use_bidirectional_attention", None) in (True, "all"):
        yield "its attention is not causal"
    if not getattr(config, "is_causal", True):
        yield "its attention is not causal"
    if getattr(core, "_device_mesh", None) is not None:
        yield "its tensor-parallel ranks could restore different lengths"


def _position_faults(core: Any) -> Iterator[str]:
    config = core.config.get_text_config(decoder=True)
    # Either may be nested, with a type for each kind of layer.
    ropes = [getattr(config, "rope_parameters", None)]
    ropes += [vars(module).get("rope_type") for module in core.modules()]
    if varying := re.search("dynamic|longrope", str(ropes)):
        yield f"{varying[0]} RoPE makes every key depend on the length of the whole text"
    if any("rope_deltas" in vars(module) for module in core.modules()):
        yield "its multimodal RoPE carries position offsets over from the last request"
    if config.model_type == "phimoe" and config.rope_parameters["rope_type"] != "default":
        yield "its RoPE scale depends on the length of the whole text"
    reset_at = getattr(config, "original_max_position_embeddings", math.inf)
    if config.model_type in _CACHE_RESETTING_MODELS and reset_at < config.max_position_embeddings:
        yield "it discards its cache at original_max_position_embeddings"


def _state_faults(model: torch.nn.Module) -> Iterator[str]:
    for name, module in model.named_modules():
        if module.training:
            yield f"module {name or 'model'!r} is in training mode; call model.eval()"
    for name, adapter in getattr(model, "peft_config", {}).items():
        if adapter.is_prompt_learning:
            yield f"adapter {name!r} adds virtual tokens that the token ids do not cover"
        if getattr(adapter, "alora_invocation_tokens", None):
            yield f"adapter {name!r} is switched on by tokens later in the prompt"


def _is_hooked(module: torch.nn.Module) -> bool:
    """Whether code from outside the module's class takes part in its forward pass."""
    attributes = vars(module)
    # Accelerate replaces forward with a function that calls _hf_hook and _old_forward.
    forward = attributes.get("_old_forward", attributes.get("forward"))
    if forward and getattr(forward, "__func__", None) is not type(module).forward:
        return True
    hooks = [
        *module._forward_pre_hooks.values(),
        *module._forward_hooks.values(),
        *torch.nn.modules.module._global_forward_pre_hooks.values(),
        *torch.nn.modules.module._global_forward_hooks.values(),
    ]
    if hook := attributes.get("_hf_hook"):
        hooks += getattr(hook, "hooks", [hook])
    origins = (str(getattr(hook, "__module__", None)) for hook in hooks)
    return not all(origin.startswith(_HARMLESS_HOOK_MODULES) for origin in origins)

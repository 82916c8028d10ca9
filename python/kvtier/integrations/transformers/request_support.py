"""Decides whether a request's cache is determined by its token ids alone."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationMixin

from kvtier.integrations import UnsupportedError

# Arguments of forward() that are checked below, or that change only what is returned.
_FORWARD_ARGUMENTS = frozenset(
    {"input_ids", "attention_mask", "position_ids", "cache_position", "cache", "past_key_values"}
    | {"use_cache", "return_dict", "logits_to_keep", "labels", "output_router_logits"}
    | {"output_attentions", "output_hidden_states"}
)
_GENERATE_ARGUMENTS = frozenset(
    {*inspect.signature(GenerationMixin.generate).parameters, "tokenizer"}
    | {"attention_mask", "position_ids", "logits_to_keep"}
)

_SPECULATIVE = "speculative decoding feeds the model tokens that are not the prompt's"
_PARTIAL_OUTPUT = "restored tokens are not computed, so the output would lack them"
_OWN_CACHE = "the cache to generate with is the restored one"
# Each option's harmless values, beside None, and why the others are refused.
_GENERATE_LIMITS: dict[str, tuple[tuple[object, ...], str]] = {
    "num_beams": ((1,), "beam search copies and reorders the cache"),
    "num_return_sequences": ((1,), "several sequences need a batch of caches"),
    "use_cache": ((True,), "the model would ignore the cache; pass use_cache=True"),
    "cache": ((), _OWN_CACHE),
    "past_key_values": ((), _OWN_CACHE),
    "cache_implementation": ((), "static, quantized and offloaded caches cannot be restored"),
    "assistant_model": ((), _SPECULATIVE),
    "assistant_early_exit": ((), _SPECULATIVE),
    "prompt_lookup_num_tokens": ((), _SPECULATIVE),
    "use_mtp": ((False,), _SPECULATIVE),
    "token_healing": ((False,), "token healing rewrites the prompt"),
    "custom_generate": ((), "a custom loop may do anything to the cache"),
    "output_attentions": ((False,), _PARTIAL_OUTPUT),
    "output_hidden_states": ((False,), _PARTIAL_OUTPUT),
}


def prompt_tokens(input_ids: torch.Tensor) -> list[int]:
    """Returns the ids in a tensor of shape (1, tokens)."""
    if not isinstance(input_ids, torch.Tensor) or input_ids.dtype not in (torch.int32, torch.int64):
        found = getattr(input_ids, "dtype", type(input_ids).__name__)
        raise TypeError(f"input_ids must be a tensor of int32 or int64 token ids, not {found}")
    if input_ids.ndim != 2 or input_ids.numel() == 0:
        raise ValueError(f"input_ids must have shape (1, tokens), not {tuple(input_ids.shape)}")
    if len(input_ids) != 1:
        raise UnsupportedError(
            f"cannot cache a batch of {len(input_ids)} prompts or beams: each would restore a "
            "different length; pass one at a time"
        )
    return input_ids[0].tolist()


def check_generate(core: Any, options: Mapping[str, Any]) -> None:
    """Raises UnsupportedError unless `generate(**options)` extends one sequence in order."""
    configs = options.get("generation_config"), core.generation_config
    for name, (harmless, reason) in _GENERATE_LIMITS.items():
        values = options.get(name), *(getattr(config, name, None) for config in configs)
        value = next((value for value in values if value is not None), None)
        if name in options and options[name] is None:
            continue  # This overrides the model's own setting.
        if value is not None and value not in harmless:
            raise UnsupportedError(f"cannot cache with this {name}: {reason}")
    _check_names(options, _GENERATE_ARGUMENTS.union(vars(core.generation_config)))


def check_forward(inputs: Mapping[str, Any], prompt: Sequence[int], start: int) -> int:
    """Checks that a forward pass continues the prompt from `start`, and returns where it ends."""
    _check_names(inputs, _FORWARD_ARGUMENTS)
    tokens = prompt_tokens(inputs["input_ids"])
    end = start + len(tokens)
    if tokens[: len(prompt) - start] != prompt[start:end]:
        raise ValueError(
            f"input_ids do not continue the restored prompt; the cache holds {start} tokens, so "
            f"pass input_ids[:, {start}:] to the model, or the whole prompt to generate()"
        )
    mask = inputs.get("attention_mask")
    if mask is not None and not (
        isinstance(mask, torch.Tensor) and mask.shape == (1, end) and bool((mask == 1).all())
    ):
        raise UnsupportedError(
            f"cannot cache with padding or a custom attention_mask: it must be {end} ones. "
            "Given none, generate() masks any pad token in the prompt"
        )
    for name in ("position_ids", "cache_position"):
        positions = inputs.get(name)
        if positions is not None and positions.flatten().tolist() != list(range(start, end)):
            raise UnsupportedError(f"cannot cache with custom {name}: keys depend on positions")
    return end


def _check_names(arguments: Mapping[str, Any], known: frozenset[str]) -> None:
    for name, value in arguments.items():
        # For text alone, generate() hands a vision model an empty dict of encoder outputs.
        absent = value is None or (isinstance(value, dict) and not value)
        if name not in known and not absent:
            raise UnsupportedError(
                f"cannot cache with {name}: blocks are found by token ids, which do not cover it"
            )

"""A transformers cache that knows which of its tokens are fit to save."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache

from kvtier.integrations.namespace import ModelNamespace
from kvtier.integrations.transformers.request_support import check_forward


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a cache was restored for."""

    prompt: list[int]
    keys: list[bytes]
    namespace: ModelNamespace
    # Raises unless its argument is the same model, unchanged.
    check_model: Callable[[torch.nn.Module], None]

    def __deepcopy__(self, memo: object) -> "Origin":
        return self  # A copy of a cache must not copy the model.


class PromptCache(DynamicCache):
    """The DynamicCache that `PrefixCache.restore` returns.

    Tensors do not say which tokens, mask or weights made them, and saving them under the wrong
    ones would give wrong answers to every later request. So the forward passes that fill this cache
    are checked as they happen, and only the tokens that were checked are saved.

    Attributes:
        restored_tokens: How many of the prompt's tokens came from the store.
    """

    def __init__(self, config: Any, origin: Origin, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(config=config)
        layers: list[Any] = self.layers
        for layer, keys, values in zip(layers, tensors[::2], tensors[1::2], strict=False):
            # update() would copy the tensors, so it only gets an empty slice to set the layer up.
            layer.update(keys[:, :, :0], values[:, :, :0])
            layer.keys, layer.values = keys, values
        self.origin = origin
        self.restored_tokens = self.checked_tokens = self.get_seq_length()
        self.recheck_model = True
        self._checked_if_pass_ends = 0

    def crop(self, *args: Any, **kwargs: Any) -> None:
        super().crop(*args, **kwargs)
        self.checked_tokens = min(self.checked_tokens, self.get_seq_length())

    def reset(self) -> None:
        super().reset()  # type: ignore[no-untyped-call]
        self.checked_tokens = 0

    def check_pass(self, model: torch.nn.Module, inputs: dict[str, Any]) -> None:
        """Checks a forward pass that is about to extend this cache."""
        self._checked_if_pass_ends = 0
        start = self.get_seq_length()
        if start >= len(self.origin.prompt):
            return  # Generated tokens are never saved, so decoding is not slowed.
        if any(self.get_seq_length(layer) != start for layer in range(len(self.layers))):
            raise ValueError("an interrupted pass left the cache's layers uneven; restore again")
        end = check_forward(inputs, self.origin.prompt, start)
        if self.recheck_model:
            self.origin.check_model(model)
        if self.checked_tokens >= start:
            self._checked_if_pass_ends = min(end, len(self.origin.prompt))

    def end_pass(self) -> None:
        """Counts the tokens of the checked pass, now that it has really computed them."""
        self.checked_tokens = max(self.checked_tokens, self._checked_if_pass_ends)
        self._checked_if_pass_ends = 0


def check_forward_hook(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """A forward pre-hook. It leaves alone every pass that does not use a PromptCache."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, PromptCache):
            if len(args) > 1:
                raise TypeError("with a PromptCache, pass all but input_ids by keyword")
            value.check_pass(model, {"input_ids": args[0], **kwargs} if args else kwargs)


def end_forward_hook(
    _model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], _output: object
) -> None:
    """A forward hook, which torch calls only if the pass did not raise."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, PromptCache):
            value.end_pass()

"""Saves and restores the KV cache of a transformers model's prompts."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, final

import torch

import kvtier
from kvtier.integrations import UnsupportedError
from kvtier.integrations.block_hash import block_keys
from kvtier.integrations.namespace import ModelNamespace
from kvtier.integrations.transformers.blocks import TensorSpec, read_blocks, write_blocks
from kvtier.integrations.transformers.identity import ModelIdentity
from kvtier.integrations.transformers.model_support import (
    cache_argument,
    cache_tensors,
    language_model,
)
from kvtier.integrations.transformers.prompt_cache import (
    Origin,
    PromptCache,
    check_forward_hook,
    end_forward_hook,
)
from kvtier.integrations.transformers.request_support import check_generate, prompt_tokens

_logger = logging.getLogger("kvtier")
# A config file that was sound at first may have been broken by the time that a store is reopened.
_STORE_TROUBLE = kvtier.StoreError, kvtier.ConfigError


@final
class PrefixCache:
    """Spares a model from computing a prompt prefix that it has computed before.

    Trouble with the store is logged and costs a miss. A model or a request whose cache could not
    be restored exactly raises UnsupportedError. Threads may share one PrefixCache.

    Args:
        model: A causal language model in eval mode, with or without a PEFT wrapper.
        config: As for `kvtier.open`.
        block_tokens: Prefixes are shared in whole blocks of this many tokens.
        weights_id: A name for the weights, in place of hashing them on each use. The caller must
            then change it whenever any weight changes.
        allow_hooks: Promises that the model's forward hooks do not change keys or values.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        block_tokens: int = 64,
        weights_id: str | None = None,
        allow_hooks: bool = False,
    ) -> None:
        if type(block_tokens) is not int or not 1 <= block_tokens <= 1 << 20:
            raise ValueError(f"block_tokens must be an int from 1 to 2**20, not {block_tokens!r}")
        self._model: Any = model
        self._core = language_model(model)
        self._config = config
        self._block_tokens = block_tokens
        self._identity = ModelIdentity(model, block_tokens, weights_id, allow_hooks)
        self._lock = threading.RLock()
        self._closed = False
        self._opened: tuple[ModelNamespace, kvtier.Store] | None = None
        namespace, layout = self._identity.read()
        self._last = namespace, layout, self._core.device
        with _tolerating("open", kvtier.StoreError):
            self._store_for(namespace)
        # Both, since a wrapper's generate() calls the inner model and its forward() may not.
        self._hooks = [
            hook
            for module in {model, self._core}
            for hook in (
                module.register_forward_pre_hook(check_forward_hook, with_kwargs=True),
                module.register_forward_hook(end_forward_hook, with_kwargs=True),
            )
        ]

    @property
    def namespace(self) -> ModelNamespace:
        """The namespace of the model as it is now."""
        return self._identity.read()[0]

    @property
    def store(self) -> kvtier.Store:
        """The store for `namespace`, for stats(), flush() and clear(). A change closes it."""
        return self._store_for(self.namespace)

    def generate(
        self, input_ids: torch.Tensor, *, salt: str | bytes | None = None, **options: Any
    ) -> Any:
        """Restores, returns `model.generate(input_ids, **options)`, and saves the prompt."""
        check_generate(self._core, options)
        cache = self.restore(input_ids, salt=salt)
        # The model was read a moment ago. Only blocks to be saved are worth reading it again.
        whole_blocks = len(cache.origin.keys) * cache.origin.namespace.block_tokens
        cache.recheck_model = cache.restored_tokens < whole_blocks
        options[cache_argument(self._model)] = cache
        output = self._model.generate(input_ids=input_ids, **options)
        cache.recheck_model = True
        self.save(cache)
        return output

    def restore(self, input_ids: torch.Tensor, *, salt: str | bytes | None = None) -> PromptCache:
        """Returns a cache that holds the longest stored prefix, which may be empty.

        At least one token is left to compute. Prompts share blocks only if their salts are equal.
        """
        self._check_open()
        prompt = prompt_tokens(input_ids)
        size = self._block_tokens
        keys = block_keys(prompt, size, salt)
        identify = functools.cache(self._identity.read)
        tensors = self._read_if_unchanged(keys, identify)
        namespace, layout = identify()
        self._last = namespace, layout, self._core.device
        if tensors is None:
            tensors = []
            with _tolerating("restore", *_STORE_TROUBLE):
                tensors = self._read(self._store_for(namespace), layout, keys)
        tokens = min(tensors[0].shape[2], len(prompt) - 1) if tensors else 0
        tensors = [tensor[:, :, :tokens] for tensor in tensors] if tokens else []
        origin = Origin(prompt, keys, namespace, lambda model: self._check_same(model, namespace))
        return PromptCache(self._core.config, origin, tensors)

    def save(self, cache: PromptCache) -> int:
        """Stores the prompt's whole blocks that the model has computed and the store lacks.

        Returns how many tokens were written.
        """
        self._check_open()
        if not isinstance(cache, PromptCache):
            raise UnsupportedError(
                f"cannot save a {type(cache).__name__}: nothing shows which tokens and weights "
                "filled it; run the model on the cache that restore() returns"
            )
        namespace = cache.origin.namespace
        size = namespace.block_tokens
        tokens = min(cache.checked_tokens, *map(cache.get_seq_length, range(len(cache.layers))))
        written = 0
        if keys := cache.origin.keys[: tokens // size]:
            with _tolerating("save", *_STORE_TROUBLE):
                store = self._store_for(namespace)
                written = write_blocks(store, keys, cache_tensors(cache), size)
        return written * size

    def close(self) -> None:
        """Flushes and closes the store, and takes this object's hooks off the model."""
        with self._lock:
            self._closed = True
            for hook in self._hooks:
                hook.remove()
            self._replace_store(None)

    def __enter__(self) -> "PrefixCache":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_if_unchanged(
        self, keys: list[bytes], identify: Callable[[], tuple[ModelNamespace, list[TensorSpec]]]
    ) -> list[torch.Tensor] | None:
        """Reads the blocks of the model as it last was, while `identify` sees what it is now.

        On a GPU the two take about as long as each other. Returns None if the blocks are of no use.
        """
        (namespace, layout, device), opened = self._last, self._opened
        # A model that has left a GPU must take no more of its memory.
        if not opened or opened[0] != namespace or device != self._core.device:
            return None
        try:
            tensors = self._read(opened[1], layout, keys, identify)
        except kvtier.StoreError:
            return None  # The caller's own attempt reports it, if it lasts.
        return tensors if identify() == (namespace, layout) else None

    def _read(
        self,
        store: kvtier.Store,
        layout: list[TensorSpec],
        keys: list[bytes],
        meanwhile: Callable[[], object] | None = None,
    ) -> list[torch.Tensor]:
        """Returns the cache's tensors for the leading blocks that can be read, if there are any."""
        size = self._block_tokens
        if not (found := store.lookup(keys)):
            return []
        targets = [spec.empty(found * size) for spec in layout]
        tokens = read_blocks(store, keys[:found], targets, size, meanwhile) * size
        return [target[:, :, :tokens] for target in targets]

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the PrefixCache is closed")

    def _check_same(self, model: torch.nn.Module, namespace: ModelNamespace) -> None:
        if model not in (self._model, self._core) or self.namespace != namespace:
            raise UnsupportedError(
                "the model's weights, adapters, config or precision are not those that this cache "
                "was restored for; restore again"
            )

    def _store_for(self, namespace: ModelNamespace) -> kvtier.Store:
        with self._lock:
            self._check_open()
            if self._opened and self._opened[0] == namespace:
                return self._opened[1]
            # Opened before the old one closes, so that the tiers which they share stay warm.
            store = kvtier.open(self._config, namespace.fields())
            self._replace_store((namespace, store))
            return store

    def _replace_store(self, opened: tuple[ModelNamespace, kvtier.Store] | None) -> None:
        previous, self._opened = self._opened, opened
        if previous:
            with _tolerating("flush", kvtier.StoreError):
                previous[1].close()


@contextlib.contextmanager
def _tolerating(action: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        _logger.warning(
            "the KV cache could not %s, so prompts will be recomputed: %s", action, error
        )

"""What the storage backend and the linker share: a store that may be absent, and its calls."""

import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer

import kvtier
from kvtier.integrations import UnsupportedError
from kvtier.integrations.connection import Connection
from kvtier.integrations.sglang import weight_updates
from kvtier.integrations.sglang.identity import Identity

_log = logging.getLogger("kvtier")
_T = TypeVar("_T")
_OPEN_WAIT_S = 5.0
_COMPLAINT_PAUSE_S = 60.0
_REMEMBERED_PARENTS = 1 << 16


class Session:
    """A rank's use of the store. No call raises, and none involves another rank.

    Args:
        options: The user's `config` and `weights_id`.
        layout: What the caller knows to decide the bytes of all its pools.
        refusal: Why this engine cannot be cached, if the caller knows a reason.
    """

    def __init__(
        self, options: Mapping[str, Any], layout: Mapping[str, object], refusal: str | None = None
    ) -> None:
        weights_id = options.get("weights_id")
        if weights_id is not None and not (isinstance(weights_id, str) and weights_id):
            raise kvtier.ConfigError(f'"weights_id" must be a name, not {weights_id!r}')
        namespace: Callable[[], Mapping[str, str]]
        try:
            weight_updates.watch()
            namespace = Identity(weights_id, layout).namespace
        except Exception as error:
            refusal = f"cannot read this SGLang's settings or watch its weights: {error!r}"
        if refusal:
            namespace = functools.partial(_refuse, refusal)
        self._connection = Connection(options.get("config"), namespace)
        self._connection.wait(_OPEN_WAIT_S)
        self._next_complaint = 0.0
        self._parents: dict[str, str] = {}
        self._older_parents: dict[str, str] = {}

    def attempt(self, otherwise: _T, work: Callable[..., _T], *arguments: Any) -> _T:
        """Returns `work(store, *arguments)`, or `otherwise` if that cannot be done or trusted."""
        store = self._connection.store
        if store is None or weight_updates.begun.is_set():
            return otherwise
        try:
            result = work(store, *arguments)
        except Exception:
            if time.monotonic() >= self._next_complaint:
                self._next_complaint = time.monotonic() + _COMPLAINT_PAUSE_S
                _log.exception("kvtier: a call failed, and counts as a miss")
            return otherwise
        return otherwise if weight_updates.begun.is_set() else result

    def note_chain(self, keys: Sequence[str], present: int) -> None:
        """Remembers the order of the pages that a lookup missed, since they are written next."""
        if len(self._parents) > _REMEMBERED_PARENTS:
            self._older_parents, self._parents = self._parents, {}
        start = max(present, 1)
        self._parents.update(zip(keys[start:], keys[start - 1 :], strict=False))

    def parent_of(self, key: str) -> str | None:
        return self._parents.get(key) or self._older_parents.get(key)

    def close(self) -> None:
        self._connection.close()


def restorable(present: Sequence[bool], transfer: PoolTransfer) -> np.ndarray:
    """Says for each prefix, from one page up, whether a pool with these pages can restore it."""
    lengths = np.arange(1, len(present) + 1)
    missing = np.logical_not(present)
    if transfer.hit_policy == PoolHitPolicy.ALL_PAGES:
        return np.asarray(np.cumsum(missing) == 0)
    if transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES:
        last_gap = np.maximum.accumulate(lengths * missing)
        window = max(1, len(transfer.keys or ()))
        return np.asarray((last_gap == 0) | (lengths - last_gap >= window))
    if transfer.hit_policy == PoolHitPolicy.BLOCK_GROUPS:  # Keyed by the last page of each.
        ends = lengths % max(1, transfer.block_pages) == 0
        return np.asarray(ends & (np.cumsum(missing & ends) == 0))
    raise UnsupportedError(f"the hit policy {transfer.hit_policy} is unknown")


def _refuse(reason: str) -> Mapping[str, str]:
    raise UnsupportedError(reason)

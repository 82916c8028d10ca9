"""Tells vLLM's routers what the store has gained and lost."""

import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import kvtier
from kvtier.integrations.connection import Connection

Event = TypeVar("Event")

_SWEEP_KEYS = 4096  # For each call, which holds the GIL while it reads them.
_REST_FACTOR = 20  # Sweeping takes at most about one part in this many of a core.


class EventFeed(Generic[Event]):
    """Publishes each stored block, and later its loss, in an order that a router can replay.

    The store announces no evictions, and any process may cause one. So a thread asks for the
    announced keys whenever the store's counters show that something has left. It watches `limit`
    keys; older ones are announced as removed, so that no router believes in a block for ever.

    `removed` turns keys of the store into the events that announce their loss. It is called by
    `take`, on the caller's thread. No method waits for the store.
    """

    def __init__(
        self,
        connection: Connection,
        removed: Callable[[list[bytes]], Iterable[Event]],
        *,
        limit: int = 1 << 18,
        interval_s: float = 1.0,
    ) -> None:
        self._connection = connection
        self._removed = removed
        self._limit = limit
        self._lock = threading.Lock()
        self._serials = itertools.count()
        self._watched: OrderedDict[bytes, int] = OrderedDict()  # With when each was last stored.
        self._unchecked: set[bytes] = set()  # These may have left before they were announced.
        self._queue: list[tuple[list[bytes], list[Event]]] = []  # Lost keys, or stored events.
        self._swept_at: object = None
        self._closed = threading.Event()
        threading.Thread(
            target=self._run, args=(interval_s,), name="kvtier-events", daemon=True
        ).start()

    def stored(self, keys: Sequence[bytes], *events: Event) -> None:
        """Publishes `events`, which say that the store now has `keys`."""
        with self._lock:
            serial = next(self._serials)
            for key in keys:
                self._watched[key] = serial
                self._watched.move_to_end(key)
            self._unchecked.update(keys)
            self._queue.append(([], list(events)))
            excess = max(len(self._watched) - self._limit, 0)
            self._forget(list(itertools.islice(self._watched, excess)))

    def forget_all(self) -> None:
        """Announces every block as removed, for an engine that will no longer read them."""
        with self._lock:
            self._forget(list(self._watched))

    @property
    def pending(self) -> bool:
        """Whether `take` has something."""
        return bool(self._queue)

    def take(self) -> list[Event]:
        """Returns the events since the last call."""
        with self._lock:
            queue, self._queue = self._queue, []
        return [
            event for lost, stored in queue for event in (self._removed(lost) if lost else stored)
        ]

    def close(self) -> None:
        self._closed.set()

    def _forget(self, keys: list[bytes]) -> None:
        for key in keys:
            del self._watched[key]
        self._unchecked.difference_update(keys)
        if keys:
            self._queue.append((keys, []))

    def _run(self, interval_s: float) -> None:
        pause_s = interval_s
        while not self._closed.wait(pause_s):
            start = time.thread_time()
            try:
                if self._watched and (store := self._connection.store):
                    self._sweep(store)
            except kvtier.StoreError:
                self._swept_at = None
            pause_s = max(interval_s, _REST_FACTOR * (time.thread_time() - start))

    def _sweep(self, store: kvtier.Store) -> None:
        before = store.stats()
        if not _answers(before):
            return
        losses = _losses(before)
        with self._lock:
            began = next(self._serials)
            keys = list(self._unchecked if losses == self._swept_at else self._watched)
            self._unchecked.clear()
        self._swept_at = None
        absent: list[bytes] = []
        for start in range(0, len(keys), _SWEEP_KEYS):
            batch = keys[start : start + _SWEEP_KEYS]
            absent += [
                key for key, has in zip(batch, store.contains(batch), strict=True) if not has
            ]
        if absent and not (_answers(after := store.stats()) and after["epoch"] == before["epoch"]):
            return
        with self._lock:
            self._forget([key for key in absent if self._watched.get(key, began) < began])
        self._swept_at = losses


def _answers(stats: kvtier.Stats) -> bool:
    """Whether a miss means that the block is gone, and not that its owner is away or starting."""
    return stats["role"] != "detached" and all(t["state"] != "recovering" for t in stats["tiers"])


def _losses(stats: kvtier.Stats) -> object:
    """Changes whenever a block leaves, be it evicted, damaged, removed or lost with its owner."""
    return (
        stats["epoch"],
        stats["corrupt"],
        [
            (tier["state"], tier["evictions"], tier["writes"] + tier["recovered"] - tier["blocks"])
            for tier in stats["tiers"]
        ],
        [tier["evictions"] for tenant in stats["tenants"] for tier in tenant["tiers"]],
    )

"""The object that LMCache's `native_plugin` adapter drives."""

import functools
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kvtier
from kvtier._config import ConfigLike
from kvtier.integrations import UnsupportedError
from kvtier.integrations.lmcache.keys import Lineage, model_of, own_keys
from kvtier.integrations.lmcache.model import Model
from kvtier.integrations.lmcache.server_module import EngineLayouts, server_of

_log = logging.getLogger("kvtier")
_OPEN_WAIT_S = 5.0
# LMCache lends a buffer for 300 s, and may then reuse it. No job starts anywhere near that late.
_LONGEST_QUEUED_S = 30.0
_LOAD_THREADS = 4
_MOST_COMPLAINTS = 100

_Work = Callable[[kvtier.Store, list[bytes]], Sequence[object]]
_Completion = tuple[int, bool, str, list[bool]]


class KVTierConnector:
    """Keeps LMCache's chunks in kvtier. No call waits for the store, or raises because of it.

    `models` maps the name that an engine gives its model to the options of `Model`. Other models
    run uncached. `weights_id` is the default for each.

    It has no `submit_batch_delete`: other engines may be using a chunk, so only the store evicts.
    """

    def __init__(
        self,
        models: Mapping[str, Mapping[str, Any]] | None = None,
        config: ConfigLike = None,
        weights_id: str | None = None,
    ) -> None:
        if not isinstance(models, Mapping) or not models:
            raise kvtier.ConfigError(
                "adapter_params needs `models`, since LMCache's keys do not say how an engine is "
                "set up: see `kvtier engine-config lmcache --help`"
            )
        self._models: dict[str, Model] = {}
        try:
            for name, options in models.items():
                self._models[name] = Model(name, config, **{"weights_id": weights_id, **options})
        except (TypeError, ValueError) as error:
            self._close_models()
            raise kvtier.ConfigError(f"adapter_params of {name!r}: {error}") from None
        self._server: tuple[EngineLayouts, str] | None = None  # LMCache makes it after this.
        self._lock = threading.Lock()
        self._tickets = itertools.count()
        self._done: list[_Completion] = []
        self._event_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._closed = False
        self._complaints: set[str] = set()
        self._lineage = Lineage()  # The writer's alone.
        # Lookups never wait behind transfers, and one writer keeps parents ahead of children.
        self._finder = ThreadPoolExecutor(1, "kvtier-lookup")
        self._loaders = ThreadPoolExecutor(_LOAD_THREADS, "kvtier-load")
        self._writer = ThreadPoolExecutor(1, "kvtier-store")
        deadline = time.monotonic() + _OPEN_WAIT_S
        for model in self._models.values():
            model.connection.wait(deadline - time.monotonic())

    def event_fd(self) -> int:
        """Readable while `drain_completions` has something, whatever becomes of the store."""
        return self._event_fd

    def submit_batch_exists(self, keys: Sequence[str]) -> int:
        return self._submit(self._finder, keys, self._find)

    def submit_batch_get(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        return self._submit(self._loaders, keys, lambda store, own: store.get(own, buffers))

    def submit_batch_set(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        return self._submit(self._writer, keys, functools.partial(self._put, buffers), whole=True)

    def drain_completions(self) -> list[_Completion]:
        with self._lock:
            done, self._done = self._done, []
            if done and not self._closed:
                os.eventfd_read(self._event_fd)
        return done

    def close(self) -> None:
        """Finishes what was submitted, after which nothing touches LMCache's memory."""
        for threads in (self._finder, self._loaders, self._writer):
            threads.shutdown()
        self._close_models()
        with self._lock:
            if not self._closed:
                os.close(self._event_fd)
            self._closed = True

    def _close_models(self) -> None:
        for model in self._models.values():
            model.connection.close()

    def _layout_of(self, model: str) -> str:
        self._server = self._server or server_of(self)
        layouts, serde = self._server
        return layouts.layout_of(model)[:32] + serde[:16]

    def _find(self, store: kvtier.Store, keys: list[bytes]) -> list[bool]:
        found = store.contains(keys)
        if not all(found):
            self._writer.submit(self._lineage.learn, keys)
        return found

    def _put(
        self, buffers: Sequence[memoryview], store: kvtier.Store, keys: list[bytes]
    ) -> list[kvtier.Status]:
        statuses: dict[int, kvtier.Status] = {}
        for parent, chain in self._lineage.chains(keys):
            put = store.put([keys[i] for i in chain], [buffers[i] for i in chain], parent=parent)
            statuses.update(zip(chain, put, strict=True))
        return [statuses[index] for index in range(len(keys))]

    def _submit(
        self, threads: ThreadPoolExecutor, names: Sequence[str], work: _Work, *, whole: bool = False
    ) -> int:
        ticket = next(self._tickets)
        threads.submit(self._run, ticket, time.monotonic(), names, work, whole)
        return ticket

    def _run(
        self, ticket: int, queued_at: float, names: Sequence[str], work: _Work, whole: bool
    ) -> None:
        results, problem = [False] * len(names), ""
        try:
            if time.monotonic() - queued_at > _LONGEST_QUEUED_S:
                raise TimeoutError("the store is too far behind")
            if names:
                registered, name = model_of(names)
                if name not in self._models:
                    raise UnsupportedError(f"{name!r} is not among the `models` of adapter_params")
                if store := self._models[name].store():
                    keys = own_keys(names, name, self._layout_of(registered))
                    results = list(map(bool, work(store, keys)))
        except Exception as error:
            problem = str(error)
            if problem not in self._complaints and len(self._complaints) < _MOST_COMPLAINTS:
                self._complaints.add(problem)
                _log.warning("kvtier: running uncached: %s", problem)
        with self._lock:
            self._done.append((ticket, all(results) or not whole, problem, results))
            os.eventfd_write(self._event_fd, 1)

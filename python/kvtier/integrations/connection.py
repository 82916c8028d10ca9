"""A store that an engine can start, and keep running, without."""

import logging
import threading
from collections.abc import Callable

import kvtier
from kvtier._config import ConfigLike, read_config
from kvtier._namespace import NamespaceLike
from kvtier.integrations import UnsupportedError

_log = logging.getLogger("kvtier")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30.0


class Connection:
    """Opens a store on a thread, and tries until it opens. Meanwhile `store` is None.

    `namespace` is called on that thread, so it may be slow. If it raises UnsupportedError, the
    reason is logged and the engine stays uncached. A config that cannot be read raises ConfigError
    at once, since no retry would mend it.
    """

    def __init__(self, config: ConfigLike, namespace: Callable[[], NamespaceLike]) -> None:
        read_config(config)
        self.store: kvtier.Store | None = None
        self.problem: str | None = None  # Why there is no store, once that is known.
        self._lock = threading.Lock()
        self._tried = threading.Event()
        self._closed = threading.Event()
        arguments = config, namespace
        threading.Thread(target=self._run, args=arguments, name="kvtier-open", daemon=True).start()

    def wait(self, timeout_s: float) -> kvtier.Store | None:
        """Waits for the first try to end, and returns `store`."""
        self._tried.wait(timeout_s)
        return self.store

    def close(self) -> None:
        """Stops trying, and closes the store. A failure is logged, and never reaches the engine."""
        with self._lock:
            self._closed.set()
            store, self.store = self.store, None
        try:
            if store:
                store.close()
        except kvtier.StoreError as error:
            _log.warning("kvtier: closing the store: %s", error)

    def _run(self, config: ConfigLike, namespace: Callable[[], NamespaceLike]) -> None:
        fields = None
        pause_s = _FIRST_PAUSE_S
        while not self._closed.is_set():
            try:
                fields = namespace() if fields is None else fields
                self._adopt(kvtier.open(config, fields))
                return
            except Exception as error:
                final = isinstance(error, UnsupportedError)
                if self.problem != str(error):
                    plan = "" if final else ", and trying again"
                    _log.warning("kvtier: running uncached%s: %s", plan, error)
                self.problem = str(error)
                if final:
                    return
            finally:
                self._tried.set()
            self._closed.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _adopt(self, store: kvtier.Store) -> None:
        with self._lock:
            self.store, self.problem = store, None
        if self._closed.is_set():
            self.close()

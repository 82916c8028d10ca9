"""Opens stores, and closes those that are still open when the interpreter exits."""

import atexit
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable

from kvtier import _native
from kvtier._config import ConfigLike, read_config
from kvtier._namespace import NamespaceLike, encode_namespace

_stores: weakref.WeakSet[_native.Store] = weakref.WeakSet()


def open(config: ConfigLike = None, namespace: NamespaceLike = "") -> _native.Store:
    """Open one namespace of a store.

    `config` is the path of a YAML file or a mapping of the same shape. None means the file that
    KVTIER_CONFIG names or, without it, the default tiers as any UMBP_* variables change them.

    `namespace` is a name, or a mapping of everything but the key that decides a block's bytes:
    model, weights revision, dtype, layout and ranks.

    Raises ConfigError for a bad config, and StoreError if no tier can be opened.
    """
    return open_read(read_config(config), namespace)


def open_read(config: _native.Config, namespace: NamespaceLike) -> _native.Store:
    store = _native.open(config, encode_namespace(namespace))
    _stores.add(store)
    _close_at_worker_exit(os.getpid())
    return store


def _for_all(action: Callable[[_native.Store], None]) -> None:
    # One failure must not stop the rest.
    with contextlib.ExitStack() as stack:
        for store in list(_stores):
            stack.callback(action, store)


def _working_threads() -> list[threading.Thread]:
    others = set(threading.enumerate()) - {threading.current_thread()}
    return [thread for thread in others if thread.is_alive() and not thread.daemon]


def _close_after_other_threads() -> None:
    while others := _working_threads():
        others[0].join()
    _for_all(_native.Store.close)


def _end_worker() -> None:
    # In some Python versions, a worker waits for its threads only after its finalizers have run.
    if _working_threads():
        threading.Thread(target=_close_after_other_threads, daemon=False).start()
    else:
        _for_all(_native.Store.close)


@functools.cache
def _close_at_worker_exit(_pid: int) -> None:
    # A worker that multiprocessing forked skips atexit. Flushing is not enough: an owner must close
    # to tell the other workers that their puts are safe.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _end_worker, exitpriority=-100)


# Python does not promise to destroy objects at exit.
atexit.register(_for_all, _native.Store.close)

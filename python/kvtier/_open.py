"""Opens stores, and closes those that are still open when the interpreter exits."""

import atexit
import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable

from kvtier import _native
from kvtier._config import ConfigLike, read_config
from kvtier._namespace import NamespaceLike, encode_namespace

_stores: weakref.WeakSet[_native.Store] = weakref.WeakSet()


def open(config: ConfigLike = None, namespace: NamespaceLike = "") -> _native.Store:
    """Open one namespace of a store.

    `config` is the path of a YAML file or a mapping of the same shape. None means the file that
    KVTIER_CONFIG names or, without it, the default tiers.

    `namespace` is a name, or a mapping of everything but the key that decides a block's bytes:
    model, weights revision, dtype, layout and ranks.

    Raises ConfigError for a bad config, and StoreError if no tier can be opened.
    """
    store = _native.open(read_config(config), encode_namespace(namespace))
    _stores.add(store)
    _flush_at_worker_exit(os.getpid())
    return store


def _for_all(action: Callable[[_native.Store], None]) -> None:
    # One failure must not stop the rest.
    with contextlib.ExitStack() as stack:
        for store in list(_stores):
            stack.callback(action, store)


def _flush_if_open(store: _native.Store) -> None:
    try:
        store.stats()
    except _native.StoreError:
        return  # It is closed, or is the parent's.
    store.flush()


@functools.cache
def _flush_at_worker_exit(_pid: int) -> None:
    # A worker that multiprocessing forked skips atexit. Its threads may still be using the stores
    # when its finalizers run, so those only flush.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _for_all, (_flush_if_open,), exitpriority=0)


# Python does not promise to destroy objects at exit.
atexit.register(_for_all, _native.Store.close)

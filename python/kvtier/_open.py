"""Opens stores, and closes those that are still open when the interpreter exits."""

import atexit
import contextlib
import weakref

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
    return store


@atexit.register
def _close_all() -> None:
    # Python does not promise to destroy objects at exit. One failed flush must not stop the rest.
    with contextlib.ExitStack() as stack:
        for store in list(_stores):
            stack.callback(store.close)

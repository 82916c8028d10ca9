"""What `--server-module` loads: it shows the plug-in how each engine has laid out its cache.

LMCache hands a native plug-in only keys and bytes, but its engines register their dtypes and shapes
with the server, in the same process.
"""

import threading
import weakref
from collections.abc import Iterator
from typing import Any

from lmcache.v1.multiprocess.engine_module import DiscoverableModule
from lmcache.v1.multiprocess.modules.engine_driven_transfer import EngineDrivenTransferModule
from lmcache.v1.multiprocess.modules.lmcache_driven_transfer import LMCacheDrivenTransferModule

from kvtier.integrations import UnsupportedError
from kvtier.integrations.digest import digest

_servers: "weakref.WeakSet[EngineLayouts]" = weakref.WeakSet()


class EngineLayouts(DiscoverableModule):
    """Remembers every layout that a model has had on this server. Thread-safe."""

    module_name = "kvtier"
    deferred = True  # The modules that engines register with are built by then.

    @classmethod
    def create(cls, build_ctx: Any) -> "EngineLayouts":
        layouts = cls(build_ctx)
        _servers.add(layouts)
        return layouts

    def __init__(self, build_ctx: Any) -> None:
        self.context = build_ctx.engine_context
        self._engine_type = build_ctx.mp_config.engine_type
        self._modules = build_ctx.built
        self._lock = threading.Lock()
        self._described: dict[int, weakref.ref[Any]] = {}
        self._layouts: dict[str, set[str]] = {}

    def layout_of(self, model: str) -> str:
        """Returns a digest of the model's layout, or raises UnsupportedError if it has not one."""
        with self._lock:
            registered = {}
            for entry in self._registrations():
                # A registration that has ended must not keep its engine's memory mapped.
                registered[id(entry)] = weakref.ref(entry)
                if self._described.get(id(entry)) is not registered[id(entry)]:
                    self._layouts.setdefault(entry.model_name, set()).add(self._describe(entry))
            self._described = registered
            layouts = list(self._layouts.get(model, ()))
        if not layouts:
            raise UnsupportedError(f"no engine has registered {model!r} with this server")
        if len(layouts) > 1:
            raise UnsupportedError(
                f"engines or pipeline stages have registered {model!r} with different dtypes or "
                "shapes, which LMCache's own memory mixes up; restart LMCache, and keep them equal"
            )
        return layouts[0]

    def report_status(self) -> dict[str, object]:
        return {}

    def close(self) -> None:
        _servers.discard(self)

    def _registrations(self) -> Iterator[Any]:
        for module in self._modules:
            if isinstance(module, LMCacheDrivenTransferModule):
                yield from module.context_entries_snapshot().values()
            elif isinstance(module, EngineDrivenTransferModule):
                # Its public registry keeps only the latest engine of each model.
                yield from list(module._engine_driven_contexts.values())

    def _describe(self, entry: Any) -> str:
        context = self.context
        server = self._engine_type, context.chunk_size, context.separate_object_groups
        if hasattr(entry, "metadata"):
            return digest([server, entry.world_size, entry.metadata])
        # A set, since pipeline stages may meet the same kinds of layer in different orders.
        groups = set(
            map(_describe_group, entry.cache_context.kv_layer_groups_manager.kernel_groups)
        )
        return digest([server, entry.world_size, groups])


def server_of(connector: object) -> tuple[EngineLayouts, str]:
    """Returns the server that drives a plug-in, and a digest of the serde between the two."""
    for server in list(_servers):
        for descriptor, adapter in server.context.storage_manager.l2_adapters():
            if getattr(getattr(adapter, "inner_adapter", adapter), "_client", None) is connector:
                return server, digest(descriptor.config.serde_config)
    raise UnsupportedError(
        "the engines' dtypes and shapes are hidden; start LMCache with "
        f"""--server-module '{{"module_path": "{__name__}"}}'"""
    )


def _describe_group(group: Any) -> tuple[object, ...]:
    shape = group.shape_desc
    return (
        *(group.dtype, group.engine_kv_format.name),
        *(shape.kv_size, shape.nl, shape.bs, shape.nh, shape.hs),
        *(group.tokens_per_block, group.sw_size_tokens, group.recurrent_state),
    )

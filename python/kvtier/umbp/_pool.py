"""A client's way into its host's pool: the store, its namespace, and the master behind it."""

import atexit
import logging
import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from kvtier._native import Config, ConfigError, Store, StoreError
from kvtier._open import open_read
from kvtier.umbp._commands import start_master_if_asked
from kvtier.umbp._config import UMBPConfig, settings_of
from kvtier.umbp._external import Reporter
from kvtier.umbp._scope import scope_of
from kvtier.umbp._session import Session
from kvtier.umbp._variables import list_of, private_folder, translate, value_of

_log = logging.getLogger("kvtier")
JOIN_PATIENCE_S = 10.0

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def _await(patience_s: float, problem: Callable[[], str]) -> None:
    deadline = time.monotonic() + patience_s
    while reason := problem():
        if time.monotonic() > deadline:
            raise StoreError(reason)
        time.sleep(0.01)


def _open_first(config: Config, socket: Path) -> Store:
    try:
        return open_read(config, "umbp")
    except ConfigError as error:
        # A server that would not start, such as one built without SPDK, says why in its log.
        log = Path(f"{socket}.log")
        if not str(error).endswith(str(log)):
            raise
        reason = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise ConfigError(f"{error}, which ends: {reason}") from None


class Pool:
    """`store` may be replaced while the pool is open, so read it for each call."""

    def __init__(self, config: UMBPConfig) -> None:
        self.settings = settings = settings_of(config)
        self._config, socket = translate(settings)
        self.standalone = "UMBP_STANDALONE_ADDRESS" in settings
        self.master: Reporter | None = None
        self._session: Session | None = None
        self._pid = os.getpid()
        if socket.parent == private_folder():
            private_folder(make=True)
        if not self.standalone or value_of(settings, "UMBP_STANDALONE_AUTO_START") == "1":
            start_master_if_asked(settings)
        # This store holds the pool, and learns what is behind it, until the namespace is known.
        self.store = _open_first(self._config, socket)
        try:
            self._await_owner()
            if cluster := self.store.stats()["cluster"]:
                self._join(config, cluster["master"], cluster["node_id"])
            tenant = "0" if cluster else value_of(settings, "UMBP_SPDK_PROXY_TENANT_ID")
            if identity := settings.get("KVTIER_NAMESPACE"):
                self._enter(identity if tenant == "0" else f"{identity}/tenant-{tenant}")
            else:
                scope = scope_of(config.role, tenant, embedded=not (cluster or self.standalone))
                channel = self.master.channel if self.master else None
                self._session = Session(socket, scope, self._discard, channel)
                self._enter(self._session.namespace)
                self._session.follow(self._enter)
        except BaseException:
            self.close()
            raise
        _pools.add(self)

    def _await_owner(self) -> None:
        def problem() -> str:
            stats = self.store.stats()
            if stats["role"] == "detached":
                return f"the server is not ready: {stats['notice']}"
            return ""

        name = "UMBP_STANDALONE_STARTUP" if self.standalone else "UMBP_SPDK_PROXY"
        _await(int(value_of(self.settings, f"{name}_TIMEOUT_MS")) / 1000, problem)

        def alone() -> str:
            cluster = self.store.stats()["cluster"]
            if cluster and cluster["state"] in ("joining", "alone"):
                return f"the node cannot register with its master: {cluster['reason']}"
            return ""

        _await(JOIN_PATIENCE_S, alone)

    def _join(self, config: UMBPConfig, master: str, node_id: str) -> None:
        worker = config.standalone_process
        if worker:
            name, address, tags = worker.worker_node_id, worker.worker_node_address, worker.tags
        elif config.distributed:
            own = config.distributed.master_config
            name, address, tags = own.node_id, own.node_address, own.tags
            if port := config.distributed.peer_service_port:
                address = f"{address}:{port}"
        else:
            name, address, tags = "", "", []
        masters = ",".join(list_of(self.settings, "UMBP_MASTER_ADDRESS")) or master
        self.master = Reporter(
            masters, name or node_id, address, tags, is_node=name in ("", node_id)
        )

    def _enter(self, namespace: str) -> None:
        # The old store closes when its last call returns.
        self.store = open_read(self._config, namespace)

    def _discard(self, namespace: str) -> None:
        try:
            with open_read(self._config, namespace) as store:
                store.clear()
        except (StoreError, ValueError) as error:
            _log.info("kvtier: the blocks of %s stay until they are evicted: %s", namespace, error)

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        _pools.discard(self)
        if self._session:
            self._session.close()
        if self.master:
            self.master.close()
        self._session = self.master = None
        try:
            self.store.close()
        except StoreError as error:
            _log.warning("kvtier: closing the store: %s", error)


@atexit.register  # Later than kvtier's own, and so it runs while the stores are still open.
def _close_pools() -> None:
    for pool in list(_pools):
        pool.close()

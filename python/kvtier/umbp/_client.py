"""UMBPClient. No data call raises for a miss, a failure or a bad value: the answer is False."""

import logging
import operator
import os
import weakref
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, TypeAlias, TypeVar

from kvtier import _native
from kvtier._native import Addresses, Status, Store, StoreError
from kvtier.umbp import _layout
from kvtier.umbp._config import UMBPConfig
from kvtier.umbp._enums import MemoryLocationType, UMBPDeploymentMode, UMBPTierType
from kvtier.umbp._external import (
    UMBPExternalKvHitCountEntry,
    UMBPExternalKvMatch,
    UMBPMasterClient,
)
from kvtier.umbp._layout import Row, Rows
from kvtier.umbp._memory import Reach
from kvtier.umbp._pool import Pool
from kvtier.umbp._variables import value_of

Keys: TypeAlias = Sequence[str]
T = TypeVar("T")

_log = logging.getLogger("kvtier")
_OK = Status.OK
_MAX_COMPLAINTS = 10


def _get(store: Store, keys: Keys, ptrs: Row, sizes: Row) -> list[Status]:
    return store.get(keys, Addresses(ptrs, sizes))


def _put(store: Store, keys: Keys, ptrs: Row, sizes: Row) -> list[Status]:
    return store.put(keys, Addresses(ptrs, sizes), chain=False)


def _get_ranges(store: Store, keys: Keys, ptrs: Rows, sizes: Rows, offsets: Rows) -> list[Status]:
    return store.get_ranges(keys, _layout.pieces(ptrs, sizes), offsets)


def _put_ranges(
    store: Store, keys: Keys, ptrs: Rows, sizes: Rows, offsets: Rows, object_sizes: Row
) -> list[Status]:
    return store.put(keys, _layout.whole_objects(object_sizes, ptrs, sizes, offsets), chain=False)


def _get_rows(store: Store, keys: Keys, ptrs: Any, sizes: Any, offsets: Rows) -> list[Status]:
    return store.get_ranges(keys, Addresses(ptrs, sizes), offsets)


class UMBPClient:
    """Thread-safe. It lets go of the pool when it is dropped, or at the interpreter's exit."""

    def __init__(self, config: UMBPConfig | None = None) -> None:
        try:
            self._pool = pool = Pool(config or UMBPConfig())
        except (ImportError, OSError, ValueError) as error:
            raise RuntimeError(str(error)) from None
        weakref.finalize(self, pool.close).atexit = False
        self._reach = Reach()
        self._complaints = 0
        self._tail: tuple[int, str | None] = 0, None  # What would continue the last put's chain.
        self._trace = None
        if path := pool.settings.get("UMBP_WORKLOAD_TRACE_PATH"):
            self._trace = _native.UmbpTrace(
                os.fsencode(path),
                int(value_of(pool.settings, "UMBP_WORKLOAD_TRACE_CLIENT_ID")),
                int(value_of(pool.settings, "UMBP_WORKLOAD_TRACE_SEED")),
            )

    def _complain(self, problem: object) -> None:
        self._complaints += 1
        if self._complaints <= _MAX_COMPLAINTS:
            last = " (no more of these)" if self._complaints == _MAX_COMPLAINTS else ""
            _log.warning("kvtier: a UMBP call failed: %s%s", problem, last)

    def _refuse(self, keys: Keys) -> list[bool]:
        self._complain("its lists differ in length")
        return [False] * len(keys)

    def _move(
        self, call: Callable[..., list[Status]], keys: Keys, ptrs: Any, *columns: Any
    ) -> list[bool]:
        """Runs a transfer whose lists have an item for each key."""
        store, count = self._pool.store, len(keys)
        try:
            # A call's buffers are all in one kind of memory, so the first speaks for them.
            first: Any = ptrs[0] if count else 0
            if not isinstance(first, int):
                first = int(next(iter(first), 0) if hasattr(first, "__len__") else first)
            if first > 0 and not bisect(self._reach.host, first) & 1:
                self._reach.check(store, first, 1)
            statuses = call(store, keys, ptrs, *columns)
        except StoreError as error:
            self._complain(error)
            return [False] * count
        except ValueError as error:
            if count <= 1:
                self._complain(error)
                return [False] * count
            # The call did nothing, and one bad key must not fail the others.
            halves = slice(count // 2), slice(count // 2, None)
            parts = ([column[half] for column in (keys, ptrs, *columns)] for half in halves)
            return [done for part in parts for done in self._move(call, *part)]
        if statuses.count(_OK) == count:
            return [True] * count
        return list(map(operator.is_, statuses, repeat(_OK)))

    def put_from_ptr(self, key: str, src: int, size: int) -> bool:
        return self.batch_put_from_ptr([key], [src], [size])[0]

    def get_into_ptr(self, key: str, dst: int, size: int) -> bool:
        return self.batch_get_into_ptr([key], [dst], [size])[0]

    def exists(self, key: str) -> bool:
        return self.batch_exists([key])[0]

    def batch_put_from_ptr(self, keys: Keys, ptrs: Row, sizes: Row) -> list[bool]:
        if not len(keys) == len(ptrs) == len(sizes):
            return self._refuse(keys)
        done = self._move(_put, keys, ptrs, sizes)
        if self._trace:
            self._trace.puts(keys, sizes, done)
        return done

    def batch_put_from_ptr_with_depth(
        self, keys: Keys, ptrs: Row, sizes: Row, depths: Row
    ) -> list[bool]:
        """The keys become a chain in the order of their depths, which is evicted deepest first. It
        continues the last such chain if its depths do."""
        count = len(keys)
        if not count == len(ptrs) == len(sizes):
            return self._refuse(keys)
        if len(depths) != count:
            depths = [*depths, *repeat(-1, count)][:count]
        ascending = sorted(depths)
        if not count or ascending[-1] < 0:
            return self.batch_put_from_ptr(keys, ptrs, sizes)
        if ascending != list(depths):
            order = sorted(range(count), key=depths.__getitem__)
            columns: list[Any] = [[column[at] for at in order] for column in (keys, ptrs, sizes)]
            done = self.batch_put_from_ptr_with_depth(columns[0], columns[1], columns[2], ascending)
            return [stored for _, stored in sorted(zip(order, done, strict=True))]
        depth, tail = self._tail
        parent = tail if ascending[0] == depth else None

        def put(store: Store, keys: Keys, ptrs: Row, sizes: Row) -> list[Status]:
            return store.put(keys, Addresses(ptrs, sizes), parent=parent)

        done = self._move(put, keys, ptrs, sizes)
        self._tail = ascending[-1] + 1, keys[-1] if done[-1] else None
        if self._trace:
            self._trace.puts(keys, sizes, done)
        return done

    def batch_get_into_ptr(self, keys: Keys, ptrs: Row, sizes: Row) -> list[bool]:
        if not len(keys) == len(ptrs) == len(sizes):
            return self._refuse(keys)
        done = self._move(_get, keys, ptrs, sizes)
        if self._trace:
            self._trace.gets(keys, sizes, done)
        return done

    def batch_put_ranges_from_ptr(
        self, keys: Keys, object_sizes: Row, ptrs: Rows, sizes: Rows, dst_offsets: Rows
    ) -> list[bool]:
        """Stores new objects. The ranges of each, in any order, must cover it exactly."""
        object_sizes, ptrs, sizes, dst_offsets = _layout.as_lists(
            object_sizes, ptrs, sizes, dst_offsets
        )
        if len(object_sizes) != len(keys) or not _layout.have_one_shape(
            keys, ptrs, sizes, dst_offsets
        ):
            return self._refuse(keys)
        done = self._move(_put_ranges, keys, ptrs, sizes, dst_offsets, object_sizes)
        if self._trace:
            self._trace.puts(keys, object_sizes, done)
        return done

    def batch_get_ranges_into_ptr(
        self, keys: Keys, ptrs: Rows, sizes: Rows, src_offsets: Rows
    ) -> list[bool]:
        ptrs, sizes, src_offsets = _layout.as_lists(ptrs, sizes, src_offsets)
        if not _layout.have_one_shape(keys, ptrs, sizes, src_offsets):
            return self._refuse(keys)
        return self._move(_get_ranges, keys, ptrs, sizes, src_offsets)

    def batch_get_ranges_from_arrays(
        self, keys: Keys, ptrs: Any, sizes: Any, src_offsets: Any
    ) -> list[bool]:
        """Takes NumPy arrays of uint64. `ptrs` has a row for each key; the others may have one."""
        _layout.check_arrays(len(keys), ptrs, sizes=sizes, src_offsets=src_offsets)
        offsets = (
            [src_offsets.tolist()] * len(keys) if src_offsets.ndim == 1 else src_offsets.tolist()
        )
        if sizes.ndim == 1:
            sizes = sizes[None].repeat(len(keys), axis=0)
        return self._move(_get_rows, keys, ptrs, sizes, offsets)

    def _ask(self, call: Callable[[Store, Keys], T], keys: Keys, nothing: T) -> T:
        try:
            return call(self._pool.store, keys)
        except StoreError as error:
            self._complain(error)
            return nothing
        except ValueError as error:
            self._complain(error)
            # A key that is too long was never stored, and nor was this one, which is not UTF-8.
            limit = _native.MAX_KEY_BYTES
            encoded = (key.encode(errors="surrogatepass") for key in keys)
            legal: Any = [key if len(key) <= limit else b"\xff" for key in encoded]
            return self._ask(call, legal, nothing)

    def batch_exists(self, keys: Keys) -> list[bool]:
        return self._ask(Store.contains, keys, []) or [False] * len(keys)

    def batch_exists_consecutive(self, keys: Keys) -> int:
        return self._ask(Store.lookup, keys, 0)

    def batch_touch(self, keys: Keys) -> int:
        return self._ask(Store.touch, keys, 0)

    def batch_prefetch(self, keys: Keys) -> int:
        return self._ask(Store.prefetch, keys, 0)

    def _succeeds(self, call: Callable[[], object]) -> bool:
        try:
            call()
        except RuntimeError as error:
            self._complain(error)
            return False
        return True

    def clear(self) -> bool:
        """Removes the blocks of this identity, for every rank and node."""
        return self._succeeds(self._pool.store.clear)

    def flush(self) -> bool:
        return self._succeeds(self._pool.store.flush)

    def supports_ranged_io(self) -> bool:
        return True

    def is_distributed(self) -> bool:
        return self.get_deployment_mode() == UMBPDeploymentMode.Distributed

    def get_deployment_mode(self) -> UMBPDeploymentMode:
        standalone = self._pool.standalone
        return UMBPDeploymentMode.StandaloneProcess if standalone else self.get_backend_mode()

    def get_backend_mode(self) -> UMBPDeploymentMode:
        return UMBPDeploymentMode.Distributed if self._pool.master else UMBPDeploymentMode.Local

    def register_memory(
        self,
        ptr: int,
        size: int,
        loc: MemoryLocationType = MemoryLocationType.CPU,
        device: int = -1,
    ) -> bool:
        """No memory needs it. It raises RuntimeError for what is neither the host's nor CUDA's."""
        if ptr <= 0 or size <= 0:
            return False
        self._reach.register(self._pool.store, ptr, size)
        return True

    def deregister_memory(self, ptr: int) -> None:
        self._reach.forget(ptr)

    def _tell(self, call: Callable[..., None], *arguments: object) -> bool:
        master = self._pool.master
        return not master or self._succeeds(lambda: call(master, master.claim_id(), *arguments))

    def report_external_kv_blocks(self, hashes: Keys, tier: UMBPTierType) -> bool:
        return not hashes or self._tell(UMBPMasterClient.report_external_kv_blocks, hashes, tier)

    def revoke_external_kv_blocks(self, hashes: Keys, tier: UMBPTierType) -> bool:
        return not hashes or self._tell(UMBPMasterClient.revoke_external_kv_blocks, hashes, tier)

    def revoke_all_external_kv_blocks_at_tier(self, tier: UMBPTierType) -> bool:
        return self._tell(UMBPMasterClient.revoke_all_external_kv_blocks_at_tier, tier)

    def _query(self, call: Callable[..., list[T]], *arguments: object) -> list[T]:
        found: list[T] = []
        if master := self._pool.master:
            self._succeeds(lambda: found.extend(call(master, *arguments)))
        return found

    def match_external_kv(
        self, hashes: Keys, count_as_hit: bool = False
    ) -> list[UMBPExternalKvMatch]:
        return self._query(UMBPMasterClient.match_external_kv, hashes, count_as_hit)

    def get_external_kv_hit_counts(self, hashes: Keys) -> list[UMBPExternalKvHitCountEntry]:
        return self._query(UMBPMasterClient.get_external_kv_hit_counts, hashes)

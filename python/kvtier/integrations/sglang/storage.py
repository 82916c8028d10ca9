"""The HiCache storage backend, which lies below SGLang's host memory."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from sglang.srt import runtime_context
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    HiCacheStorageExtraInfo,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost

import kvtier
from kvtier.integrations.sglang import settings
from kvtier.integrations.sglang.pages import CopiedPages, HostPages, as_bytes, host_pages
from kvtier.integrations.sglang.session import Session, restorable

_log = logging.getLogger("kvtier")
_KV = str(PoolName.KV)
_Info: TypeAlias = HiCacheStorageExtraInfo | None


class KVTierStorage(HiCacheStorage):
    """SGLang's `dynamic` backend. A failure is a miss or a refused write, never an exception."""

    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: HiCacheStorageConfig, _: object = None) -> None:
        self._config = config = storage_config
        options: Mapping[str, Any] = config.extra_config or {}
        self._zero_copy = bool(options.get("interface_v1"))
        self._pools: dict[str, HostPages] = {}
        self._anchor_is_empty = False  # Some models keep all their bytes in side pools.
        self._last_write: tuple[torch.Tensor, str] | None = None
        layout = {
            "tp": config.tp_size,
            "pp": [config.pp_rank, config.pp_size],
            "cp": [config.attn_cp_rank, config.attn_cp_size],
            # The name ends in the resolved dtype, which tells apart FP8 formats stored as bytes.
            "dtype": (config.model_name or "").rpartition("-")[2],
        }
        refusal = None
        if not settings.launched_with_backend() and not options.get("weights_id"):
            refusal = (
                "the backend was attached to a running engine, whose weights may have been "
                'updated; launch with it, or name the weights with "weights_id"'
            )
        for shortcoming in settings.backend_shortcomings(options):
            _log.warning("kvtier: %s", shortcoming)
        self._session = Session(options, layout, refusal)
        # SGLang leaves replicated pages to TP rank 0, which helps only ranks that see its blocks.
        self.requires_rank_local_backup = (
            runtime_context.get_parallel().nnodes > 1
            or config.attn_cp_size > 1
            or self._session.attempt(True, lambda store: store.stats()["role"] == "private")
        )

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        self._anchor_is_empty = isinstance(mem_pool_host, LogicalHostPool)
        facts = self._facts(mem_pool_host, _KV)
        self._flat = CopiedPages(mem_pool_host, *facts)
        direct = self._zero_copy and not self._anchor_is_empty
        self._pools[_KV] = host_pages(mem_pool_host, *facts) if direct else self._flat

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        super().register_mem_host_pool_v2(host_pool, host_pool_name)
        if (name := str(host_pool_name)) != _KV:
            self._pools[name] = host_pages(host_pool, *self._facts(host_pool, name))

    def batch_exists(self, keys: list[str], extra_info: _Info = None) -> int:
        return self._session.attempt(0, self._lookup, keys)

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: _Info = None
    ) -> list[bool]:
        return self._session.attempt([False] * len(keys), self._get, _KV, keys, host_indices)

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: _Info = None
    ) -> list[bool]:
        refused = [False] * len(keys)
        return self._session.attempt(refused, self._put_batch, keys, host_indices, extra_info)

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: _Info = None,
    ) -> PoolTransferResult:
        nothing = PoolTransferResult(0, {}, [])
        return self._session.attempt(nothing, self._lookup_pools, keys, pool_transfers or [])

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: _Info = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            keys = each.keys or []
            results.setdefault(each.name, []).extend(
                self._session.attempt(
                    [False] * len(keys), self._get, each.name, keys, each.host_indices
                )
            )
        return results

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: _Info = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            keys = each.keys or []
            # A window or a state is of use without those before it.
            chain = each.hit_policy == PoolHitPolicy.ALL_PAGES
            arguments = each.name, keys, each.host_indices, self._parent(keys, extra_info), chain
            results.setdefault(each.name, []).extend(
                self._session.attempt([False] * len(keys), self._put, *arguments)
            )
        return results

    def batch_get(
        self, keys: list[str], target_locations: Any = None, target_sizes: Any = None
    ) -> list[torch.Tensor | None]:
        def read(store: kvtier.Store) -> list[torch.Tensor | None]:
            pages = list(target_locations or [None] * len(keys))
            blank = self.mem_pool_host.get_dummy_flat_data_page
            pages = [blank() if page is None else page for page in pages]
            if self._anchor_is_empty:
                return pages
            found = self._flat.read(store, keys, [as_bytes(page) for page in pages])
            return [page if ok else None for page, ok in zip(pages, found, strict=True)]

        missed: list[torch.Tensor | None] = [None] * len(keys)
        return self._session.attempt(missed, read)

    def batch_set(
        self,
        keys: list[str],
        values: Any = None,
        target_locations: Any = None,
        target_sizes: Any = None,
    ) -> bool:
        def write(store: kvtier.Store) -> bool:
            if self._anchor_is_empty:
                return True
            pages = [as_bytes(page) for page in values]
            return all(self._flat.write(store, keys, pages, self._parent(keys, None)))

        return self._session.attempt(False, write)

    def get(
        self, key: str, target_location: Any = None, target_sizes: Any = None
    ) -> torch.Tensor | None:
        return self.batch_get([key], [target_location])[0]

    def set(
        self, key: str, value: Any = None, target_location: Any = None, target_sizes: Any = None
    ) -> bool:
        return self.batch_set([key], [value])

    def exists(self, key: str) -> bool:
        return self._session.attempt(False, lambda store: self._flat.contains(store, [key])[0])

    def clear(self) -> None:
        _log.warning(
            "kvtier: nothing was cleared, since other engines may be using these pages; "
            'to start afresh, launch with a new "weights_id"'
        )

    def close(self) -> None:
        self._session.close()

    def _facts(self, pool: Any, name: str) -> tuple[str, int | None]:
        """Names a pool and its TP rank, unless all ranks have the same bytes in it."""
        sharded = name == PoolName.MAMBA or isinstance(pool, MHATokenToKVPoolHost)
        shared = self._config.is_rank_replicated and not sharded
        return name, None if shared else self._config.tp_rank

    def _lookup(self, store: kvtier.Store, keys: Sequence[str]) -> int:
        present = self._pools[_KV].lookup(store, keys)
        self._session.note_chain(keys, present)
        return present

    def _lookup_pools(
        self, store: kvtier.Store, keys: Sequence[str], transfers: Sequence[PoolTransfer]
    ) -> PoolTransferResult:
        present = self._lookup(store, keys)
        if self._anchor_is_empty and transfers:
            present = len(keys)
        hits = {_KV: present} if present else {}
        usable = np.ones(present, bool)
        for transfer in transfers if present else ():
            pages = self._pools[transfer.name].contains(store, keys[:present])
            own = restorable(pages, transfer)
            if own.any():
                hits[transfer.name] = int(np.flatnonzero(own)[-1]) + 1
            usable &= own
        lengths = (np.flatnonzero(usable) + 1).tolist()
        return PoolTransferResult(max(lengths, default=0), hits, lengths)

    def _get(
        self, store: kvtier.Store, name: str, keys: Sequence[str], indices: torch.Tensor
    ) -> list[bool]:
        if not keys or (name == _KV and self._anchor_is_empty):
            return [True] * len(keys)
        return self._pools[name].get(store, keys, indices)

    def _put(
        self,
        store: kvtier.Store,
        name: str,
        keys: Sequence[str],
        indices: torch.Tensor,
        parent: str | None,
        chain: bool,
    ) -> list[bool]:
        if not keys or (name == _KV and self._anchor_is_empty):
            return [True] * len(keys)
        return self._pools[name].put(store, keys, indices, parent, chain)

    def _put_batch(
        self, store: kvtier.Store, keys: Sequence[str], indices: torch.Tensor, extra_info: _Info
    ) -> list[bool]:
        parent = self._parent(keys, extra_info)
        # SGLang cuts a long write into batches whose indices are adjacent slices of one tensor.
        if parent is None and self._last_write and _adjoins(self._last_write[0], indices):
            parent = self._last_write[1]
        self._last_write = (indices, keys[-1]) if keys else None
        return self._put(store, _KV, keys, indices, parent, True)

    def _parent(self, keys: Sequence[str], extra_info: _Info) -> str | None:
        if extra_info and extra_info.prefix_keys:
            return str(extra_info.prefix_keys[-1])
        return self._session.parent_of(keys[0]) if keys else None


def _adjoins(first: torch.Tensor, second: torch.Tensor) -> bool:
    return second.storage_offset() > 0 and first.data_ptr() + first.nbytes == second.data_ptr()

"""The direct linker, which moves pages between SGLang's device pools and the store."""

import collections
import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from sglang.srt import runtime_context
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache.linker_pool_assembler import (
    resolve_hybrid_device_pool_group,
)
from sglang.srt.mem_cache.unified_cache.unified_cache_linker import (
    LayerWiseLoadCounter,
    UnifiedCacheLinker,
)

import kvtier
from kvtier.integrations.sglang import settings
from kvtier.integrations.sglang.pages import Blocks, geometry
from kvtier.integrations.sglang.session import Session, restorable

_log = logging.getLogger("kvtier")


class _DevicePages(Blocks):
    """A device pool's pages. A block is the page's part of each of the pool's buffers, in turn."""

    def __init__(self, entry: Any, tp_rank: int | None) -> None:
        self._entry = entry
        pieces = [piece for component in entry.buffer_meta for piece in component]
        self._bases, self._strides, self._sizes = np.array(pieces, np.int64).T.copy()
        self._offsets = np.cumsum(self._sizes) - self._sizes
        firsts = np.cumsum([0, *map(len, entry.buffer_meta[:-1])])
        self.layers = {
            layer: np.add.outer(firsts, buffers).ravel()
            for layer, buffers in sorted(entry.layer_mapping.items())
        }
        rows = [(buffer.dtype, tuple(buffer.shape[1:])) for buffer in entry.kv_buffer]
        facts = geometry(entry.device_pool), rows, entry.layer_mapping, self._sizes.tolist()
        super().__init__("device", str(entry.name), tp_rank, facts)

    def whole(self, transfer: PoolTransfer) -> kvtier.Addresses:
        return kvtier.Addresses(self._table(transfer), self._sizes)

    def by_layer(
        self, transfer: PoolTransfer
    ) -> Iterator[tuple[kvtier.Addresses, list[list[int]]]]:
        table = self._table(transfer)
        for pieces in self.layers.values():
            offsets = [self._offsets[pieces].tolist()] * len(table)
            yield kvtier.Addresses(table[:, pieces], self._sizes[pieces]), offsets

    def _table(self, transfer: PoolTransfer) -> np.ndarray:
        # A resolved transfer has its device slots in `host_indices`. The entry checks them.
        rows = np.array(self._entry.prepare_locations(transfer.host_indices), np.int64)
        return np.asarray(rows[:, None] * self._strides + self._bases)


class KVTierLinker(UnifiedCacheLinker):
    """SGLang's `dynamic` linker. The scheduler calls it, and its threads wait for the store."""

    # SGLang recomputes after a failed prefetch, but aborts the requests of a failed layer.
    load_mode = "prefetch"
    prefetch_async_lookup = True  # Or a slow store would stall every running request.

    def __init__(
        self,
        server_args: object,
        params: Any,
        *,
        components: set[Any],
        extra_config: Mapping[str, Any],
        forward_stream: Any = None,
    ) -> None:
        self.forward_stream = forward_stream
        self._group = group = resolve_hybrid_device_pool_group(
            kvcache=params.token_to_kv_pool_allocator.get_kvcache(),
            page_size=params.page_size,
            params=params,
            components=components,
        )
        self.pools = group.entry_map
        self.layer_done_counter = LayerWiseLoadCounter(group.num_layers)
        parallel = runtime_context.get_parallel()
        self._pages = {
            name: _DevicePages(
                entry,
                None if group.rank_replicated or entry.tp_replicated else parallel.attn_tp_rank,
            )
            for name, entry in self.pools.items()
        }
        refusal = None
        if params.pp_size > 1:
            refusal = "with pipeline stages, SGLang loads pages that only the first has looked up"
        elif parallel.attn_dcp_size > 1 or any(entry.placement for entry in group.entries):
            refusal = "the linker does not handle pages that are split among ranks"
        layout = {"tp": parallel.attn_tp_size, "cp": [params.attn_cp_rank, params.attn_cp_size]}
        for shortcoming in settings.shortcomings(extra_config):
            _log.warning("kvtier: %s", shortcoming)
        self._session = Session(extra_config, layout, refusal)
        # Calls follow a stream, and an idle one keeps them from waiting for later forward passes.
        device = group.entries[0].kv_buffer[0].device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        # A new thread is on GPU 0, where its first call would make a context for every rank.
        use_device = functools.partial(torch.cuda.set_device, device) if self._stream else None
        self._threads = [
            ThreadPoolExecutor(1, f"kvtier-{job}", use_device)
            for job in ("lookup", "load", "offload")
        ]
        self._finder, self._loader, self._writer = self._threads
        self._queued: dict[str, list[PoolTransfer]] = {}
        self._offloads: collections.deque[Future[bool]] = collections.deque()

    def lookup(self, rid: str, transfers: list[PoolTransfer]) -> list[int]:
        nothing: list[int] = []
        return self._session.attempt(nothing, self._lookup, transfers)

    def submit_lookup(
        self, rid: str, transfers: list[PoolTransfer], peer_hint: str | None = None
    ) -> Future[list[int]]:
        return self._finder.submit(self.lookup, rid, transfers)

    def prefetch(self, transfers: list[PoolTransfer]) -> Future[bool] | None:
        if not (resolved := self._resolve(transfers)):
            return None
        ready = self.record_transfer_ready()
        return self._loader.submit(self._session.attempt, False, self._get, resolved, ready)

    def load(self, rid: str, transfers: list[PoolTransfer]) -> bool:
        if resolved := self._resolve(transfers):
            self._queued[rid] = resolved
        return bool(resolved)

    def cancel_queued_load(self, rid: str) -> bool:
        return self._queued.pop(rid, None) is not None

    def start_layer_wise_loading(self) -> int:
        if not self._queued:
            return -1
        transfers = [each for queued in self._queued.values() for each in queued]
        self._queued = {}
        batch = int(self.layer_done_counter.update_producer())
        self._loader.submit(self._load_batch, batch, transfers, self.record_transfer_ready())
        return batch

    def finish_layer_wise_loading(self, counter_index: int) -> bool:
        return bool(self.layer_done_counter.finish(counter_index))

    def offload(self, transfers: list[PoolTransfer], session_id: str | None = None) -> bool:
        # Even with no store, since ranks must agree on what is in flight.
        if resolved := self._resolve(transfers):
            ready = self.record_transfer_ready()
            work = self._writer.submit(self._session.attempt, False, self._put, resolved, ready)
            self._offloads.append(work)
        return bool(resolved)

    def num_completed_offloads(self) -> int:
        waiting = (index for index, work in enumerate(self._offloads) if not work.done())
        return next(waiting, len(self._offloads))

    def pop_completed_offload(self) -> bool:
        return self._offloads.popleft().result()

    def reset(self) -> None:
        """Waits for every transfer. The store keeps its pages, which other engines may be using."""
        for thread in self._threads:
            with contextlib.suppress(RuntimeError):  # It has been shut down, and is idle.
                thread.submit(int).result()
        self._queued.clear()
        self._offloads.clear()
        self.layer_done_counter.reset()

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()
        self._session.close()

    def _resolve(self, transfers: list[PoolTransfer]) -> list[PoolTransfer]:
        resolve = self._group.resolve_transfers
        return list(resolve(transfers, allow_partial=True, allow_missing_kv=True))

    def _lookup(self, store: kvtier.Store, transfers: list[PoolTransfer]) -> list[int]:
        if not (resolved := self._group.resolve_transfers(transfers)):
            return []
        keys = next(each.keys for each in transfers if each.name == PoolName.KV)
        usable = np.ones(len(keys), bool)
        for each in resolved:
            usable &= restorable(self._pages[each.name].contains(store, keys), each)
        lengths: list[int] = (np.flatnonzero(usable) + 1).tolist()
        self._session.note_chain(keys, max(lengths, default=0))
        return lengths

    def _get(self, store: kvtier.Store, transfers: Sequence[PoolTransfer], ready: Any) -> bool:
        ready.synchronize()
        for each in transfers:
            pages = self._pages[each.name]
            if not all(pages.read(store, each.keys, pages.whole(each), self._stream)):
                return False
        return True

    def _put(self, store: kvtier.Store, transfers: Sequence[PoolTransfer], ready: Any) -> bool:
        ready.synchronize()
        for each in transfers:
            pages, parent = self._pages[each.name], self._session.parent_of(each.keys[0])
            chain = each.hit_policy == PoolHitPolicy.ALL_PAGES
            if not all(
                pages.write(store, each.keys, pages.whole(each), parent, chain, self._stream)
            ):
                return False
        return True

    def _load_batch(self, batch: int, transfers: Sequence[PoolTransfer], ready: Any) -> None:
        # The last layer is announced only once nothing is writing, and the load is trusted.
        if self._session.attempt(False, self._get_layers, batch, transfers, ready):
            self.layer_done_counter.complete(batch, self._group.num_layers - 1)
        else:
            self.layer_done_counter.fail(batch, kvtier.StoreError("a page could not be loaded"))

    def _get_layers(
        self, store: kvtier.Store, batch: int, transfers: Sequence[PoolTransfer], ready: Any
    ) -> bool:
        ready.synchronize()
        with contextlib.ExitStack() as stack:
            readers, steps = [], collections.defaultdict(list)
            for each in transfers:
                pages = self._pages[each.name]
                names, layers = pages.names(each.keys), pages.by_layer(each)
                reader = kvtier.LayerReader(store, names, layers, stream=self._stream)
                readers.append(stack.enter_context(reader))
                for step, layer in enumerate(pages.layers):
                    steps[layer].append((reader, step))
            for layer in range(self._group.num_layers - 1):
                if not all(all(reader.wait(step)) for reader, step in steps[layer]):
                    return False
                self.layer_done_counter.complete(batch, layer)
            return all(all(reader.wait()) for reader in readers)

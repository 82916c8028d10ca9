"""kvtier as a tier below vLLM's CPU offloading. See docs/vllm-tier.md."""

import concurrent.futures
import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from vllm.v1.kv_offload.base import (
    Locality,
    LookupResult,
    Medium,
    OffloadingEvent,
    OffloadingSpec,
    ReqContext,
    ScheduleEndContext,
    get_offload_group_idx,
)
from vllm.v1.kv_offload.tiering.base import (
    JobResult,
    ParentContext,
    SecondaryTierManager,
    SecondaryTierRequestContext,
    TransferJob,
)

import kvtier
from kvtier._config import ConfigLike
from kvtier.integrations.connection import Connection
from kvtier.integrations.vllm.events import EventFeed
from kvtier.integrations.vllm.secondary_tier_identity import tier_namespace
from kvtier.integrations.vllm.secondary_tier_lookups import Lookups

_log = logging.getLogger("kvtier")
_OPEN_WAIT_S = 5.0
_LOAD_THREADS = 4
_GENERATION_BYTES = 8
_OK = kvtier.Status.OK


@dataclasses.dataclass
class _Transfer:
    job: TransferJob
    keys: list[bytes]  # vLLM's, in the order of `moved`.
    generation: bytes
    moved: list[bool]
    seconds: float = 0.0
    finished_at: float | None = None


class KVTierSecondaryTier(SecondaryTierManager):
    """Moves vLLM's chunks to and from a store, on threads of its own.

    vLLM makes every call under its manager's lock. None waits for the store, except `drain_jobs`
    and `shutdown`, which must.
    """

    medium = Medium.STORAGE
    allows_deferred_primary = True

    def __init__(
        self,
        offloading_spec: OffloadingSpec,
        parent_ctx: ParentContext,
        tier_type: str,
        config: ConfigLike = None,
        weights_id: str | None = None,
        **common: Any,
    ) -> None:
        if unknown := sorted(set(common) - {"backpressure_detector", "access_mode"}):
            raise kvtier.ConfigError(
                f"{tier_type}: unknown option {unknown[0]!r}; its own are config and weights_id"
            )
        super().__init__(offloading_spec, parent_ctx, tier_type, **common)
        self.locality = Locality.LOCAL
        self._base = np.asarray(parent_ctx.kv_view).ctypes.data
        namespace = tier_namespace(offloading_spec, self.block_size_bytes, weights_id)
        self._connection = Connection(config, namespace)
        self._generation = bytes(_GENERATION_BYTES)  # It begins each of the store's keys.
        self._lookups = Lookups()
        self._transfers: dict[Future[None], _Transfer] = {}
        self._unallocated: list[JobResult] = []
        self._loaders = ThreadPoolExecutor(_LOAD_THREADS, "kvtier-load")
        self._writer = ThreadPoolExecutor(1, "kvtier-store")  # Parents land before children.
        self._feed: EventFeed[OffloadingEvent] | None = None
        if offloading_spec.kv_events_config.enable_kv_cache_events:
            self._feed = EventFeed(self._connection, self._removal)
        self._connection.wait(_OPEN_WAIT_S)

    def on_new_request(self, req_context: ReqContext) -> SecondaryTierRequestContext:
        return SecondaryTierRequestContext(receives_stores=self._connection.store is not None)

    def lookup(self, key: bytes, req_context: ReqContext) -> LookupResult:
        if self._connection.store is None:
            return LookupResult.MISS
        return self._lookups.ask(req_context.req_id, key)

    def on_schedule_end(self, context: ScheduleEndContext) -> None:
        for request in context.preempted_req_ids:
            self._lookups.renew(request)
        self._lookups.send(self._connection.store, self._generation)

    def on_request_finished(self, req_context: ReqContext) -> None:
        self._lookups.forget(req_context.req_id)

    def submit_load(self, job: TransferJob) -> None:
        if not job.materialize():
            self._unallocated.append(JobResult(job.job_id, True, transfer_bytes=0))
            return
        keys = list(job.keys)
        own, slots = self._own(keys), self._slots(job.chunk_ids)
        self._start(self._loaders, job, keys, lambda store: store.get(own, slots))

    def submit_store(self, job: TransferJob) -> None:
        """Stores a chain for each group, so that a prompt's tail is evicted before its head."""
        keys, chunks = list(job.keys), job.chunk_ids
        groups = [(keys, chunks)]
        if len(self._offloading_spec.config.groups) > 1:
            group_of = np.array([get_offload_group_idx(key) for key in keys])
            masks = [group_of == group for group in np.unique(group_of)]
            groups = [(list(itertools.compress(keys, mask)), chunks[mask]) for mask in masks]
            keys = [key for members, _ in groups for key in members]
        chains = [
            (self._own(members), self._slots(ids), self._parent(members[0], job.req_context))
            for members, ids in groups
        ]

        def put(store: kvtier.Store) -> Iterable[kvtier.Status]:
            for own, slots, parent in chains:
                yield from store.put(own, slots, parent=parent)

        self._start(self._writer, job, keys, put)

    def get_finished_jobs(self) -> list[JobResult]:
        self._lookups.receive()
        results, self._unallocated = self._unallocated, []
        for future in [future for future in self._transfers if future.done()]:
            results.append(self._finish(self._transfers.pop(future)))
        return results

    def has_pending_work(self) -> bool:
        return self._feed is not None and self._feed.pending

    def take_events(self) -> list[OffloadingEvent]:
        return self._feed.take() if self._feed else []

    def drain_jobs(self) -> None:
        """vLLM calls this only to reset its caches, as it does when the weights are updated.

        So from here on the keys are this engine's alone, which deletes nothing that others use.
        """
        concurrent.futures.wait([future for future in self._transfers if not future.cancel()])
        self._generation = os.urandom(_GENERATION_BYTES)
        self._lookups.clear()
        if self._feed:
            self._feed.forget_all()
        _log.warning("kvtier: vLLM reset its caches, so it shares no blocks until it restarts")

    def shutdown(self) -> None:
        if self._feed:
            self._feed.close()
        self._lookups.close()
        self._loaders.shutdown(cancel_futures=True)
        self._writer.shutdown()
        self._connection.close()

    def _own(self, keys: Iterable[bytes]) -> list[bytes]:
        return list(map(self._generation.__add__, keys))

    def _slots(self, chunk_ids: np.ndarray) -> kvtier.Addresses:
        size = self.block_size_bytes
        return kvtier.Addresses(self._base + np.asarray(chunk_ids, np.int64) * size, size)

    def _parent(self, key: bytes, context: ReqContext) -> bytes | None:
        earlier = context.get_prefix_keys((context.get_offload_key_position(key) or 1) - 1)
        group = get_offload_group_idx(key)
        same_group = (k for k in reversed(earlier) if get_offload_group_idx(k) == group)
        return next((self._generation + k for k in same_group), None)

    def _start(
        self,
        threads: ThreadPoolExecutor,
        job: TransferJob,
        keys: list[bytes],
        move: Callable[[kvtier.Store], Iterable[kvtier.Status]],
    ) -> None:
        transfer = _Transfer(job, keys, self._generation, [False] * len(keys))

        def run() -> None:
            start = time.monotonic()
            try:
                if store := self._connection.store:
                    transfer.moved = [status is _OK for status in move(store)]
            except Exception as error:
                _log.warning("kvtier: a transfer failed: %s", error)
            transfer.finished_at = time.monotonic()
            transfer.seconds = transfer.finished_at - start

        self._transfers[threads.submit(run)] = transfer

    def _finish(self, transfer: _Transfer) -> JobResult:
        job, context = transfer.job, transfer.job.req_context
        moved = list(itertools.compress(transfer.keys, transfer.moved))
        whole = len(moved) == len(transfer.keys)
        if job.is_promotion:
            if not whole:
                self._lookups.fail(context.req_id, set(transfer.keys).difference(moved))
        elif self._feed and moved and transfer.generation == self._generation:
            positions = [context.get_offload_key_position(key) for key in moved]
            stored = self._event(
                moved, False, removal_expected=True, req_id=context.req_id, positions=positions
            )
            self._feed.stored(self._own(moved), stored)
        return JobResult(
            job.job_id,
            whole,
            successful_keys=moved if job.is_promotion and not whole else None,
            transfer_time=transfer.seconds,
            transfer_bytes=len(moved) * self.block_size_bytes,
            finished_at=transfer.finished_at,
        )

    def _removal(self, own: list[bytes]) -> list[OffloadingEvent]:
        return [self._event([key[_GENERATION_BYTES:] for key in own], True)]

    def _event(self, keys: list[bytes], removed: bool, **details: Any) -> OffloadingEvent:
        return OffloadingEvent(keys, self.medium, removed, self.locality, "kvtier", **details)

"""The connector's half in the scheduler: it decides what is loaded and saved."""

import contextlib
import dataclasses
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any

import kvtier
from kvtier._config import ConfigLike
from kvtier.integrations import UnsupportedError
from kvtier.integrations.connection import Connection
from kvtier.integrations.digest import digest
from kvtier.integrations.vllm import block_events, identity, support
from kvtier.integrations.vllm.events import EventFeed
from kvtier.integrations.vllm.messages import SALT_BYTES, Greeting, Job, Report, Scope, Step

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.request import Request

_log = logging.getLogger("kvtier")
_START_UP_S = 10.0  # How long start-up waits for the store, so that the first requests can hit.
_STEP_WAIT_S = 0.001  # What one step may spend on lookups, to spare requests a step's delay.
_LOOKUP_S = 2.0  # After this, a request goes on without its lookup.


@dataclasses.dataclass
class _Visit:
    """A request, from its lookup until it ends or is preempted."""

    request: "Request"
    generation: bytes
    lookup: "futures.Future[tuple[Scope | None, int]]"  # Gives the blocks that every shard has.
    deadline: float
    may_load: bool
    local: int = 0  # The blocks that vLLM has itself.
    stored: int | None = None  # The blocks that need no saving, once that is known.
    admitted: bool = False
    has_run: bool = False


@dataclasses.dataclass
class _Transfer:
    visit: _Visit
    job: Job
    first: int
    held: Sequence[Any]  # For a save, the blocks that it keeps from being reused.
    moved: list[int] = dataclasses.field(default_factory=list)  # By each rank that has ended.


class Planner:
    """Runs uncached until `connect`. No method waits for the store beyond `_STEP_WAIT_S`."""

    def __init__(self, engine: "VllmConfig", config: ConfigLike, weights_id: str | None) -> None:
        self._engine, self._config, self._weights_id = engine, config, weights_id
        self._manager: KVCacheManager = None
        self._block_tokens = self._ranks = 0
        # The last tokens of a step, whose draft layers the next step writes again.
        self._redrafted = max(engine.num_prefill_lookahead_tokens - 1, 0)
        self._may_save = engine.kv_transfer_config.is_kv_producer
        self._shards: list[int] = []
        self._namespace: dict[str, str] | None = None
        self._connection: Connection | None = None
        self._feed: EventFeed[Any] | None = None
        self._checked = self._stopped = False
        self._generation = b""
        self._adapters = identity.Adapters()
        self._lookups = futures.ThreadPoolExecutor(2, "kvtier-lookup")
        self._wait_left_s = _STEP_WAIT_S
        self._visits: dict[str, _Visit] = {}
        self._numbers = itertools.count()
        self._transfers: dict[int, _Transfer] = {}
        self._held_blocks = 0
        self._loads: list[Job] = []
        self._saves: list[Job] = []

    def bind(self, manager: "KVCacheManager") -> None:
        self._manager = manager

    def connect(self, greetings: Sequence[Greeting]) -> None:
        if self._connection:  # vLLM greets again on waking.
            return
        try:
            self._block_tokens = support.check(self._engine, self._manager, greetings)
        except UnsupportedError as error:
            self._stop(str(error))
            return
        self._ranks = len(greetings)
        self._shards = sorted({greeting.shard for greeting in greetings})
        layout = digest([(greeting.shard, greeting.layout) for greeting in greetings])

        def describe() -> dict[str, str]:
            self._namespace = identity.describe(
                self._engine,
                layout=f"pages {layout}",
                block_tokens=self._block_tokens,
                weights_id=self._weights_id,
            )
            return self._namespace

        self._connection = Connection(self._config, describe)
        if store := self._connection.wait(_START_UP_S):
            with contextlib.suppress(kvtier.StoreError):
                self._check_pool(store)
        if (events := self._engine.kv_events_config) and events.enable_kv_cache_events:
            self._feed = EventFeed(self._connection, block_events.removed)

    def note(self, request: "Request") -> None:
        if request.lora_request:
            self._adapters.note(request.lora_request)

    def match(self, request: "Request", local_tokens: int) -> int | None:
        """Returns how many more tokens the store has, or None to be asked again."""
        if not self._connection:
            self._stop("vLLM did not pass on what the workers said of their pages")
        visit = self._visits.get(request.request_id)
        if visit is None or visit.admitted or visit.generation != self._generation:
            if self._stopped or not self._connection or not (store := self._connection.store):
                self._visits.pop(request.request_id, None)
                return 0
            visit = self._begin(store, request, visit)
        if not visit.lookup.done():  # Saves need it too.
            start = time.monotonic()
            futures.wait([visit.lookup], max(self._wait_left_s, 0))
            self._wait_left_s -= time.monotonic() - start
            if not visit.lookup.done():
                return None if start < visit.deadline else 0
        if not visit.may_load:
            return 0
        # The last token is always computed. So is the last block, where EAGLE has vLLM drop it.
        found = visit.lookup.result()[1] - getattr(self._manager, "use_eagle", False)
        found = min(found, (request.num_tokens - 1) // self._block_tokens)
        visit.local = local_tokens // self._block_tokens
        return max(found - visit.local, 0) * self._block_tokens

    def admit(self, request: "Request", tokens_to_load: int) -> None:
        if visit := self._visits.get(request.request_id):
            visit.admitted = True
            if tokens_to_load:
                end = visit.local - (-tokens_to_load // self._block_tokens)
                self._loads.append(self._add(visit, visit.local, end, hold=False))

    def plan(self, scheduled: Iterable[str]) -> Step:
        for request_id in scheduled:
            if visit := self._visits.get(request_id):
                self._save(visit)
                visit.has_run = True
        step = Step(None if self._stopped else self._namespace, self._loads, self._saves)
        self._loads, self._saves, self._wait_left_s = [], [], _STEP_WAIT_S
        return step

    def finish(self, request: "Request") -> None:
        if visit := self._visits.pop(request.request_id, None):
            self._save(visit)
            visit.lookup.cancel()

    def hear(self, report: Report) -> None:
        if report.problem:
            self._stop(report.problem)
        for number, moved in report.ended:
            self._transfers[number].moved.append(moved)
            if len(self._transfers[number].moved) == self._ranks:
                self._end(self._transfers.pop(number))

    @property
    def busy(self) -> bool:
        """Whether the engine must keep stepping, though it may have no requests."""
        return self._held_blocks > 0 or bool(self._feed and self._feed.pending)

    @property
    def about_to_free(self) -> bool:
        """Whether some block is held by nothing but its save."""
        return any(t.held and t.held[-1].ref_cnt == 1 for t in self._transfers.values())

    def take_events(self) -> list[Any]:
        return self._feed.take() if self._feed else []

    def overlook_saves(self, reset: Callable[[], bool]) -> bool:
        """Runs vLLM's reset of its own cache, which would refuse while a save holds a page."""
        pool = self._manager.block_pool
        with contextlib.ExitStack() as holds:
            for transfer in self._transfers.values():
                pool.free_blocks(transfer.held)
                holds.callback(pool.touch, transfer.held)
            return reset()

    def reset(self) -> None:
        """Moves to keys that no other engine has, which forgets everything and deletes nothing."""
        self._generation = os.urandom(SALT_BYTES)
        while self._saves:  # Sleep may discard their pages before the next step.
            self._end(self._transfers.pop(self._saves.pop().number))
        if self._feed:
            self._feed.forget_all()

    def close(self) -> None:
        self._stopped = True
        self._visits.clear()
        self._lookups.shutdown(wait=False, cancel_futures=True)
        if self._feed:
            self._feed.close()
        if self._connection:
            self._connection.close()

    def _check_pool(self, store: kvtier.Store) -> None:
        if not self._checked and store.stats()["role"] == "private":
            self._stop(
                "vLLM's scheduler and workers must share a pool: give the config a disk tier,"
                " or a host.socket"
            )
        self._checked = True

    def _stop(self, reason: str) -> None:
        if not self._stopped:
            self._stopped = True
            _log.warning("kvtier: running uncached: %s", reason)
            self.reset()

    def _begin(self, store: kvtier.Store, request: "Request", last: _Visit | None) -> _Visit:
        arguments = store, request.lora_request, self._generation, list(request.block_hashes)
        visit = self._visits[request.request_id] = _Visit(
            request,
            self._generation,
            self._lookups.submit(self._look_up, *arguments),
            deadline=time.monotonic() + _LOOKUP_S,
            may_load=last.may_load if last else support.may_load(request),
        )
        return visit

    def _look_up(
        self, store: kvtier.Store, lora: Any, generation: bytes, hashes: list[bytes]
    ) -> tuple[Scope | None, int]:
        scope = None
        try:
            self._check_pool(store)
            fingerprint = self._adapters.fingerprint(lora) if lora else ""
            if fingerprint is None:
                return None, 0
            salt = hashlib.sha256(generation + fingerprint.encode()).digest()[:SALT_BYTES]
            scope = Scope(salt, lora, fingerprint)
            for shard in self._shards:
                hashes = hashes[: store.lookup(scope.keys(shard, hashes))]
        except Exception:
            _log.debug("kvtier: a lookup failed", exc_info=True)
            return scope, 0
        return scope, len(hashes)

    def _save(self, visit: _Visit) -> None:
        """Saves the blocks that ended steps have filled. A rejected draft token is never in one."""
        request = visit.request
        settled = request.num_computed_tokens - request.num_in_flight_tokens - self._redrafted
        end = min(settled // self._block_tokens, len(request.block_hashes))
        if end <= (visit.stored or 0) or not visit.has_run or not self._may_save:
            return
        if visit.generation != self._generation or not visit.lookup.done():
            return
        scope, found = visit.lookup.result()
        first = visit.stored = found if visit.stored is None else visit.stored
        if end <= first or scope is None or (scope.lora and self._adapters.refused(scope.lora)):
            return
        if self._held_blocks < self._manager.block_pool.num_gpu_blocks // 2:
            self._saves.append(self._add(visit, first, end, hold=True))
            visit.stored = end

    def _add(self, visit: _Visit, first: int, end: int, *, hold: bool) -> Job:
        request, scope = visit.request, visit.lookup.result()[0]
        assert scope is not None
        blocks = self._manager.get_blocks(request.request_id).blocks[0][first:end]
        job = Job(
            next(self._numbers),
            request.request_id,
            scope,
            request.block_hashes[first - 1] if first else None,
            request.block_hashes[first:end],
            [block.block_id for block in blocks],
        )
        if hold:  # A reference of its own outlasts the request's, through preemption and abort.
            self._manager.block_pool.touch(blocks)
            self._held_blocks += len(blocks)
        self._transfers[job.number] = _Transfer(visit, job, first, blocks if hold else ())
        return job

    def _end(self, transfer: _Transfer) -> None:
        visit, job, moved = transfer.visit, transfer.job, min(transfer.moved, default=0)
        if not transfer.held:
            if moved < len(job.pages):
                visit.may_load, visit.stored = False, transfer.first + moved
            return
        self._manager.block_pool.free_blocks(reversed(transfer.held))
        self._held_blocks -= len(transfer.held)
        if self._feed and moved and visit.generation == self._generation:
            keys = [key for s in self._shards for key in job.scope.keys(s, job.hashes[:moved])]
            event = block_events.stored(self._manager, visit.request, transfer.first, moved)
            self._feed.stored(keys, event)

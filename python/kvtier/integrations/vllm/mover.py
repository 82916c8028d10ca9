"""The connector's half in each worker: it moves pages on threads of its own."""

import collections
import functools
import logging
import queue
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import torch

import kvtier
from kvtier._config import ConfigLike
from kvtier.integrations import UnsupportedError
from kvtier.integrations.connection import Connection
from kvtier.integrations.vllm.identity import Adapters
from kvtier.integrations.vllm.messages import Greeting, Job, Report, Step, this_host
from kvtier.integrations.vllm.pages import Pages, layer_specs
from kvtier.integrations.vllm.weight_watch import WeightWatch

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.kv_cache_interface import KVCacheConfig

_log = logging.getLogger("kvtier")
_OPEN_S = 2.0  # How long a job waits for a store that the scheduler has open already.
_LOAD_THREADS = 4  # So that a short load does not wait for a long one.


class Mover:
    """Every job that it is given ends, and is reported, whatever becomes of the store."""

    _pages: Pages
    _watch: WeightWatch

    def __init__(self, engine: "VllmConfig", cache: "KVCacheConfig", config: ConfigLike) -> None:
        self._engine, self._cache, self._config = engine, cache, config
        self._tensors: Mapping[str, torch.Tensor] = {}
        self._connection: Connection | None = None
        self._adapters = Adapters()
        self._shard, self._writes = 0, True
        self._problem: str | None = None
        self._logged: collections.deque[str] = collections.deque(maxlen=16)
        self._loaders = ThreadPoolExecutor(_LOAD_THREADS, "kvtier-load")
        self._saver = ThreadPoolExecutor(1, "kvtier-save")  # One, so that parents go first.
        self._ended: queue.SimpleQueue[tuple[Job, bool, list[int], int]] = queue.SimpleQueue()
        self._unreported: list[tuple[int, int]] = []
        self._bad_pages: set[int] = set()

    def register(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._tensors = dict(tensors)

    def greet(self, pp_rank: int, tp_rank: int) -> Greeting:
        """Takes stock of the rank. It comes after warm-up, which may still rearrange weights."""
        parallel = self._engine.parallel_config
        if self._cache.kv_tp_replicas == parallel.tensor_parallel_size:
            self._shard, self._writes = pp_rank, tp_rank == 0
        else:
            self._shard = pp_rank * parallel.tensor_parallel_size + tp_rank
        try:
            (group,) = self._cache.kv_cache_groups
            specs = layer_specs(group)
            self._pages = Pages(self._tensors, specs)
            self._watch = WeightWatch(experts_move=parallel.enable_eplb)
            layout = f"{self._pages.layout} {self._kernels(specs)}"
        except Exception as error:
            reason = str(error) if isinstance(error, UnsupportedError) else repr(error)
            return Greeting(this_host(), problem=reason)
        return Greeting(this_host(), layout, self._shard)

    def start_loads(self, step: Step) -> None:
        self._start(step, step.loads, loading=True)

    def start_saves(self, step: Step) -> None:
        self._start(step, step.saves, loading=False)

    def await_saves(self) -> None:
        self._saver.submit(lambda: None).result()

    def take_loaded(self) -> set[str]:
        """Returns the requests whose loads have ended, and readies the other two `take` calls."""
        loaded = set()
        while not self._ended.empty():
            job, loading, failed, moved = self._ended.get()
            self._unreported.append((job.number, moved))
            if loading:
                loaded.add(job.request_id)
                self._bad_pages.update(failed)
        return loaded

    def take_bad_pages(self) -> set[int]:
        pages, self._bad_pages = self._bad_pages, set()
        return pages

    def take_report(self) -> Report | None:
        ended, self._unreported = self._unreported, []
        return Report(ended, self._problem) if ended else None

    def close(self) -> None:
        self._loaders.shutdown(cancel_futures=True)
        self._saver.shutdown()
        if self._connection:
            self._connection.close()

    def _kernels(self, specs: Mapping[str, Any]) -> object:
        """A backend packs a page in its own way, which may depend on the processor."""
        layers = self._engine.compilation_config.static_forward_context
        backends = {layers[name].get_attn_backend().get_name() for name in specs if name in layers}
        if self._pages.device.type == "cuda":
            return sorted(backends), torch.cuda.get_device_capability(self._pages.device)
        return (
            sorted(backends),
            torch.backends.cpu.get_cpu_capability(),
            torch.cpu._is_amx_tile_supported(),
        )

    def _start(self, step: Step, jobs: list[Job], *, loading: bool) -> None:
        if self._connection is None and (namespace := step.namespace):
            self._connection = Connection(self._config, lambda: namespace)
        if not jobs:
            return
        written = None
        if self._pages.device.type == "cuda":
            written = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
            written.record(torch.cuda.current_stream(self._pages.device))
        prepare = functools.cache(lambda: self._prepare(written))  # Once for all the step's jobs.
        for job in jobs:
            (self._loaders if loading else self._saver).submit(self._run, job, loading, prepare)

    def _prepare(self, written: "torch.cuda.Event | None") -> None:
        if written is not None:
            written.synchronize()
        if self._problem or self._watch.changed():
            self._problem = "the weights have been updated in place; restart to cache them"
            raise UnsupportedError(self._problem)

    def _run(self, job: Job, loading: bool, prepare: Callable[[], None]) -> None:
        failed, moved = job.pages, 0
        try:
            prepare()
            statuses = self._move(job, loading)
            if all(statuses):
                failed, moved = [], len(statuses)
            else:
                failed = [page for page, ok in zip(job.pages, statuses, strict=True) if not ok]
                moved = job.pages.index(failed[0])
                self._log_failure(loading, statuses[moved].name)
                if loading:
                    self._pages.wipe(failed)
        except Exception as error:
            self._log_failure(loading, str(error))
        finally:
            self._ended.put((job, loading, failed, moved))

    def _move(self, job: Job, loading: bool) -> list[kvtier.Status]:
        scope = job.scope
        if scope.lora and self._adapters.fingerprint(scope.lora) != scope.lora_fingerprint:
            raise UnsupportedError(f"the LoRA adapter {scope.lora.lora_name!r} has changed")
        if not loading and not self._writes:
            return [kvtier.Status.OK] * len(job.pages)
        if not self._connection or not (store := self._connection.wait(_OPEN_S)):
            raise kvtier.StoreError("the store is not open")
        keys, addresses = scope.keys(self._shard, job.hashes), self._pages.addresses(job.pages)
        if loading:
            return store.get(keys, addresses)
        parent = scope.keys(self._shard, [job.parent])[0] if job.parent else None
        return store.put(keys, addresses, parent=parent)

    def _log_failure(self, loading: bool, reason: str) -> None:
        """Logs each kind of failure once."""
        failure = f"could not {'load' if loading else 'save'} a block: {reason}"
        if failure not in self._logged:
            self._logged.append(failure)
            _log.warning("kvtier: %s", failure)

"""Answers vLLM's lookups, which come a key at a time and may not wait."""

import collections
import dataclasses
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from vllm.v1.kv_offload.base import LookupResult

import kvtier

_PATIENCE_S = 1.0  # Whatever the store's deadline, a request waits no longer to learn of a hit.


@dataclasses.dataclass
class _Request:
    answers: dict[bytes, LookupResult] = dataclasses.field(default_factory=dict)
    failed: set[bytes] = dataclasses.field(default_factory=set)


_Questions = list[tuple[_Request, bytes]]


class Lookups:
    """Collects a step's keys for one call on a thread, and keeps the answers for each request.

    A key that has failed to load stays a miss for its request, whatever the store says. So a
    request tries each key once at most. Not thread-safe.
    """

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = collections.defaultdict(_Request)
        self._unsent: _Questions = []
        self._sent: collections.deque[tuple[Future[list[bool]], float, _Questions]]
        self._sent = collections.deque()
        self._thread = ThreadPoolExecutor(1, "kvtier-lookup")

    def ask(self, request_id: str, key: bytes) -> LookupResult:
        request = self._requests[request_id]
        answer = request.answers.get(key)
        if answer is None:
            answer = request.answers[key] = LookupResult.RETRY
            self._unsent.append((request, key))
        return answer

    def send(self, store: kvtier.Store | None, prefix: bytes) -> None:
        questions, self._unsent = self._unsent, []
        if store and questions:
            future = self._thread.submit(store.contains, [prefix + key for _, key in questions])
            self._sent.append((future, time.monotonic() + _PATIENCE_S, questions))

    def receive(self) -> None:
        while self._sent and (self._sent[0][0].done() or time.monotonic() > self._sent[0][1]):
            future, _, questions = self._sent.popleft()
            answered = not future.cancel() and future.done() and not future.exception()
            found = future.result() if answered else [False] * len(questions)
            for (request, key), has in zip(questions, found, strict=True):
                if request.answers.get(key) is LookupResult.RETRY:
                    request.answers[key] = LookupResult.HIT if has else LookupResult.MISS

    def fail(self, request_id: str, keys: Iterable[bytes]) -> None:
        if request := self._requests.get(request_id):
            request.failed.update(keys)
            request.answers.update(dict.fromkeys(request.failed, LookupResult.MISS))

    def renew(self, request_id: str) -> None:
        """Lets a preempted request ask again, since it may have stored what it missed."""
        if request := self._requests.get(request_id):
            request.answers = dict.fromkeys(request.failed, LookupResult.MISS)

    def forget(self, request_id: str) -> None:
        self._requests.pop(request_id, None)

    def clear(self) -> None:
        self._requests.clear()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

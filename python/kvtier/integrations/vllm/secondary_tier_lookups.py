"""Answers vLLM's lookups, which come a key at a time and may not wait."""

import collections
import dataclasses
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from vllm.v1.kv_offload.base import LookupResult

import kvtier

_PATIENCE_S = 1.0  # Whatever the store's deadline, a request waits no longer to learn of a hit.
_HIT, _MISS, _RETRY = LookupResult.HIT, LookupResult.MISS, LookupResult.RETRY


@dataclasses.dataclass
class _Request:
    answers: dict[bytes, LookupResult] = dataclasses.field(default_factory=dict)
    failed: dict[bytes, LookupResult] = dataclasses.field(default_factory=dict)  # All misses.


class _Call(NamedTuple):
    found: Future[list[bool]]
    deadline: float
    questions: list[tuple[_Request, list[bytes]]]


class Lookups:
    """Collects a step's keys for one call on a thread, and keeps the answers for each request.

    A key that has failed to load stays a miss for its request, whatever the store says. So a
    request tries each key once at most. Not thread-safe.
    """

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = collections.defaultdict(_Request)
        self._unsent: dict[str, list[bytes]] = collections.defaultdict(list)
        self._sent: collections.deque[_Call] = collections.deque()
        self._thread = ThreadPoolExecutor(1, "kvtier-lookup")

    def ask(self, request_id: str, key: bytes) -> LookupResult:
        answers = self._requests[request_id].answers
        answer = answers.get(key)
        if answer is None:
            answer = answers[key] = _RETRY
            self._unsent[request_id].append(key)
        return answer

    def send(self, store: kvtier.Store | None, prefix: bytes) -> None:
        if store and self._unsent:
            questions = [(self._requests[name], keys) for name, keys in self._unsent.items()]
            own = [prefix + key for _, keys in questions for key in keys]
            found = self._thread.submit(store.contains, own)
            self._sent.append(_Call(found, time.monotonic() + _PATIENCE_S, questions))
        self._unsent.clear()

    def receive(self) -> None:
        while self._sent:
            call, deadline, questions = self._sent[0]
            if not call.done() and time.monotonic() < deadline:
                return
            self._sent.popleft()
            answered = not call.cancel() and call.done() and not call.exception()
            answers = iter([_HIT if has else _MISS for has in call.result()] if answered else ())
            for request, keys in questions:
                request.answers.update(zip(keys, answers, strict=False))
                request.answers.update(request.failed if answered else dict.fromkeys(keys, _MISS))

    def fail(self, request_id: str, keys: Iterable[bytes]) -> None:
        if request := self._requests.get(request_id):
            request.failed.update(dict.fromkeys(keys, _MISS))
            request.answers.update(request.failed)

    def renew(self, request_id: str) -> None:
        """Lets a preempted request ask again, since it may have stored what it missed."""
        if request := self._requests.get(request_id):
            request.answers = dict(request.failed)

    def forget(self, request_id: str) -> None:
        self._requests.pop(request_id, None)
        self._unsent.pop(request_id, None)

    def clear(self) -> None:
        self._requests.clear()
        self._unsent.clear()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

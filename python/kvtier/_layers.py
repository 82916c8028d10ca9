"""Reads blocks a layer at a time, so that compute can start before the last layer arrives."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, final

from kvtier._native import Status, Store, StoreError

if TYPE_CHECKING:
    from kvtier._native import _Buffers, _Keys, _Offsets, _Stream


@final
class LayerReader:
    """Reads the layers of some blocks in order, keeping the next few in flight.

    It is for one thread at a time. Its reads are submitted requests, so `poll()` on the same store
    would take them from it.

    Args:
        store: The store to read from.
        keys: The blocks.
        layers: For each layer, the `buffers` and `offsets` of `Store.get_ranges`. One integer
            stands for the same offset in every block. An iterator is advanced only as needed.
        ahead: How many layers are in flight, beyond those that have been waited for.
        stream: As for `Store.get_ranges`. Each layer follows what the stream holds when it starts.
    """

    def __init__(
        self,
        store: Store,
        keys: _Keys,
        layers: Iterable[tuple[_Buffers, _Offsets | int]],
        *,
        ahead: int = 3,
        stream: _Stream = None,
    ) -> None:
        self._tickets: collections.deque[int] = collections.deque()
        self._closed = False
        if type(ahead) is not int or ahead < 1:
            raise ValueError(f"ahead must be an int of at least 1, not {ahead!r}")
        if isinstance(keys, str | bytes | set | frozenset):
            raise TypeError(f"keys must be a list, not {type(keys).__name__}")
        self._store = store
        self._keys = list(keys)
        self._layers = iter(layers)
        self._ahead = ahead
        self._stream = stream
        self._arrived = 0
        self._statuses = [Status.OK] * len(self._keys)
        self._write_ids = [0] * len(self._keys)
        try:
            self._start_more()
        except BaseException:
            self.close()
            raise

    def wait(self, layer: int | None = None) -> list[Status]:
        """Waits for every layer up to this one, or for all, and returns a status for each block.

        OK means that all the layers that have arrived are in place, verified and from one write.
        A block's first failure stays its status, and voids its earlier layers too.
        """
        if self._closed:
            raise ValueError("the LayerReader is closed")
        try:
            while self._tickets and (layer is None or self._arrived <= layer):
                self._receive()
                self._start_more()
        except BaseException:
            self.close()  # A layer has been skipped, so the later ones have lost their numbers.
            raise
        if layer is not None and not 0 <= layer < self._arrived:
            raise IndexError(f"there is no layer {layer}")
        return self._statuses.copy()

    def close(self) -> None:
        """Starts no more layers, and waits for those in flight. Leaving `with` calls it."""
        self._closed = True
        while self._tickets:
            # A closed store has finished its requests, and poll() takes only finished ones.
            with contextlib.suppress(StoreError, ValueError):
                self._store.wait(self._tickets[0])
            self._tickets.popleft()

    def __enter__(self) -> LayerReader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_tickets"):
            self.close()

    def _start_more(self) -> None:
        while len(self._tickets) < self._ahead and (layer := next(self._layers, None)) is not None:
            buffers, offsets = layer
            ticket = self._store.submit_get_ranges(
                self._keys,
                buffers,
                [offsets] * len(self._keys) if isinstance(offsets, int) else offsets,
                write_ids=self._write_ids,
                stream=self._stream,
            )
            self._tickets.append(ticket)

    def _receive(self) -> None:
        done = self._store.wait(self._tickets[0])
        self._tickets.popleft()
        self._arrived += 1
        write_ids = done.write_ids
        if done.prefix == len(self._keys) and write_ids == self._write_ids:
            return
        for block, (status, write_id) in enumerate(zip(done.statuses, write_ids, strict=True)):
            if self._statuses[block] is not Status.OK:
                continue
            if status is not Status.OK:
                self._statuses[block] = status
            elif not self._write_ids[block]:
                self._write_ids[block] = write_id
            elif self._write_ids[block] != write_id:
                # The first layers start together, before any write id is known.
                self._statuses[block] = Status.MISS

"""Random blocks whose pieces lie shuffled over GPU memory, as an engine's pages do."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import kvtier
from kvtier.gpu_bench.rig import Rig, WrongResultError, expect_ok

BLOCK_BYTES = 2 << 20  # 16 tokens of Llama-3-8B.


class Pages:
    """One placement of the working set."""

    def __init__(self, rig: Rig, piece_bytes: int) -> None:
        pieces = rig.working_set_bytes // piece_bytes
        self.memory = torch.empty(pieces, piece_bytes, dtype=torch.uint8, device=rig.gpu.device)
        self.order = torch.randperm(pieces).view(-1, BLOCK_BYTES // piece_bytes)
        self.addresses = self.memory.data_ptr() + self.order * piece_bytes

    def blocks(self) -> torch.Tensor:
        return self.memory[self.order.to(self.memory.device)]


class Workload:
    """Puts the working set from one placement, and gets it into another."""

    def __init__(
        self,
        rig: Rig,
        store: kvtier.Store,
        piece_bytes: int,
        batch_blocks: int | None = None,
        *,
        as_tensors: bool = False,
    ) -> None:
        self.rig = rig
        self.store = store
        self.piece_bytes = piece_bytes
        self.source, self.target = Pages(rig, piece_bytes), Pages(rig, piece_bytes)
        self.keys = [str(block) for block in range(len(self.source.order))]
        self.batch_blocks = min(batch_blocks or len(self.keys), len(self.keys))
        self._puts, self._gets = (self._calls(p, as_tensors) for p in (self.source, self.target))

    def put(self) -> float:
        """Stores new bytes, and returns the GB/s."""
        self.store.remove(self.keys)
        self.source.memory.view(torch.int64).random_(-(2**63), None)
        return self._speed(self.store.put, self._puts)

    def get(self) -> float:
        """Reads and checks the bytes of the last put, and returns the GB/s."""
        self.target.memory.zero_()
        speed = self._speed(self.store.get, self._gets)
        self.check()
        return speed

    def get_layers(self, layers: int) -> tuple[float, float]:
        """The same through a LayerReader. Returns the GB/s, and when the first layer arrived."""
        layer_bytes = BLOCK_BYTES // layers
        parts = [
            (kvtier.Addresses(addresses, self.piece_bytes), layer * layer_bytes)
            for layer, addresses in enumerate(self.target.addresses.chunk(layers, dim=1))
        ]
        self.target.memory.zero_()
        self.rig.gpu.synchronize()
        start = time.perf_counter()
        with kvtier.LayerReader(self.store, self.keys, parts, stream=self.rig.gpu.stream()) as read:
            read.wait(0)
            first_s = time.perf_counter() - start
            statuses = read.wait()
        speed = self.rig.working_set_bytes / (time.perf_counter() - start) / 1e9
        expect_ok(statuses)
        self.check()
        return speed, first_s

    def check(self) -> None:
        if not torch.equal(self.target.blocks(), self.source.blocks()):
            raise WrongResultError("a get gave other bytes than were put")

    def _calls(self, pages: Pages, as_tensors: bool) -> list[tuple[list[str], Any]]:
        calls = []
        for start in range(0, len(self.keys), self.batch_blocks):
            batch = slice(start, start + self.batch_blocks)
            buffers: Any = kvtier.Addresses(pages.addresses[batch], self.piece_bytes)
            if as_tensors:
                buffers = [[pages.memory[i] for i in row] for row in pages.order[batch].tolist()]
            calls.append((self.keys[batch], buffers))
        return calls

    def _speed(
        self, call: Callable[..., list[kvtier.Status]], calls: Sequence[tuple[list[str], Any]]
    ) -> float:
        stream = self.rig.gpu.stream()
        statuses: list[kvtier.Status] = []

        def run() -> None:
            for keys, buffers in calls:
                statuses.extend(call(keys, buffers, stream=stream))

        seconds = self.rig.seconds(run)
        expect_ok(statuses)
        return self.rig.working_set_bytes / seconds / 1e9


def describe(piece_bytes: int) -> str:
    return "whole" if piece_bytes == BLOCK_BYTES else f"{piece_bytes >> 10} KiB"

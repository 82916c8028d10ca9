"""What the benchmark's parts share: the GPU, configs, and timing in interleaved rounds."""

import collections
import ctypes
import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

import kvtier


class WrongResultError(Exception):
    """A measured call failed, or gave other bytes than were stored."""


@dataclasses.dataclass(frozen=True)
class Gpu:
    """All that the benchmark asks of CUDA."""

    device: torch.device

    def name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def stream(self) -> int | None:
        return torch.cuda.current_stream(self.device).cuda_stream

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def copier(self, to: Iterable[int], source: Iterable[int], size: int) -> Callable[[], None]:
        """Returns a function that queues a copy for each pair of addresses, with no Python loop."""
        copy = ctypes.PyDLL("libcuda.so.1").cuMemcpyAsync
        targets, sources = ([ctypes.c_void_p(at) for at in side] for side in (to, source))
        sizes = [ctypes.c_size_t(size)] * len(targets)
        streams = [ctypes.c_void_p(self.stream())] * len(targets)

        def run() -> None:
            with torch.cuda.device(self.device):
                if any(map(copy, targets, sources, sizes, streams)):
                    raise WrongResultError("cuMemcpyAsync failed")

        return run


@dataclasses.dataclass(frozen=True)
class Rig:
    gpu: Gpu
    folder: Path
    working_set_bytes: int
    rounds: int

    def config(self, tier: str, size: int) -> dict[str, Any]:
        """One tier, with room to spare for `size` bytes."""
        entry = {"name": tier, "type": tier, "enabled": True, "capacity_gb": 1.25 * size / 2**30}
        if tier == "hbm":
            entry["devices"] = [self.gpu.device.index]
        if tier == "nvme":
            entry |= {"path": str(self.folder / "tier"), "min_free_gb": 0, "page_cache": False}
        return {"storage": {"tiers": [entry], "fallback_local": {"enabled": False}}}

    def seconds(self, action: Callable[[], object]) -> float:
        """From an idle GPU until it is idle again."""
        self.gpu.synchronize()
        start = time.perf_counter()
        action()
        self.gpu.synchronize()
        return time.perf_counter() - start

    def measure(self, one_round: Callable[[], dict[str, float]]) -> "Figures":
        """Runs a round to warm up, and then the timed ones."""
        one_round()
        return Figures([one_round() for _ in range(self.rounds)])


@dataclasses.dataclass(frozen=True)
class Figures:
    """Each round's figures, by name."""

    rounds: Sequence[dict[str, float]]

    def __getitem__(self, name: str) -> float:
        return statistics.median(figures[name] for figures in self.rounds)

    def ratio(self, name: str, to: str) -> float:
        return statistics.median(figures[name] / figures[to] for figures in self.rounds)


def expect_ok(statuses: Sequence[kvtier.Status]) -> None:
    if statuses.count(kvtier.Status.OK) != len(statuses):
        counts = collections.Counter(status.name for status in statuses)
        raise WrongResultError(f"a call gave {dict(counts)}")


def print_row(label: str, *cells: str) -> None:
    print(f"{label:<46}", *(f"{cell:>9}" for cell in cells), flush=True)

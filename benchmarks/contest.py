"""Races stores of whole chunks, for the benchmarks of LMCache and of vLLM's secondary tier.

Each round writes one prompt under new keys, or looks it up and reads it back. In "DRAM", kvtier has
a memory tier and the peers a folder in /dev/shm. On "disk", a write is timed until it is durable,
and a read starts with a cold page cache.
"""

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import harness
import numpy as np

import kvtier

ROOT = Path(__file__).parents[1]
_CORES = min(len(os.sched_getaffinity(0)), 8)
_DISK_THREADS, _REQUEST_BYTES = 16, 1 << 20


@dataclasses.dataclass
class Contestant:
    """Moves every row of the engine's memory, given a hash for each."""

    write: Callable[[list[bytes]], object]
    read: Callable[[list[bytes]], object]
    flush: Callable[[], object] | None = None  # Without it, each file that is new is synced.


@dataclasses.dataclass
class Arena:
    """Where one shape is raced on one medium."""

    folder: Path
    on_disk: bool
    size: int
    cleanup: contextlib.ExitStack

    def path(self, name: str) -> str:
        (self.folder / name).mkdir(exist_ok=True)
        return str(self.folder / name)

    def kvtier_config(self, name: str) -> dict[str, Any]:
        tier = {"type": "nvme", "path": self.path(name)} if self.on_disk else {"type": "memory"}
        tier |= {"name": "only", "enabled": True, "capacity_gb": 1.5 * self.size / 2**30}
        return {"storage": {"tiers": [tier], "fallback_local": {"enabled": False}}}

    def lifeboat_config(self) -> dict[str, Any] | None:
        """Exact bytes, and no dashboard or telemetry. None if it is not installed."""
        if not (installed := ROOT / "build/peers/lifeboat").exists():
            return None
        sys.path.append(str(installed))
        os.environ["LIFEBOAT_CACHE_HOME"] = self.path("lifeboat-home")
        tier = {"name": "local", "type": "nvme", "enabled": True, "path": self.path("Lifeboat")}
        rungs = ("gpu", "cpu", "local_nvme", "shared", "archive")
        return {
            "device": "cpu",
            "compression": {"ladder": dict.fromkeys(rungs, "none")},
            "eviction": {"l1_policy": "lru"},
            "storage": {"tiers": [tier], "fallback_local": {"enabled": False}},
            "telemetry": {"prometheus": {"enabled": False}},
            "dashboard": {"enabled": False},
            "engine": {"native_promotion_wait_s": 0},
        }


def arenas(options: argparse.Namespace) -> Iterator[tuple[harness.Shape, Arena]]:
    for on_disk, shape in itertools.product((False, True), harness.SHAPES):
        with contextlib.ExitStack() as cleanup:
            parent = options.path if on_disk else "/dev/shm"
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
            yield shape, Arena(folder, on_disk, options.working_set_mib << 20, cleanup)


def run(
    title: str, arena: Arena, rounds: int, rows: np.ndarray, entered: Mapping[str, Contestant]
) -> None:
    """Races the contestants, the bare API and the ceiling. Each has the folder of its name."""
    everyone = {**entered, "bare API": _bare(arena, rows)}
    everyone["O_DIRECT" if arena.on_disk else "memcpy"] = _ceiling(arena, rows)
    expected = np.random.default_rng(0).integers(0, 2**63, rows.nbytes // 8).view(np.uint8)
    expected = expected.reshape(rows.shape)
    serials = itertools.count()
    hashes: dict[str, list[bytes]] = {}
    synced: set[Path] = set()

    def write(name: str) -> float:
        hashes[name] = [hashlib.sha256(b"%d" % next(serials)).digest() for _ in rows]
        rows[:] = expected
        start = time.perf_counter()
        everyone[name].write(hashes[name])
        if arena.on_disk:
            (everyone[name].flush or functools.partial(_sync, arena.folder / name, synced))()
        return time.perf_counter() - start

    def read(name: str) -> float:
        rows[:] = 0
        if arena.on_disk:
            harness.drop_cache(arena.folder / name)
        start = time.perf_counter()
        everyone[name].read(hashes[name])
        seconds = time.perf_counter() - start
        assert np.array_equal(rows.view(np.int64), expected.view(np.int64)), name
        return seconds

    for name in everyone:  # Untimed, so that kvtier is full and evicts as it writes.
        write(name)
    for action in (write, read):
        label = f"{title}, {'disk' if arena.on_disk else 'DRAM'} {action.__name__}"
        runs = {name: functools.partial(action, name) for name in everyone}
        harness.race(label, rows.nbytes, rounds, runs)


def _sync(folder: Path, synced: set[Path]) -> None:
    def sync(file: Path) -> None:
        with file.open("rb") as stream:
            os.fdatasync(stream)

    new = [file for file in folder.rglob("*") if file not in synced and file.is_file()]
    synced.update(new)
    with ThreadPoolExecutor(_DISK_THREADS) as threads:
        list(threads.map(sync, new))


def open_bare(arena: Arena, name: str, rows: np.ndarray) -> tuple[kvtier.Store, kvtier.Addresses]:
    store = arena.cleanup.enter_context(kvtier.open(arena.kvtier_config(name)))
    addresses = rows.ctypes.data + np.arange(len(rows)) * rows.strides[0]
    return store, kvtier.Addresses(addresses, rows.shape[1])


def _bare(arena: Arena, rows: np.ndarray) -> Contestant:
    store, slots = open_bare(arena, "bare API", rows)
    return Contestant(
        lambda keys: store.put(keys, slots),
        lambda keys: all(store.contains(keys)) and store.get(keys, slots),
        store.flush,
    )


def _ceiling(arena: Arena, rows: np.ndarray) -> Contestant:
    """A plain copy on every core, or O_DIRECT on one file. Neither checks anything."""
    count = _DISK_THREADS if arena.on_disk else _CORES
    threads = arena.cleanup.enter_context(ThreadPoolExecutor(count))
    data = rows.reshape(-1)
    if not arena.on_disk:
        ours, kept = np.array_split(data, count), np.array_split(np.empty_like(data), count)
        return Contestant(
            lambda _: list(threads.map(np.copyto, kept, ours)),
            lambda _: list(threads.map(np.copyto, ours, kept)),
        )
    assert data.ctypes.data % mmap.PAGESIZE == 0
    file = os.open(Path(arena.path("O_DIRECT"), "data"), os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    arena.cleanup.callback(os.close, file)

    def move(call: Callable[..., int]) -> None:
        def share(thread: int) -> None:
            for offset in range(thread * _REQUEST_BYTES, data.nbytes, count * _REQUEST_BYTES):
                call(file, [data[offset : offset + _REQUEST_BYTES]], offset)

        list(threads.map(share, range(count)))

    return Contestant(lambda _: move(os.pwritev), lambda _: move(os.preadv), lambda: os.fsync(file))

"""A disk tier to a GPU, against direct reads of a file on the same drive into host memory."""

import functools
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kvtier
from kvtier.gpu_bench.rig import Rig, WrongResultError, print_row
from kvtier.gpu_bench.workload import BLOCK_BYTES, Workload, describe

# Threads, and the bytes of each read. The drive's speed is the best of these.
_READERS = (4, 2 << 20), (16, 2 << 20), (32, 512 << 10)


def disk(rig: Rig) -> None:
    print("\nDisk tier. GB/s, against direct reads into host memory")
    print_row("", "kvtier", "drive", "ratio")
    file = rig.folder / "ceiling"
    with file.open("wb") as out:
        for _ in range(rig.working_set_bytes // BLOCK_BYTES):
            out.write(os.urandom(BLOCK_BYTES))
        out.flush()
        os.fsync(out.fileno())
    with kvtier.open(rig.config("nvme", rig.working_set_bytes)) as store:
        for piece_bytes in (8 << 10, BLOCK_BYTES):
            work = Workload(rig, store, piece_bytes)
            work.put()
            store.flush()
            figures = rig.measure(functools.partial(_one_round, work, file))
            print_row(
                f"get {describe(piece_bytes)}, {work.batch_blocks} blocks a call",
                f"{figures['get']:.2f}",
                f"{figures['drive']:.2f}",
                f"{figures.ratio('get', 'drive'):.0%}",
            )


def _one_round(work: Workload, file: Path) -> dict[str, float]:
    return {"get": work.get(), "drive": max(_read_directly(file, *reader) for reader in _READERS)}


def _read_directly(file: Path, threads: int, read_bytes: int) -> float:
    """Returns the GB/s."""
    size = file.stat().st_size
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    buffers = [mmap.mmap(-1, read_bytes, flags) for _ in range(threads)]

    def read(thread: int) -> int:
        offsets = range(thread * read_bytes, size, threads * read_bytes)
        return sum(os.preadv(descriptor, [buffers[thread]], offset) for offset in offsets)

    try:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            if sum(pool.map(read, range(threads))) != size:
                raise WrongResultError(f"{file} was read short")
            return size / (time.perf_counter() - start) / 1e9
    finally:
        os.close(descriptor)

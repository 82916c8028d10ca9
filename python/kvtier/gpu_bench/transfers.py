"""Memory tiers to and from a GPU, against one large copy and against a copy for each piece."""

import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

import kvtier
from kvtier.gpu_bench.rig import Rig, WrongResultError, print_row
from kvtier.gpu_bench.workload import BLOCK_BYTES, Workload, describe

_PIECE_BYTES = 8 << 10, 32 << 10, 128 << 10, BLOCK_BYTES
_SMALL_BATCH_BLOCKS = 8
_MOST_PIECE_COPIES = 8192  # A whole working set of small ones would take seconds.
_LAYERS = 32
_SETTLE_BYTES_PER_S = 512 << 20


def dram(rig: Rig) -> None:
    _heading("DRAM tier, in this process", "pinned")
    other = rig.gpu.pinned(rig.working_set_bytes)
    with kvtier.open(rig.config("memory", rig.working_set_bytes)) as store:
        _sweep(rig, store, other)
        for piece_bytes in _PIECE_BYTES[:2]:
            _compare(Workload(rig, store, piece_bytes, as_tensors=True), other, ", tensors")
        _layers(Workload(rig, store, 32 << 10), other)


def attached(rig: Rig) -> None:
    _heading("DRAM tier, owned by another process", "pinned")
    config = rig.config("memory", rig.working_set_bytes)
    config["host"] = {"socket": str(rig.folder / "sock")}
    spawn = multiprocessing.get_context("spawn")
    with kvtier.open(config), ProcessPoolExecutor(1, spawn) as child:
        child.submit(_attach, rig, config).result()


def hbm(rig: Rig) -> None:
    _heading("hbm tier", "on-GPU")
    other = torch.empty(rig.working_set_bytes, dtype=torch.uint8, device=rig.gpu.device)
    with kvtier.open(rig.config("hbm", rig.working_set_bytes)) as store:
        _sweep(rig, store, other)


def _attach(rig: Rig, config: dict[str, Any]) -> None:
    with kvtier.open(config) as store:
        if (role := store.stats()["role"]) != "attached":
            raise WrongResultError(f"the second process is {role}, not attached")
        _sweep(rig, store, rig.gpu.pinned(rig.working_set_bytes))


def _heading(title: str, kind: str) -> None:
    print(f"\n{title}. GB/s, against one {kind} copy a call and a copy a piece")
    print_row("", "kvtier", "one copy", "ratio", "by piece", "ratio")


def _sweep(rig: Rig, store: kvtier.Store, other: torch.Tensor) -> None:
    _settle(Workload(rig, store, BLOCK_BYTES))
    for batch_blocks in (None, _SMALL_BATCH_BLOCKS):
        for piece_bytes in _PIECE_BYTES:
            _compare(Workload(rig, store, piece_bytes, batch_blocks), other)


def _settle(work: Workload) -> None:
    """Uses a new tier while its memory is faulted in and registered, in the background."""
    deadline = time.monotonic() + work.rig.working_set_bytes / _SETTLE_BYTES_PER_S
    while time.monotonic() < deadline:
        work.put()


def _compare(work: Workload, other: torch.Tensor, note: str = "") -> None:
    """`other` is the baselines' stand-in for the tier."""
    runs: dict[str, Callable[[], float]] = {}
    for op, run in (("put", work.put), ("get", work.get)):
        runs[op] = run
        runs[f"{op} whole"] = functools.partial(_copy_whole, work, other, op)
        runs[f"{op} pieces"] = _piece_copier(work, other, op)
    figures = work.rig.measure(lambda: {name: run() for name, run in runs.items()})
    for op in ("get", "put"):
        print_row(
            f"{op} {describe(work.piece_bytes)}, {work.batch_blocks} blocks a call{note}",
            f"{figures[op]:.1f}",
            f"{figures[f'{op} whole']:.1f}",
            f"{figures.ratio(op, f'{op} whole'):.0%}",
            f"{figures[f'{op} pieces']:.1f}",
            f"{figures.ratio(op, f'{op} pieces'):.1f}x",
        )


def _layers(work: Workload, other: torch.Tensor) -> None:
    def one_round() -> dict[str, float]:
        speed, first_s = work.get_layers(_LAYERS)
        return {"get": speed, "first": first_s, "whole": _copy_whole(work, other, "get")}

    work.put()
    figures = work.rig.measure(one_round)
    first_ms = figures["first"] * 1e3
    print_row(
        f"get {describe(work.piece_bytes)}, {_LAYERS} layers, first in {first_ms:.1f} ms",
        f"{figures['get']:.1f}",
        f"{figures['whole']:.1f}",
        f"{figures.ratio('get', 'whole'):.0%}",
    )


def _copy_whole(work: Workload, other: torch.Tensor, op: str) -> float:
    """The GB/s of one copy, and a wait for it, in place of each call."""
    call_bytes = work.batch_blocks * BLOCK_BYTES
    sides = [torch.split(side, call_bytes) for side in (work.target.memory.view(-1), other)]
    pairs = list(zip(*(sides if op == "get" else sides[::-1]), strict=True))

    def run() -> None:
        for to, source in pairs:
            to.copy_(source, non_blocking=True)
            work.rig.gpu.synchronize()

    return other.nbytes / work.rig.seconds(run) / 1e9


def _piece_copier(work: Workload, other: torch.Tensor, op: str) -> Callable[[], float]:
    """Returns a function that gives the GB/s of a copy for each piece, with one wait for all."""
    size = work.piece_bytes
    pages = work.target.addresses.view(-1)[:_MOST_PIECE_COPIES].tolist()
    run = list(range(other.data_ptr(), other.data_ptr() + len(pages) * size, size))
    to, source = (pages, run) if op == "get" else (run, pages)
    copy = work.rig.gpu.copier(to, source, size)
    return lambda: len(pages) * size / work.rig.seconds(copy) / 1e9

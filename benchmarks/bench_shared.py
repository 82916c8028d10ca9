"""The S3 and directory tiers beside LifeboatCache's, a boto3 thread pool and a ceiling.

`make bench-shared` runs it, and docs/performance.md has the method.
"""

import argparse
import contextlib
import functools
import itertools
import mmap
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np
import shared_contestants as contestants
from shared_contestants import KEYS_PER_CALL, Contestant

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/python"))

import s3_server  # noqa: E402

LATENCY_MS = 20
# For each medium, how many blocks of each size a round moves.
MEDIA = {
    "s3": {64 << 10: 256, 4 << 20: 32},
    f"s3+{LATENCY_MS}ms": {64 << 10: 256, 4 << 20: 32},
    "directory": {64 << 10: 1024, 4 << 20: 64},
}


def bf16_sample() -> np.ndarray:
    """A real model's KV cache, which is computed once."""
    file = ROOT / "build/kv-bf16.npy"
    if not file.exists():
        import bench_codec
        import torch

        np.save(file, bench_codec.kv_blocks(torch.bfloat16).view(torch.uint8).numpy().reshape(-1))
    return np.load(file)


def aligned(count: int, size: int) -> np.ndarray:
    memory = mmap.mmap(-1, count * size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return np.frombuffer(memory, np.uint8).reshape(count, size)


@contextlib.contextmanager
def on_s3(relay: str | None) -> Iterator[dict[str, Contestant]]:
    """The server keeps its objects in memory, so that no disk limits it."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        server = cleanup.enter_context(contextlib.closing(s3_server.Server(folder)))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(server.environment(folder))
        url = server.url
        if relay:
            command = [relay, str(server.port), str(LATENCY_MS)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = cleanup.enter_context(subprocess.Popen(command, **pipes))
            url = f"http://127.0.0.1:{int(process.stdout.readline())}"

        def tier() -> dict[str, Any]:
            return s3_server.Bucket(server).tier(endpoint_url=url)

        yield {
            "kvtier": contestants.ours(cleanup, tier()),
            "Lifeboat": contestants.lifeboat(cleanup, tier()),
            "boto3": contestants.boto3_pool(cleanup, tier()),
            **{
                f"{n} sockets": contestants.sockets(cleanup, tier(), server.sign, n)
                for n in (8, 128)
            },
        }


@contextlib.contextmanager
def in_directory(folder: Path) -> Iterator[dict[str, Contestant]]:
    mount = next(path for path in (folder, *folder.parents) if path.is_mount())

    def tier(name: str) -> dict[str, Any]:
        return {"type": "nfs", "mount": str(mount), "path": str(folder / name)}

    with contextlib.ExitStack() as cleanup:
        yield {
            "kvtier": contestants.ours(cleanup, tier("kvtier")),
            "Lifeboat": contestants.lifeboat(cleanup, tier("Lifeboat")),
            "O_DIRECT": contestants.one_file(cleanup, folder / "O_DIRECT"),
        }


def run(
    title: str,
    everyone: dict[str, Contestant],
    data: np.ndarray,
    rounds: int,
    folder: Path | None,
    with_lookup: bool,
) -> None:
    """In a `folder`, a put is timed until it is durable, and a get finds no data in the cache."""
    rows = aligned(*data.shape)
    batches = [slice(at, at + KEYS_PER_CALL) for at in range(0, len(rows), KEYS_PER_CALL)]
    prompts = [[secrets.token_hex(16) for _ in rows] for _ in range(rounds)]

    def put(who: Contestant, keys: list[str], _: str) -> float:
        rows[:] = data
        start = time.perf_counter()
        for batch in batches:
            who.put(keys[batch], rows[batch])
        who.flush()
        if folder:
            subprocess.run(["sync", "--file-system", folder], check=True)
        return time.perf_counter() - start

    def lookup(who: Contestant, keys: list[str], _: str) -> float:
        start = time.perf_counter()
        assert who.lookup(keys) == len(keys)
        return time.perf_counter() - start

    def get(who: Contestant, keys: list[str], name: str) -> float:
        rows[:] = 0
        if folder:
            harness.drop_cache(folder / name)
        start = time.perf_counter()
        for batch in batches:
            who.get(keys[batch], rows[batch])
        seconds = time.perf_counter() - start
        assert np.array_equal(rows.view(np.int64), data.view(np.int64)), name
        return seconds

    def turn(action: Callable[..., float], name: str, left: Iterator[list[str]]) -> float:
        keys = next(left)
        everyone[name].prepare(action.__name__, keys, rows)
        return action(everyone[name], keys, name)

    for action in (put, lookup, get) if with_lookup else (put, get):
        names = [name for name, who in everyone.items() if getattr(who, action.__name__)]
        runs = {name: functools.partial(turn, action, name, iter(prompts)) for name in names}
        size, unit = (
            (len(rows), ("keys/s", 1)) if action is lookup else (data.nbytes, ("MB/s", 1e6))
        )
        harness.race(f"{title} {action.__name__}", size, rounds, runs, unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("relay", help="the build of delay_relay.cc")
    parser.add_argument("--path", help="where the directory tier goes, such as on NFS [$TMPDIR]")
    parser.add_argument("--media", nargs="+", choices=list(MEDIA), default=list(MEDIA))
    parser.add_argument("--payloads", nargs="+", choices=["random", "bf16"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    payloads = options.payloads or ["random", "bf16"]
    sample = bf16_sample() if "bf16" in payloads else None
    for medium in options.media:
        with contextlib.ExitStack() as cleanup:
            folder = None
            if medium == "directory":
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.path))
                folder = Path(folder).resolve()
            place = in_directory(folder) if folder else on_s3(medium != "s3" and options.relay)
            everyone = cleanup.enter_context(place)
            cells = itertools.product(MEDIA[medium].items(), payloads)
            for index, ((size, count), payload) in enumerate(cells):
                if payload == "random":
                    data = np.frombuffer(np.random.default_rng(0).bytes(size * count), np.uint8)
                else:
                    data = np.resize(sample, size * count)
                title = f"{medium}, {size >> 10} KiB, {payload},"
                run(title, everyone, data.reshape(count, size), options.rounds, folder, index == 0)


if __name__ == "__main__":
    main()

"""What the benchmarks of the engine adapters share. docs/engines.md has the method."""

import argparse
import dataclasses
import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Shape:
    """The cache of one rank of a model, in bfloat16."""

    name: str
    layers: int
    kv_heads: int
    head_size: int
    mla: bool = False  # One latent vector for each token, and no separate values.

    @property
    def token_bytes(self) -> int:
        return (1 if self.mla else 2) * self.layers * self.kv_heads * self.head_size * 2


SHAPES = [
    Shape("Llama-3-8B", 32, 8, 128),
    Shape("Llama-70B TP8", 80, 1, 128),
    Shape("Qwen2.5-0.5B", 24, 2, 64),
    Shape("DeepSeek-V3", 61, 1, 576, mla=True),
]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--path", help="where to make a temporary folder [$TMPDIR]")
    parser.add_argument("--working-set-mib", type=int, default=512, help="what a round moves")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def drop_cache(folder: Path) -> None:
    """Writes out every file below `folder`, and drops it from the page cache."""
    for file in folder.rglob("*"):
        if file.is_file():
            with file.open("rb") as stream:
                os.fdatasync(stream)
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def race(
    title: str,
    size: int,
    rounds: int,
    runs: Mapping[str, Callable[[], float]],
    unit: tuple[str, float] = ("GB/s", 1e9),
) -> None:
    """Runs each in turn, round by round, and prints rates and the first's speed over each other's.

    A run moves `size` bytes, checks them, and returns the seconds that the moving took.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for index in range(rounds):
        for name in reversed(list(runs)) if index % 2 else runs:
            seconds[name].append(runs[name]())
    ours = next(iter(seconds.values()))
    cells = []
    for name, taken in seconds.items():
        ratio = statistics.median(theirs / own for own, theirs in zip(ours, taken, strict=True))
        rate = size / statistics.median(taken) / unit[1]
        cells.append(f"{name} {rate:.2f} {unit[0]}" + ("" if taken is ours else f" (x{ratio:.2f})"))
    print(f"{title:<44}", "; ".join(cells), flush=True)

"""The GPU benchmark's command line."""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

import kvtier

_PARTS = "dram", "attached", "hbm", "disk", "first-token"
_BLOCK_TOKENS = 64


def main() -> int:
    options = _parse()
    needed = ["torch", *(["transformers", "xxhash"] if "first-token" in options.parts else [])]
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        return _complain(f"install {' and '.join(missing)}: pip install 'kvtier[transformers]'")

    import torch

    from kvtier.gpu_bench.rig import WrongResultError

    if not 0 <= options.device < (count := torch.cuda.device_count()):
        return _complain(f"no GPU {options.device}: torch {torch.__version__} sees {count}")
    try:
        _run(options)
    except (WrongResultError, kvtier.StoreError, OSError, torch.OutOfMemoryError) as error:
        return _complain(str(error))
    return 0


def _run(options: argparse.Namespace) -> None:
    import torch

    from kvtier.gpu_bench import disk, transfers
    from kvtier.gpu_bench.rig import Gpu, Rig

    gpu = Gpu(torch.device("cuda", options.device))
    print(f"kvtier {kvtier.__version__}, torch {torch.__version__}, {gpu.name()}")
    print(f"Blocks of 2 MiB, {options.working_set_gb} GiB a round, median of {options.rounds}")
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="kvtier-bench-", dir=options.path) as folder:
            rig = Rig(gpu, Path(folder), options.working_set_gb << 30, options.rounds)
            if part == "first-token":
                from kvtier.gpu_bench.first_token import first_token

                first_token(rig, options.prefix_blocks * _BLOCK_TOKENS)
            else:
                getattr(disk if part == "disk" else transfers, part)(rig)
        torch.cuda.empty_cache()


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m kvtier.gpu_bench",
        description="Measure transfers to and from a GPU against this machine's ceilings.",
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="what to measure [all]")
    add("--device", type=int, default=0, metavar="N", help="the GPU's ordinal [0]")
    add("--path", metavar="DIR", help="a folder on the drive to measure [$TMPDIR, or /tmp]")
    add("--rounds", type=_count, default=5, metavar="N", help="timed rounds of each row [5]")
    add("--working-set-gb", type=_count, default=1, metavar="N", help="GiB that a round moves [1]")
    add(
        "--prefix-blocks",
        type=_count,
        default=512,
        metavar="N",
        help=f"the prefix for first-token, in blocks of {_BLOCK_TOKENS} tokens [512]",
    )
    return parser.parse_args()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _complain(message: str) -> int:
    print(f"kvtier: {message}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())

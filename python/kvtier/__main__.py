"""The `kvtier` command: the bundled program, except for benchmarks of the Python API."""

import itertools
import os
import signal
import sys
from typing import NoReturn

from kvtier._config import PROGRAM, PYTHON


def main() -> int:
    args = sys.argv[1:]
    if not _benchmarks_python(args):
        run_program(args)
    from kvtier import _bench_driver

    return _bench_driver.main(args[1:])


def run_program(args: list[str]) -> NoReturn:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("KVTIER_PYTHON", PYTHON)
    os.execv(PROGRAM, ["kvtier", *args])


def _benchmarks_python(args: list[str]) -> bool:
    return args[:1] == ["bench"] and (
        "--api=python" in args or ("--api", "python") in itertools.pairwise(args)
    )


if __name__ == "__main__":
    sys.exit(main())

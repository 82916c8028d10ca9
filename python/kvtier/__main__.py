"""The `kvtier` command: the bundled program, except for benchmarks of the Python API."""

import itertools
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from kvtier import _native


def main() -> int:
    args = sys.argv[1:]
    if not _benchmarks_python(args):
        _run_program(args)
    from kvtier import _bench_driver

    return _bench_driver.main(args[1:])


def _run_program(args: list[str]) -> NoReturn:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # In an editable install, built files are beside the native module and not beside this one.
    program = Path(_native.__file__).parent / "bin" / "kvtier"
    os.execv(program, ["kvtier", *args])


def _benchmarks_python(args: list[str]) -> bool:
    return args[:1] == ["bench"] and (
        "--api=python" in args or ("--api", "python") in itertools.pairwise(args)
    )


if __name__ == "__main__":
    sys.exit(main())

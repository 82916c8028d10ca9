"""`kvtier bench --api python`: the command's own harness, calling the public Python API."""

import gc
import tempfile
from collections.abc import Sequence

import kvtier
from kvtier import _bench


def _open(config: str) -> kvtier.Store:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(config)
        file.flush()
        return kvtier.open(file.name)


def main(argv: Sequence[str]) -> int:
    """Run `kvtier bench` with the options in `argv`, and return its exit status."""
    # The harness prepares up to millions of objects, and a collection in the middle of a timed
    # call would charge the store for walking them.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _bench.run(["bench", *argv], _open)
    finally:
        if was_enabled:
            gc.enable()

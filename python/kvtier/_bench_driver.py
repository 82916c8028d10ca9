"""`kvtier bench --api python`: the command's own harness, calling the public Python API."""

import gc
import json
from collections.abc import Sequence

import kvtier
from kvtier import _bench


def main(argv: Sequence[str]) -> int:
    """Run `kvtier bench` with the options in `argv`, and return its exit status."""
    # The harness prepares up to millions of objects, and a collection in the middle of a timed
    # call would charge the store for walking them.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _bench.run(["bench", *argv], lambda config: kvtier.open(json.loads(config)))
    finally:
        if was_enabled:
            gc.enable()

"""Calls on a pool that records them, beside one that does not. docs/planning.md has the method."""

import contextlib
import functools
import itertools
import tempfile
import time
from pathlib import Path

import harness

import kvtier

BATCH = 128
LOOKUP_PASSES = 8


def contestant(store, size, blocks):
    buffers = [bytearray(size) for _ in range(BATCH)]
    serial = itertools.count()
    batches = []

    def timed(call, expected, passes=1):
        start = time.perf_counter()
        results = [call(keys) for keys in batches * passes]
        seconds = time.perf_counter() - start
        assert all(result == expected for result in results)
        return seconds / passes

    def put():
        batches[:] = [[f"{next(serial):064}" for _ in buffers] for _ in range(blocks // BATCH)]
        return timed(lambda keys: store.put(keys, buffers), [kvtier.Status.OK] * BATCH)

    for _ in range(3):
        put()
    return {
        "put": put,
        "get": lambda: timed(lambda keys: store.get(keys, buffers), [kvtier.Status.OK] * BATCH),
        "lookup": functools.partial(timed, store.lookup, BATCH, LOOKUP_PASSES),
    }


def main():
    options = harness.parse_arguments(__doc__)
    working_set = options.working_set_mib << 20
    tier = {"name": "dram", "type": "memory", "enabled": True, "capacity_gb": working_set / 2**29}
    plain = {"storage": {"tiers": [tier]}}
    for size in (16 << 10, 1 << 20):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.path)))
            configs = {"on": plain | {"recording": {"path": str(folder / "calls")}}, "off": plain}
            blocks = working_set // size
            runs = {
                name: contestant(stack.enter_context(kvtier.open(config)), size, blocks)
                for name, config in configs.items()
            }
            for call in ("put", "get", "lookup"):
                chosen = {name: calls[call] for name, calls in runs.items()}
                title = f"{call}, {size >> 10} KiB"
                harness.race(title, blocks, options.rounds, chosen, ("M blocks/s", 1e6))


if __name__ == "__main__":
    main()

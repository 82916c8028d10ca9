"""Puts into a full tier that moves its blocks down, beside writing them through to the same drive.

docs/performance.md has the method.
"""

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path

import harness

import kvtier

MIB = 1 << 20


def stacks(folder, upper_gb, lower_gb):
    def disk(name, capacity_gb, **settings):
        where = {"path": str(folder / name), "page_cache": False, "min_free_gb": 0}
        return {"name": name, "type": "nvme", "capacity_gb": capacity_gb, **where, **settings}

    def memory(trigger):
        settings = {"capacity_gb": upper_gb, "prefault": True, "offload_trigger": trigger}
        return {"name": "dram", "type": "memory", **settings}

    return {
        "write_through": [memory("write_through"), disk("a", lower_gb)],
        "watermark": [memory("watermark"), disk("b", lower_gb)],
        "on_evict": [memory("on_evict"), disk("c", lower_gb)],
        "disk to disk": [disk("d", upper_gb), disk("e", lower_gb)],
    }


def putter(store, blocks):
    """Each run puts new chains, and reads back those that it pushed down."""
    rounds = itertools.count()
    step = min(128, len(blocks) // 32)

    def calls(round_):
        for first in range(0, len(blocks), step):
            some = blocks[first : first + step]
            yield [f"{round_}/{first + i}" for i in range(len(some))], some

    def run():
        round_ = next(rounds)
        batches = list(calls(round_))
        start = time.perf_counter()
        assert all(all(store.put(keys, some)) for keys, some in batches)
        store.flush()
        seconds = time.perf_counter() - start
        for keys, some in calls(max(round_ - 1, 0)):
            buffers = [bytearray(len(block)) for block in some]
            assert all(store.get(keys, buffers))
            assert buffers == some
        return seconds

    return run


def main():
    options = harness.parse_arguments(__doc__)
    size = options.working_set_mib * MIB
    data = memoryview(os.urandom(size))
    for block_bytes in (16 << 10, 192 << 10, 2 * MIB):
        blocks = [data[at : at + block_bytes] for at in range(0, size, block_bytes)]
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.path)))
            runs = {}
            for name, tiers in stacks(folder, size / 4 / 2**30, 3 * size / 2**30).items():
                storage = {"tiers": [tier | {"enabled": True} for tier in tiers]}
                storage |= {"promote_on_read": False, "timeouts": {"call_s": 30}}
                runs[name] = putter(stack.enter_context(kvtier.open({"storage": storage})), blocks)
                for _ in range(4):  # Until both tiers are full.
                    runs[name]()
            harness.race(f"put, {block_bytes >> 10} KiB", size, options.rounds, runs)


if __name__ == "__main__":
    main()

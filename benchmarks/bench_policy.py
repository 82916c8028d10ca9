"""Hit ratios of the eviction policies on request traces, through lookup, get and put.

docs/eviction.md has the method.
"""

import argparse
import gzip
import heapq
import json
import lzma
import math
import statistics
import tempfile
import time
from pathlib import Path

import kvtier

SHARES = (0.01, 0.02, 0.05, 0.1)  # Of a trace's distinct blocks.
BATCH = 128
GIB = 1 << 30


def read(path):
    """Returns each request's time in seconds, and its chain."""
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "rt") as lines:
        requests = [json.loads(line) for line in lines if line.strip()]
    return [(each["timestamp"] / 1000, each["hash_ids"]) for each in requests]


def optimal(requests, capacity):
    """Belady's rule, with each chain's tail before its head."""
    later, futures = {}, []
    for number in reversed(range(len(requests))):
        chain = requests[number][1]
        futures.append([later.get(block, math.inf) for block in chain])
        later.update(dict.fromkeys(chain, number))
    stored, heap, hits = {}, [], 0
    for _, chain in requests:
        hits += next((i for i, block in enumerate(chain) if block not in stored), len(chain))
        for depth, (block, when) in enumerate(zip(chain, futures.pop(), strict=True)):
            stored[block] = when
            heapq.heappush(heap, (-when, -depth, block))
        while len(stored) > capacity:
            when, _, block = heapq.heappop(heap)
            if stored.get(block) == -when:
                del stored[block]
    return 100 * hits / sum(len(chain) for _, chain in requests)


def play(requests, storage, size, ranks=1, batch=None, seconds=0):
    """Returns the hit ratio, and the last tier's statistics. `seconds` paces the whole trace."""
    blocks = range(1 + max(max(chain, default=0) for _, chain in requests))
    keys = [[f"{rank}/{block}" for block in blocks] for rank in range(ranks)]
    payloads = [memoryview(bytes([value]) * size) for value in range(251)]
    buffers = [bytearray(size) for _ in range(max(len(chain) for _, chain in requests))]
    hits = 0
    with kvtier.open({"storage": {**storage, "fallback_local": {"enabled": False}}}) as store:
        start = time.monotonic()
        for when, chain in requests:
            if (
                seconds
                and (wait := start + when * seconds / requests[-1][0] - time.monotonic()) > 0
            ):
                time.sleep(wait)
            chains = [[own[block] for block in chain] for own in keys]
            run = len(chain)
            for own in chains:
                run = store.lookup(own[:run])
            step = batch or len(chain) or 1
            for first in range(0, run, step):
                end = min(first + step, run)
                for own in chains:
                    statuses = store.get(own[first:end], buffers[first:end])
                    run = min([run] + [first + i for i, ok in enumerate(statuses) if not ok])
            assert run == 0 or buffers[run - 1] == payloads[chain[run - 1] % 251]
            hits += run
            for first in range(run, len(chain), step):
                some = [payloads[block % 251] for block in chain[first : first + step]]
                for own in chains:
                    parent = own[first - 1] if first else None
                    store.put(own[first : first + step], some, parent=parent)
        store.flush()
        return 100 * hits / sum(len(chain) for _, chain in requests), store.stats()["tiers"][-1]


def memory(blocks, size):
    return {
        "name": "dram",
        "type": "memory",
        "enabled": True,
        "capacity_gb": (blocks + 0.5) * size / GIB,
    }


def compare(name, requests, capacity, ranks):
    """Prints a row, and returns the share of the gap from LRU to optimal that is closed."""
    size = 128

    def hit_ratio(count=1, batch=None, **policy):
        storage = {"tiers": [memory(capacity * count, size)], **policy}
        return play(requests, storage, size, count, batch)[0]

    lru, ours, best = hit_ratio(eviction_policy="lru"), hit_ratio(), optimal(requests, capacity)
    closed = (ours - lru) / max(best - lru, 1e-9)
    cells = [
        lru,
        hit_ratio(eviction_policy="prefix_aware_lru"),
        ours,
        hit_ratio(ranks, BATCH),
        best,
    ]
    figures = " | ".join(f"{cell:.1f}" for cell in cells)
    ratio = ours / max(lru, 1e-9)
    print(f"| {name} | {capacity:,} | {figures} | {ratio:.2f} | {closed:.0%} |", flush=True)
    return closed


def halve_writes(name, requests, capacity, seconds):
    size = 4096

    def run(above, **budget):
        with tempfile.TemporaryDirectory() as folder:
            disk = {
                "name": "disk",
                "type": "nvme",
                "enabled": True,
                "path": folder,
                "min_free_gb": 0,
                **budget,
            }
            tiers = [memory(above, size), {**disk, "capacity_gb": capacity * size / GIB}]
            return play(requests, {"tiers": tiers}, size, seconds=seconds if budget else 0)

    for above in (capacity // 10, capacity // 2):
        free, written = run(above)
        half = written["written_bytes"] / 2 / seconds * 86400 / 1e12
        kept, held = run(above, write_budget_tb_per_day=half)
        share = held["writes"] / written["writes"]
        row = (
            f"{above:,} | {capacity:,} | {free:.1f} | {kept:.1f} | {share:.0%} | {kept / free:.0%}"
        )
        print(f"| {name} | {row} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, help="in Mooncake's format")
    parser.add_argument("--ranks", type=int, default=2, help="for the adapters' pattern of calls")
    parser.add_argument("--seconds", type=float, default=20, help="that a budgeted run takes")
    parser.add_argument("--only", choices=("policies", "budget"))
    arguments = parser.parse_args()
    traces = []
    for path in arguments.traces:
        requests = read(path)
        distinct = len({block for _, chain in requests for block in chain})
        traces.append((path.name.split(".")[0], requests, [int(distinct * s) for s in SHARES]))

    if arguments.only != "budget":
        print("| Trace | Blocks | lru | prefix_aware_lru | adaptive | In batches and ranks", end="")
        print(" | Optimal | Times lru | Gap closed |\n|---" + "|--:" * 8 + "|")
        closed = [
            compare(name, requests, capacity, arguments.ranks)
            for name, requests, capacities in traces
            for capacity in capacities
        ]
        print(f"\nMean share of the gap closed: {statistics.mean(closed):.1%}\n")
    if arguments.only != "policies":
        print("| Trace | Memory | Disk | No budget | Budget | Writes kept | Hits kept |")
        print("|---" + "|--:" * 6 + "|")
        for name, requests, capacities in traces:
            halve_writes(name, requests, capacities[-1], arguments.seconds)


if __name__ == "__main__":
    main()

"""What telemetry costs an engine, and how true its estimates are.

docs/operations.md has the method.
"""

import argparse
import http.client
import itertools
import statistics
import time
from pathlib import Path
from urllib.parse import urlsplit

from bench_policy import memory, read

import kvtier

CHAIN = 128
ROUND_BYTES = 32 << 20
ROUNDS_PER_SIMULATION = 15
WATCHED = {"listen": "127.0.0.1:0"}


def open_store(blocks, size, telemetry):
    return kvtier.open({"storage": {"tiers": [memory(blocks, size)]}, "telemetry": telemetry})


class Engine:
    """Each request finds a chain, reads it, and stores a new one, so the pool keeps evicting."""

    def __init__(self, pool_bytes, buffers, telemetry):
        size = len(buffers[0])
        self.store = open_store(pool_bytes // size, size, telemetry)
        self.buffers = buffers
        self.held = pool_bytes // (CHAIN * size)
        self.requests = max(ROUND_BYTES // (CHAIN * size), 1)
        self.stored = self.held
        for number in range(self.stored):
            self.store.put(self.chain(number), self.buffers)

    @staticmethod
    def chain(number):
        return [f"{number}/{i}" for i in range(CHAIN)]

    def serve(self):
        numbers = range(self.stored, self.stored + self.requests)
        work = [(self.chain(n - self.held // 4), self.chain(n)) for n in numbers]
        self.stored += self.requests
        start = time.perf_counter()
        for old, new in work:
            assert self.store.lookup(old) == CHAIN
            assert self.store.get(old, self.buffers)[-1]
            assert self.store.put(new, self.buffers)[-1]
        return time.perf_counter() - start

    def simulate(self):
        """stats() plays what is queued, which is too little to wake the simulation's thread."""
        start = time.perf_counter()
        self.store.stats()
        return time.perf_counter() - start


def scrape(store):
    connection = http.client.HTTPConnection(urlsplit(store.stats()["dashboard"]).netloc)
    start = time.perf_counter()
    connection.request("GET", "/metrics")
    connection.getresponse().read()
    return time.perf_counter() - start


def measure_cost(pool_bytes, size, rounds):
    buffers = [bytearray(size) for _ in range(CHAIN)]
    off, on, control = engines = [Engine(pool_bytes, buffers, each) for each in ({}, WATCHED, {})]
    taken = {engine: [] for engine in engines}
    simulations = []
    orders = itertools.cycle(itertools.permutations(engines))
    for index in range(1, rounds + 1):
        for engine in next(orders):
            time.sleep(0.0002)  # The last one's copy threads stop spinning.
            taken[engine].append(engine.serve())
        if index % ROUNDS_PER_SIMULATION == 0:
            simulations.append(on.simulate() / sum(taken[off][-ROUNDS_PER_SIMULATION:]))

    def extra(engine):
        pairs = zip(taken[off], taken[engine], strict=True)
        return f"{statistics.median(b / a for a, b in pairs) - 1:+.1%}"

    scrape_ms = 1000 * statistics.median(scrape(on.store) for _ in range(21))
    simulation = f"{statistics.median(simulations):.1%}"
    cells = [extra(on), extra(control), simulation, f"{scrape_ms:.1f} ms"]
    print(f"| {size >> 10} KiB | {' | '.join(cells)} |", flush=True)
    for engine in engines:
        engine.store.close()


def measure_estimates(path):
    chains = [[str(block) for block in chain] for _, chain in read(path)]
    distinct = len({key for keys in chains for key in keys})
    block = bytes(128)

    def run(blocks):
        """The real hit ratio, and the estimated ones by their percentage of the capacity."""
        with open_store(blocks, len(block), WATCHED) as store:
            for keys in chains:
                n = store.lookup(keys)
                store.put(keys[n:], [block] * (len(keys) - n), parent=keys[n - 1] if n else None)
            stats = store.stats()
        sizes = {size["capacity_percent"]: size for size in stats["estimates"]} | {None: stats}
        return {key: 100 * s["lookup_hits"] / s["lookup_keys"] for key, s in sizes.items()}

    runs = {blocks: run(blocks) for blocks in (distinct // 100 << step for step in range(6))}
    for blocks in list(runs)[1:-2]:
        cells = [
            f"{runs[blocks][percent]:.1f} ({runs[blocks * percent // 100][None]:.1f})"
            for percent in (50, 200, 400)
        ]
        row = f"{blocks:,} | {runs[blocks][None]:.1f} | {' | '.join(cells)}"
        print(f"| {path.name.split('.')[0]} | {row} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="check the estimates on these instead")
    parser.add_argument("--pool-gib", type=int, default=2, help="for each of three stores")
    parser.add_argument("--rounds", type=int, default=600)
    arguments = parser.parse_args()
    if arguments.traces:
        print("| Trace | Blocks | Now | Half | Twice | Four times |\n|---" + "|--:" * 5 + "|")
        for path in arguments.traces:
            measure_estimates(path)
    else:
        print("| Block | Calls | Control | The simulation | A scrape |\n" + "|--:" * 5 + "|")
        for size in (16 << 10, 256 << 10):
            measure_cost(arguments.pool_gib << 30, size, arguments.rounds)


if __name__ == "__main__":
    main()

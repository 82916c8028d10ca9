"""What telemetry costs an engine. docs/performance.md has the method."""

import argparse
import statistics
import subprocess
import sys
import time
from typing import Any

import kvtier

POOL_BYTES = 1 << 30
CHAIN = 128
ROUND_BYTES = 32 << 20
SCRAPER = """
import http.client, sys, time
while True:
    connection = http.client.HTTPConnection(sys.argv[1].split("/")[2])
    connection.request("GET", "/metrics")
    connection.getresponse().read()
    time.sleep(1)
"""


class Engine:
    """Each request finds a chain, reads it, and stores a new one, so the pool keeps evicting."""

    def __init__(self, size: int, telemetry: dict[str, Any]) -> None:
        tier = {"name": "dram", "type": "memory", "enabled": True, "capacity_gb": POOL_BYTES >> 30}
        self.store = kvtier.open({"storage": {"tiers": [tier]}, "telemetry": telemetry})
        self.buffers = [bytearray(size) for _ in range(CHAIN)]
        self.held = POOL_BYTES // (CHAIN * size)
        self.requests = max(ROUND_BYTES // (CHAIN * size), 1)
        self.stored = 2 * self.held
        for number in range(self.stored):
            self.store.put(self.chain(number), self.buffers)

    @staticmethod
    def chain(number: int) -> list[str]:
        return [f"{number}/{i}" for i in range(CHAIN)]

    def serve(self) -> float:
        numbers = range(self.stored, self.stored + self.requests)
        work = [(self.chain(n - self.held // 4), self.chain(n)) for n in numbers]
        self.stored += self.requests
        start = time.perf_counter()
        for old, new in work:
            assert self.store.lookup(old) == CHAIN
            assert self.store.get(old, self.buffers)[-1]
            assert self.store.put(new, self.buffers)[-1]
        return time.perf_counter() - start

    def look_up(self) -> float:
        work = [self.chain(self.stored - 1 - n % (self.held // 4)) for n in range(64)]
        start = time.perf_counter()
        for keys in work:
            assert self.store.lookup(keys) == CHAIN
        return time.perf_counter() - start


def compare(size: int, rounds: int) -> None:
    settings = [{}, {"listen": "127.0.0.1:0"}, {}]
    off, on, control = engines = [Engine(size, telemetry) for telemetry in settings]
    with subprocess.Popen(
        [sys.executable, "-c", SCRAPER, on.store.stats()["dashboard"]]
    ) as scraper:
        try:
            for title, run in [("lookup, get and put", Engine.serve), ("lookup", Engine.look_up)]:
                taken: dict[Engine, list[float]] = {engine: [] for engine in engines}
                for index in range(rounds):
                    for engine in engines[index % 3 :] + engines[: index % 3]:
                        time.sleep(0.0002)  # The last one's copy threads stop spinning.
                        taken[engine].append(run(engine))
                extra = [
                    statistics.median(b / a for a, b in zip(taken[off], taken[e], strict=True)) - 1
                    for e in (on, control)
                ]
                print(
                    f"{size >> 10:>5} KiB, {title:<20} on {extra[0]:+.1%}, control {extra[1]:+.1%}"
                )
        finally:
            scraper.kill()
    for engine in engines:
        engine.store.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    arguments = parser.parse_args()
    for block_size in (16 << 10, 256 << 10):
        compare(block_size, arguments.rounds)

"""Gets and puts between two nodes over TCP, beside Mooncake Store, Redis and iperf3.

`make bench-cluster` runs it, and docs/cluster.md has the method.
"""

import argparse
import contextlib
import functools
import os
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import cluster_contestants as contestants
import harness
import numpy as np
from cluster_contestants import KEYS_PER_CALL, MIB, Contestant, Iperf, Kvtier

import kvtier

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))

from tls import self_signed

NAMES = ["kvtier", "uncached", "TLS", "Mooncake", "Redis", "iperf3", "iperf3-Z"]
PARTS = ["get", "latency", "local", "put"]
SAMPLES = 200
# It runs in a new network namespace, since Mooncake listens on every address. kvtier chooses Reno
# on loopback, and the others would be slowed if the default were BBR.
ISOLATION = """
PATH=$PATH:/usr/sbin ip link set lo up
echo reno >/proc/sys/net/ipv4/tcp_congestion_control
exec "$@"
"""


def new_keys(count: int) -> list[str]:
    return [secrets.token_hex(16) for _ in range(count)]


def seconds_of(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def await_quiet() -> None:
    """Pools fault their pages in for a while after they are first written."""
    for _ in range(50):
        idle_s = float(Path("/proc/uptime").read_text().split()[1])
        time.sleep(0.2)
        idle_s = float(Path("/proc/uptime").read_text().split()[1]) - idle_s
        if idle_s / 0.2 > (os.cpu_count() or 1) - 0.5:
            return


class Bench:
    def __init__(self, options: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
        self.options, self.cleanup = options, cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        size = options.working_set_mib * MIB
        self.data = np.random.default_rng(0).integers(0, 2**63, size // 8).view(np.uint8)
        self.memory = self.data.copy()  # The engine's.
        self.capacity = size + size // 2
        self.everyone = {name: self._enter(name) for name in options.contestants}

    def _enter(self, name: str) -> Contestant | Iperf:
        ours = functools.partial(Kvtier, self.cleanup, self.folder, self.capacity)
        match name:
            case "uncached":
                return ours(cache_remote_fetches=False)
            case "TLS":
                certificate, key = str(self_signed(self.folder)[1]), str(self.folder / "key.pem")
                return ours(tls={"ca_file": certificate, "cert_file": certificate, "key_file": key})
            case "Mooncake":
                return contestants.Mooncake(self.cleanup, self.memory, self.capacity)
            case "Redis":
                return contestants.Redis(self.cleanup, self.folder)
            case "iperf3":
                return Iperf(self.cleanup)
            case "iperf3-Z":
                return Iperf(self.cleanup, "--zerocopy", "--length", "1M")
        return ours()

    def check(self) -> None:
        assert np.array_equal(self.memory.view(np.int64), self.data.view(np.int64))

    def get(self, who: Contestant, keys: list[str], rows: np.ndarray) -> float:
        def load() -> None:
            assert who.lookup(keys) == len(keys)
            who.get(keys, rows)

        who.ready_get(keys, rows)
        rows[:] = 0
        return seconds_of(load)

    def put(self, who: Contestant, keys: list[str], rows: np.ndarray) -> float:
        who.ready_put()
        seconds = seconds_of(who.put, keys, rows)
        rows[:] = 0
        who.read_back(keys, rows)
        return seconds

    def turn(self, action: Callable[..., float], who: Contestant | Iperf, size: int) -> float:
        if isinstance(who, Iperf):
            return who.seconds_for(self.memory.nbytes)
        rows = self.memory.reshape(-1, size)
        before = who.crossings() if isinstance(who, Kvtier) else None
        seconds = action(who, new_keys(len(rows)), rows)
        self.check()
        assert before is None or who.crossings() - before == len(rows), "some blocks were local"
        return seconds

    def remote(self, action: Callable[..., float]) -> None:
        for index, kib in enumerate(self.options.sizes_kib):
            runs = {
                name: functools.partial(self.turn, action, who, kib << 10)
                for name, who in self.everyone.items()
                if (name, action) != ("uncached", self.put)
            }
            for name, run in runs.items():  # Untimed: it connects, and touches its memory.
                if index == 0 and not isinstance(self.everyone[name], Iperf):
                    run()
            await_quiet()
            title = f"remote {action.__name__}, {kib} KiB"
            harness.race(title, self.memory.nbytes, self.options.rounds, runs)

    def latency(self) -> None:
        stores = {name: who for name, who in self.everyone.items() if isinstance(who, Contestant)}
        rows = self.memory.reshape(-1, 64 << 10)[: max(SAMPLES, KEYS_PER_CALL)]
        keys = new_keys(len(rows))
        for who in stores.values():
            who.ready_get(keys, rows)

        def lookup(count: int, who: Contestant, _: int) -> None:
            assert who.lookup(keys[:count]) == count

        def get(who: Contestant, sample: int) -> None:
            who.get(keys[sample : sample + 1], rows[sample : sample + 1])

        for count in (1, KEYS_PER_CALL):
            report(f"remote lookup of {count}", stores, functools.partial(lookup, count))
        rows[:] = 0
        report("remote get of 64 KiB, with no lookup", stores, get)
        self.check()

        def publish(who: Kvtier, _: int) -> None:
            key = new_keys(1)
            who.far.put(key, [rows[0]])
            while who.near.lookup(key) == 0:
                pass

        ours = {name: who for name, who in stores.items() if isinstance(who, Kvtier)}
        report("put, until another node's lookup hits", ours, publish)

    def local(self) -> None:
        alone = contestants.serve(self.cleanup, self.folder, "alone", self.capacity)
        stores = {"node": self.everyone["kvtier"].far, "no cluster": alone}
        last: dict[str, list[str]] = {}

        def put(name: str, rows: np.ndarray) -> float:
            last[name] = new_keys(len(rows))
            return seconds_of(contestants.put_chain, stores[name], last[name], rows)

        def get(name: str, rows: np.ndarray) -> float:
            rows[:] = 0
            seconds = seconds_of(contestants.get_chain, stores[name], last[name], rows)
            self.check()
            return seconds

        for kib in (2048, 64):
            rows = self.memory.reshape(-1, kib << 10)
            for name in [*stores] * 2:  # Untimed, so that both are full.
                put(name, rows)
            await_quiet()
            for action in (put, get):
                runs = {name: functools.partial(action, name, rows) for name in stores}
                title = f"local {action.__name__}, {kib} KiB"
                harness.race(title, rows.nbytes, 3 * self.options.rounds, runs)

        def hit(name: str, _: int) -> None:
            keys = last[name][:KEYS_PER_CALL]
            assert stores[name].lookup(keys) == len(keys)

        def miss(store: kvtier.Store, _: int) -> None:
            assert store.lookup(absent) == 0

        absent = new_keys(KEYS_PER_CALL)
        report(f"lookup of {KEYS_PER_CALL} that are local", {name: name for name in stores}, hit)
        report(f"lookup of {KEYS_PER_CALL} that are nowhere", stores, miss)


def report(title: str, everyone: Mapping[str, object], call: Callable[..., None]) -> None:
    """Prints the median and the 99th percentile of a call, which is given its sample's number."""
    seconds: dict[str, list[float]] = {name: [] for name in everyone}
    for first in range(0, SAMPLES, 20):
        for name, who in everyone.items():
            seconds[name] += [seconds_of(call, who, sample) for sample in range(first, first + 20)]
    cells = [
        f"{name} {1e6 * statistics.median(taken):.0f} us (p99 {1e6 * np.percentile(taken, 99):.0f})"
        for name, taken in seconds.items()
    ]
    print(f"{title:<44}", "; ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--contestants", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--sizes-kib", nargs="+", type=int, default=[64, 512, 2048, 8192])
    parser.add_argument("--working-set-mib", type=int, default=256, help="what a round moves")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "local" in options.parts and "kvtier" not in options.contestants:
        parser.error("the part `local` needs the contestant `kvtier`")
    if any(kib < 1 or (options.working_set_mib << 10) % kib for kib in [2048, *options.sizes_kib]):
        parser.error("the working set must be a multiple of 2 MiB and of each size")
    if not options.isolated:
        again = ["sh", "-ec", ISOLATION, "sh", sys.executable, *sys.argv, "--isolated"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *again])
    with contextlib.ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        # Puts come last, since the other parts need both nodes full.
        for part in sorted(options.parts, key=PARTS.index):
            run = getattr(bench, part)
            bench.remote(run) if part in ("get", "put") else run()


if __name__ == "__main__":
    main()

"""The stores that bench_cluster.py races. Each keeps its blocks in another process."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kvtier
from kvtier._config import PROGRAM

MOONCAKE = Path(__file__).parents[1] / "build/peers/mooncake"
KEYS_PER_CALL = 128
LOOPBACK = "127.0.0.1"
MIB = 1 << 20
_ports = itertools.count(20000)  # The network namespace is the benchmark's own.


def calls(keys: list[str], rows: np.ndarray) -> Iterator[tuple[list[str], np.ndarray]]:
    for at in range(0, len(keys), KEYS_PER_CALL):
        yield keys[at : at + KEYS_PER_CALL], rows[at : at + KEYS_PER_CALL]


def addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + np.arange(len(rows)) * rows.strides[0]


def start(cleanup: contextlib.ExitStack, *command: object, **options: Any) -> subprocess.Popen:
    options.setdefault("stdout", subprocess.DEVNULL)
    process = cleanup.enter_context(subprocess.Popen(list(map(str, command)), **options))
    cleanup.callback(process.kill)
    return process


def await_listener(port: int) -> None:
    """It does not connect, which iperf3 would take for a test."""
    listening = f"0100007F:{port:04X} 00000000:0000 0A"
    mapped = f"FFFF00000100007F:{port:04X} {'0' * 32}:0000 0A"
    for _ in range(1000):
        if listening in Path("/proc/net/tcp").read_text():
            return
        if mapped in Path("/proc/net/tcp6").read_text():
            return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}")


def serve(
    cleanup: contextlib.ExitStack, folder: Path, name: str, capacity: int, **sections: Any
) -> kvtier.Store:
    """Starts `kvtier serve` with a memory tier, and attaches to it."""
    tier = {"name": "dram", "type": "memory", "enabled": True, "capacity_gb": capacity / 2**30}
    config = sections | {
        "storage": {"tiers": [tier], "fallback_local": {"enabled": False}},
        "host": {"socket": str(folder / f"{name}.sock")},
        "telemetry": {"listen": f"{LOOPBACK}:0"},
    }
    (file := folder / f"{name}.json").write_text(json.dumps(config))
    start(cleanup, PROGRAM, "serve", "--config", file, stdout=subprocess.PIPE).stdout.readline()
    return cleanup.enter_context(kvtier.open(config))


def put_chain(store: kvtier.Store, keys: list[str], rows: np.ndarray) -> None:
    parent = None
    for some, own in calls(keys, rows):
        assert all(store.put(some, kvtier.Addresses(addresses(own), own.shape[1]), parent=parent))
        parent = some[-1]


def get_chain(store: kvtier.Store, keys: list[str], rows: np.ndarray) -> None:
    for some, own in calls(keys, rows):
        assert all(store.get(some, kvtier.Addresses(addresses(own), own.shape[1])))


class Contestant:
    """`put`, `get` and `lookup` are timed. `ready_put` and `ready_get` come before them."""

    def put(self, keys: list[str], rows: np.ndarray) -> None:
        raise NotImplementedError

    def get(self, keys: list[str], rows: np.ndarray) -> None:
        raise NotImplementedError

    def lookup(self, keys: list[str]) -> int:
        raise NotImplementedError

    def ready_put(self) -> None:
        raise NotImplementedError

    def ready_get(self, keys: list[str], rows: np.ndarray) -> None:
        self.ready_put()
        self.put(keys, rows)

    def read_back(self, keys: list[str], rows: np.ndarray) -> None:
        self.get(keys, rows)


class Kvtier(Contestant):
    """A master and two nodes. The engine is at `near`, which is always full."""

    def __init__(
        self, cleanup: contextlib.ExitStack, folder: Path, capacity: int, **settings: Any
    ) -> None:
        port = next(_ports)
        settings |= {"master": f"{LOOPBACK}:{port}", "token_file": str(folder / "token")}
        flags = ["--listen", settings["master"], "--token-file", settings["token_file"]]
        if tls := settings.get("tls"):
            flags += ["--tls-cert", tls["cert_file"], "--tls-key", tls["key_file"]]
        start(cleanup, PROGRAM, "master", *flags)
        await_listener(port)
        self.near, self.far = (
            serve(cleanup, folder, f"{name}-{port}", capacity, cluster=settings | {"node_id": name})
            for name in ("near", "far")
        )
        cleanup.callback(self.near.close)  # Its flush needs `far`.
        self._capacity = capacity
        self._stored: list[str] | None = None  # At `far`, once puts have begun.
        self._fill(self.near)
        self._fill(self.far)

    def _fill(self, store: kvtier.Store) -> None:
        for _ in range(self._capacity // MIB):
            assert all(store.put([os.urandom(8).hex()], [bytes(MIB)]))
        store.flush()

    def ready_get(self, keys: list[str], rows: np.ndarray) -> None:
        put_chain(self.far, keys, rows)
        self.far.flush()

    def ready_put(self) -> None:
        """By default, a put leaves its node only if that is full and another has room."""
        if self._stored is None:
            self.far.clear()
            self._fill(self.near)
            time.sleep(
                1.1
            )  # `near` has been told that every node is full, and believes it so long.
        else:
            self.far.remove(self._stored)
        self._stored = []
        self.far.flush()

    def put(self, keys: list[str], rows: np.ndarray) -> None:
        put_chain(self.near, keys, rows)
        self._stored = keys

    def get(self, keys: list[str], rows: np.ndarray) -> None:
        get_chain(self.near, keys, rows)

    def lookup(self, keys: list[str]) -> int:
        return self.near.lookup(keys)

    def read_back(self, keys: list[str], rows: np.ndarray) -> None:
        get_chain(self.far, keys, rows)

    def crossings(self) -> int:
        """How many blocks `far` has sent or received."""
        stats = self.far.stats()["cluster"]
        return stats["served"] + stats["received"]


class Mooncake(Contestant):
    """Its master, a process that lends it memory, and a client that lends none."""

    def __init__(self, cleanup: contextlib.ExitStack, memory: np.ndarray, capacity: int) -> None:
        port = next(_ports)
        os.environ |= {"MC_LOG_LEVEL": "ERROR", "MC_STORE_CLIENT_METRIC": "0"}
        start(
            cleanup,
            MOONCAKE / "mooncake/mooncake_master",
            *(f"--rpc_address={LOOPBACK}", f"--rpc_port={port}"),
            *(f"--metrics_host={LOOPBACK}", "--enable_metric_reporting=false"),
            stderr=subprocess.DEVNULL,
        )
        await_listener(port)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        lender = start(cleanup, sys.executable, __file__, port, capacity, **pipes)
        while (line := lender.stdout.readline()) != b"lending\n":
            assert line, "Mooncake's store did not start"
        self._store = join_mooncake(port, 0)
        cleanup.callback(self._store.close)
        assert self._store.register_buffer(memory.ctypes.data, memory.nbytes) == 0

    def ready_put(self) -> None:
        self._store.remove_all(force=True)

    def put(self, keys: list[str], rows: np.ndarray) -> None:
        for some, own in calls(keys, rows):
            sizes = [own.shape[1]] * len(own)
            assert not any(self._store.batch_put_from(some, addresses(own).tolist(), sizes))

    def get(self, keys: list[str], rows: np.ndarray) -> None:
        for some, own in calls(keys, rows):
            sizes = [own.shape[1]] * len(own)
            assert self._store.batch_get_into(some, addresses(own).tolist(), sizes) == sizes

    def lookup(self, keys: list[str]) -> int:
        return sum(self._store.batch_is_exist(keys))


def join_mooncake(port: int, lent_bytes: int) -> Any:
    sys.path.append(str(MOONCAKE))
    from mooncake.store import MooncakeDistributedStore

    store = MooncakeDistributedStore()
    master = f"{LOOPBACK}:{port}"
    assert store.setup(LOOPBACK, "P2PHANDSHAKE", lent_bytes, 16 * MIB, "tcp", "", master) == 0
    return store


class Redis(Contestant):
    """Its protocol is spoken here, pipelined, so that no client library adds a copy."""

    def __init__(self, cleanup: contextlib.ExitStack, folder: Path) -> None:
        port = next(_ports)
        start(cleanup, "redis-server", "--bind", LOOPBACK, "--port", port, "--save", "", cwd=folder)
        await_listener(port)
        self._socket = cleanup.enter_context(socket.create_connection((LOOPBACK, port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = cleanup.enter_context(self._socket.makefile("rb", buffering=64))

    @staticmethod
    def _command(*words: str, more: int = 0) -> bytes:
        text = "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        return f"*{len(words) + more}\r\n{text}".encode()

    def ready_put(self) -> None:
        self._socket.sendall(self._command("FLUSHALL"))
        assert self._replies.readline() == b"+OK\r\n"

    def put(self, keys: list[str], rows: np.ndarray) -> None:
        for some, own in calls(keys, rows):
            for key, row in zip(some, own, strict=True):
                parts = [self._command("SET", key, more=1) + b"$%d\r\n" % row.size, row, b"\r\n"]
                assert self._socket.sendmsg(parts) == sum(map(len, parts))
            assert self._replies.read(5 * len(some)) == b"+OK\r\n" * len(some)

    def get(self, keys: list[str], rows: np.ndarray) -> None:
        # The server copies each reply that it has yet to send, so a deeper pipeline is slower.
        step = max(1, MIB // rows.shape[1])
        asked = 0
        for index, row in enumerate(rows):
            while asked < min(index + step + 1, len(keys)):
                self._socket.sendall(
                    b"".join(self._command("GET", key) for key in keys[asked : asked + step])
                )
                asked += step
            assert self._replies.readline() == b"$%d\r\n" % row.size
            self._replies.readinto(row)
            self._replies.read(2)

    def lookup(self, keys: list[str]) -> int:
        self._socket.sendall(self._command("EXISTS", *keys))
        return int(self._replies.readline()[1:])


class Iperf:
    """Sends one buffer, which stays in the CPU's cache, again and again, and checks nothing."""

    def __init__(self, cleanup: contextlib.ExitStack, *flags: str) -> None:
        self._port, self._flags = next(_ports), flags
        start(cleanup, "iperf3", "--server", "--bind", LOOPBACK, "--port", self._port)

    def seconds_for(self, size: int) -> float:
        await_listener(self._port)
        command = ["iperf3", "--client", LOOPBACK, "--port", str(self._port), "--json"]
        report = subprocess.check_output([*command, "--bytes", "1G", *self._flags])
        return 8 * size / json.loads(report)["end"]["sum_received"]["bits_per_second"]


if __name__ == "__main__":
    lent = join_mooncake(int(sys.argv[1]), int(sys.argv[2]))
    print("lending", flush=True)
    sys.stdin.read()

"""Real masters and Redis servers, and nodes that only speak the master's protocol."""

import random
import socket
import struct
import subprocess

import grpc
import pytest
import xxhash
from hosts import Process

from kvtier._config import PROGRAM
from kvtier.cluster import Client

IN_STEP, GAP, UNKNOWN = range(3)
GPU, MEMORY, DISK = 1, 2, 4
MOST_AVAILABLE, RANDOM = range(2)
NONE, SAME, LOCAL = range(3)
NOWHERE = 0xFFFF
QUICK = "--heartbeat", 0.05, "--silence", 0.4, "--expiry", 0.8
STATES = {"memory": 0, "redis": 1, "two-shards": 2}


def digests(*names):
    return [xxhash.xxh3_128_digest(str(name).encode()) for name in names]


def command(*words, **options):
    words = [PROGRAM, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


class Redis:
    def __init__(self, host, *flags):
        self.host, self.flags = host, flags
        # Below the ephemeral range, so that nothing takes the port while the server is stopped.
        while True:
            self.port = random.SystemRandom().randrange(2**14, 2**15)
            self.url = f"redis://127.0.0.1:{self.port}"
            if self.start():
                return

    def start(self):
        place = "--bind", "127.0.0.1", "--port", self.port, "--dir", self.host.folder
        files = "--save", "", "--dbfilename", f"{self.port}.rdb"
        self.process = self.host.keep(Process(["redis-server", *place, *files, *self.flags]))
        return any(b"Ready to accept" in line for line in iter(self.process.read_line, b""))

    def run(self, line):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"{line}\r\n".encode())
            return connection.recv(4096).decode().strip()


class Master(Process):
    def __init__(
        self, host, *flags, listen="127.0.0.1:0", redis_timeout_s=10, reaper_interval_s=0.02
    ):
        self.host, self.flags = host, flags
        timings = "--reaper-interval", reaper_interval_s, "--redis-timeout", redis_timeout_s
        super().__init__([PROGRAM, "master", "--listen", listen, *timings, *flags])
        host.keep(self)
        line = self.read_line().decode()
        assert line.startswith("kvtier: master is listening on ")
        self.address = line.split()[-1]

    def restarted(self):
        self.end()
        return Master(self.host, *self.flags, listen=self.address)

    def client(self, **options):
        return self.host.enter_context(Client(self.address, **{"timeout_s": 30} | options))

    def node(self, name, **load):
        """One that has joined, and is in step."""
        node = Node(self.client(), name, **load)
        assert not node.join().HasField("holder")
        assert node.resync() == IN_STEP
        return node

    def serving(self):
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 30) == b"\x08\x01"


def on_redis(*servers):
    return [word for server in servers for word in ("--redis", server.url)]


@pytest.fixture(params=STATES)
def start(request, host):
    """Starts a master, with each kind of state."""
    shards = on_redis(*(Redis(host) for _ in range(STATES[request.param])))
    return lambda *flags: Master(host, *shards, *flags)


class Node:
    def __init__(self, client, name, capacity=1 << 30, used=0, draining=False, storage_only=False):
        self.client, self.name, self.sequence, self.blocks = client, name, 0, {}
        incarnation = random.SystemRandom().getrandbits(64)
        self.peer = {"id": name, "incarnation": incarnation, "address": "127.0.0.1:1"}
        self.profile = {"peer": self.peer, "storage_only": storage_only}
        self.load = {"capacity_bytes": capacity, "used_bytes": used, "draining": draining}

    def call(self, method, **fields):
        return self.client._channel.call(f"Master/{method}", **fields)

    def join(self, displace=False):
        return self.call("Join", profile=self.profile, load=self.load, displace=displace)

    def part(self, blocks, **fields):
        holdings = {"digests": b"".join(blocks), "tiers": bytes(blocks.values())}
        fields |= {"caller": self.peer, "sequence": self.sequence, "holdings": holdings}
        return self.call("Resync", **fields).standing

    def resync(self):
        ticket = random.SystemRandom().getrandbits(64)
        return self.part(self.blocks, ticket=ticket, first=True, last=True)

    def receipt(self, blocks=(), tiers=MEMORY, step=1):
        self.sequence += step if blocks else 0
        self.blocks |= dict.fromkeys(blocks, tiers)
        changes = {"digests": b"".join(blocks), "tiers": bytes([tiers] * len(blocks))}
        fields = {"caller": self.peer, "sequence": self.sequence, "load": self.load}
        return self.call("Report", changes=changes, **fields)

    def report(self, *args, **options):
        return self.receipt(*args, **options).standing

    def leave(self):
        self.call("Leave", caller=self.peer)

    def locate(self, blocks):
        reply = self.call("Locate", caller=self.peer, digests=b"".join(blocks))
        rows = struct.iter_unpack("<3H", reply.blocks)
        return [[reply.peers[i].id for i in row if i != NOWHERE] for row in rows]

    def _route(self, method, blocks, size=1000, **fields):
        sizes = [size] * len(blocks)
        return self.call(method, caller=self.peer, digests=b"".join(blocks), sizes=sizes, **fields)

    def route(self, blocks, **fields):
        reply = self._route("RoutePut", blocks, **fields)
        self.settled = reply.settled
        indices = struct.unpack(f"<{len(blocks)}H", reply.blocks)
        return [self.name if i == NOWHERE else reply.peers[i].id for i in indices]

    def copies(self, blocks, count, **fields):
        return [
            peer.id for peer in self._route("RouteCopies", blocks, copies=count, **fields).peers
        ]

    def listed(self):
        return {node.profile.peer.id: node.blocks for node in self.call("ListNodes").nodes}

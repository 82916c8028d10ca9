"""A cluster of real processes on loopback."""

import signal
import subprocess

from hosts import Process, with_host
from processes import eventually
from support import config, disk_tier, memory_tier

from kvtier._config import PROGRAM


def cluster_of(store):
    return store.stats()["cluster"]


def blocks_of(store):
    return max(tier["blocks"] for tier in store.stats()["tiers"])


class Node:
    """A `kvtier serve`, and a store in this process that is attached to it."""

    def __init__(self, host, settings):
        self.host, self.settings = host, settings
        self.start()

    def start(self):
        self.server = self.host.serve(self.settings)
        self.store = self.open()
        return self

    def open(self, namespace="", **host):
        return self.host.open(with_host(self.settings, attach_only=True, **host), namespace)

    def stop(self):
        assert self.server.end(signal.SIGTERM) == 0

    def await_state(self, state):
        eventually(lambda: self.stats["state"] == state)

    def command(self, *arguments):
        command = [PROGRAM, *arguments, "--config", self.host.save(self.settings)]
        return subprocess.run(command, capture_output=True, text=True)

    @property
    def stats(self):
        return cluster_of(self.store)


class Cluster:
    def __init__(self, host):
        self.host = host
        self.address = "127.0.0.1:0"
        self.start_master()

    def start_master(self):
        self.master = self.host.keep(Process([PROGRAM, "master", "--listen", self.address]))
        while b"listening on" not in (line := self.master.read_line()):
            assert line, "the master has died"
        self.address = line.split()[-1].decode()

    def settings(self, name, tiers="memory", mib=64, storage=(), host=(), **cluster):
        memory, disk = memory_tier(mib), disk_tier(self.host.folder / name, 4 * mib)
        stack = {"memory": [memory], "disk": [disk], "both": [memory, disk]}[tiers]
        return config(*stack, **dict(storage)) | {
            "host": {"socket": str(self.host.folder / f"{name}.sock"), **dict(host)},
            "cluster": {"master": self.address, "node_id": name, **cluster},
            "telemetry": {"listen": "off"},
        }

    def node(self, name, *arguments, **options):
        node = Node(self.host, self.settings(name, *arguments, **options))
        node.await_state("joined")
        return node

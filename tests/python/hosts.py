"""Servers and engines, in processes of their own, for the tests of a shared pool."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import textwrap

import engine
from processes import PATIENCE_S, eventually
from support import config, disk_tier, memory_tier

import kvtier
from kvtier._config import PROGRAM

# The ways to be attached, which differ in who copies a block and how.
ATTACHED = ["attached-memory", "attached-disk", "attached-both", "attached-strict", "tenant"]


def with_host(settings, **host):
    return settings | {"host": settings.get("host", {}) | host}


def with_storage(settings, **storage):
    return settings | {"storage": settings.get("storage", {}) | storage}


def as_tenant(socket, name, **host):
    """The config of a process that only joins another's pool."""
    joining = {"socket": str(socket), "attach_only": True, "tenant": name}
    return {"host": joining | host, "storage": {"timeouts": {"call_s": PATIENCE_S}}}


def role(store):
    return store.stats()["role"]


def await_clients(store, count):
    eventually(lambda: store.stats()["clients"] == count)


def pinned_bytes(store):
    return sum(tier["pinned_bytes"] for tier in store.stats()["tiers"])


class Process(subprocess.Popen):
    def __init__(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        super().__init__(list(map(str, command)), **pipes, **options)

    def read_line(self):
        assert select.select([self.stdout], [], [], 2 * PATIENCE_S)[0], "the process hangs"
        return self.stdout.readline()

    def await_signal(self):
        """Returns once the process has stopped or died."""
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        self.await_signal()

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def end(self, how=signal.SIGKILL):
        self.send_signal(how)
        return self.wait(PATIENCE_S)


class Server(Process):
    def await_serving(self):
        assert f"process {self.pid} is serving".encode() in self.read_line()
        return self


class TrippedError(Exception):
    """An engine has reached its tripwire, and is stopped or dead."""


class Engine(Process):
    """Runs Python, with `kvtier` and all of `chains` in scope."""

    def send(self, source, **names):
        self.stdin.write(engine.encode((textwrap.dedent(source), names)))

    def receive(self):
        """The value of what was sent, if it was an expression. Its exception is raised here."""
        line = self.read_line()
        assert line, f"the engine has died with status {self.wait()}"
        if line == engine.TRIPPED:
            self.await_signal()
            raise TrippedError
        outcome = engine.decode(line)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def __call__(self, source, **names):
        self.send(source, **names)
        return self.receive()

    def open(self, settings, namespace=""):
        self("store = kvtier.open(settings, namespace)", settings=settings, namespace=namespace)
        return self

    def stats(self):
        return self("store.stats()")


def at_once(engines, source, **names):
    for one in engines:
        one.send(source, **names)
    return [one.receive() for one in engines]


class Host(contextlib.ExitStack):
    """Whatever it starts or opens ends with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count()

    def keep(self, process):
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def save(self, settings):
        file = self.folder / f"config-{next(self._numbers)}.json"
        file.write_text(json.dumps(settings))
        return file

    def start_server(self, settings, *options):
        if "telemetry" not in settings:
            options = ("--telemetry", "127.0.0.1:0", *options)
        return self.keep(Server([PROGRAM, "serve", "--config", self.save(settings), *options]))

    def serve(self, settings):
        return self.start_server(settings).await_serving()

    def served(self, settings):
        """Starts a server, and gives the config for its clients."""
        if not any("path" in tier for tier in settings["storage"]["tiers"]):
            settings = with_host(settings, socket=str(self.folder / "socket"))
        self.serve(settings)
        return settings

    def way(self, name, memory_mib=64, disk_mib=256):
        """The configs of an owner, and of a client that attaches in one of the ATTACHED ways."""
        memory, disk = memory_tier(memory_mib), disk_tier(self.folder / "disk", disk_mib)
        both = config(memory, disk, recovery_wait_s=PATIENCE_S)
        if name == "tenant":
            socket = str(self.folder / "tenants")
            quota = {"dram": memory["capacity_gb"], "disk": disk["capacity_gb"]}
            tenant = {"name": "t", "quota_gb": quota, "uids": os.getuid()}
            return with_host(both, tenant_socket=socket, tenants=[tenant]), as_tenant(socket, "t")
        settings = {
            "attached-memory": with_host(config(memory), socket=str(self.folder / "socket")),
            "attached-disk": with_storage(both, tiers=[disk]),
            "attached-both": both,
            "attached-strict": with_storage(both, durability="strict"),
        }[name]
        return settings, settings

    def attached(self, name, **sizes):
        """Starts a server, and gives the config for its clients."""
        owner, client = self.way(name, **sizes)
        self.serve(owner)
        return client

    def engine(self, prefix=(), **env):
        command = [*prefix, sys.executable, engine.__file__]
        return self.keep(Engine(command, env=os.environ | env))

    def open(self, settings, namespace=""):
        """A store in this process."""
        store = kvtier.open(settings, namespace)
        self.callback(_close, store)
        return store


def _close(store):
    # Its owner may have been killed just before.
    with contextlib.suppress(kvtier.StoreError):
        store.close()

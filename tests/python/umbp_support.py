"""UMBP's clients and commands, on small pools and on ports that the system picks."""

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

import pytest
from hosts import Process, Server
from processes import writers_of
from support import MIB

from kvtier.umbp import UMBPClient, UMBPConfig


def address(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def store(client, key, data=None):
    buffer = bytearray(data or key.encode())
    return client.put_from_ptr(key, address(buffer), len(buffer))


def fetch(client, key, size=None):
    buffer = bytearray(size or len(key.encode()))
    return bytes(buffer) if client.get_into_ptr(key, address(buffer), len(buffer)) else None


def command(entry, *arguments):
    source = f"from kvtier.umbp._commands import {entry}; {entry}()"
    return [sys.executable, "-c", source, *map(str, arguments)]


def stats(client):
    return client._pool.store.stats()


def leave(client):
    """What dropping the last reference does."""
    client._pool.close()


class Site:
    """One user's environment. Whatever is started in it ends with the test."""

    def __init__(self, host, patch):
        self.host, self.patch, self.folder = host, patch, host.folder
        self.set(XDG_CACHE_HOME=self.folder / "cache", UMBP_DRAM_CAPACITY=16 * MIB)
        self.set(KVTIER_TELEMETRY="off", KVTIER_MIN_FREE_BYTES=0)
        host.callback(self._end_daemons)

    def set(self, **variables):
        for name, value in variables.items():
            self.patch.setenv(name, str(value))

    def client(self, config=None, **variables):
        with self.patch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            client = UMBPClient(config or UMBPConfig.from_environment())
        self.host.callback(leave, client)
        return client

    def engine(self, **variables):
        """A process with a `client`."""
        engine = self.host.engine(**{name: str(value) for name, value in variables.items()})
        engine("""
            import ctypes
            from kvtier.umbp import *
            client = UMBPClient(UMBPConfig.from_environment())
            def store(key):
                data = ctypes.create_string_buffer(key.encode())
                stored = client.put_from_ptr(key, ctypes.addressof(data), len(data) - 1)
                return stored and client.flush()
        """)
        return engine

    def master(self, listen="127.0.0.1:0", *arguments):
        master = self.host.keep(Process(command("master", listen, *arguments)))
        line = master.read_line().decode()
        assert "listening on" in line
        master.address = line.split()[-1]
        self.set(UMBP_MASTER_ADDRESS=master.address)
        return master

    def server(self, **variables):
        socket = f"unix://{self.folder}/run/pool.sock"
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        server = self.host.keep(Server(command("standalone_server", socket), env=environment))
        self.set(UMBP_STANDALONE_ADDRESS=socket)
        return server.await_serving()

    def _end_daemons(self):
        for log in Path(self.folder).rglob("*.log"):
            for pid in writers_of(log):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def site(host, monkeypatch):
    return Site(host, monkeypatch)

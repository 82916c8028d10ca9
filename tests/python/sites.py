"""Talks to the telemetry of pools that the tests have started."""

import http.client
import json
import random
import re
import socket
from urllib.parse import urlsplit

from hosts import Process, with_host
from processes import PATIENCE_S, eventually

from kvtier._config import PROGRAM

TOKEN = "the-telemetry-token"
HOSTILE = '<img src=x onerror="window.hit=1">\\"}\n\x1b[31m\u202e'
SHOWN = '<img src=x onerror="window.hit=1">\\"}\\x0a\\x1b[31m\\xe2\\x80\\xae'


def watched(settings, listen="127.0.0.1:0", **telemetry):
    return settings | {"telemetry": {"listen": listen, **telemetry}}


def token_file(folder):
    (folder / "telemetry-token").write_text(TOKEN)
    return str(folder / "telemetry-token")


class Site:
    def __init__(self, url):
        self.port = urlsplit(url).port
        self.url = f"http://127.0.0.1:{self.port}/"

    @classmethod
    def of(cls, store):
        return cls(store.stats()["dashboard"])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)

    def ask(self, path, method="GET", **headers):
        """The response, with its body as `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            response.text = response.read().decode()
        return response

    def json(self, path):
        return json.loads(self.ask(path).text)

    def metrics(self):
        """Each sample's value, by its name with its labels."""
        samples = re.findall(r"^(kvtier.*) (\S+)$", self.ask("/metrics").text, re.MULTILINE)
        return {name: float(value) for name, value in samples}


class Master(Site):
    def __init__(self, host, *flags):
        self.host, self.servers = host, {}
        addresses = ["--listen", "127.0.0.1:0", "--telemetry", "127.0.0.1:0"]
        process = host.keep(Process([PROGRAM, "master", *addresses, "--heartbeat", "0.1", *flags]))
        self.address, _, url = (process.read_line().split()[-1].decode() for _ in range(3))
        super().__init__(url)

    def node(self, name, settings, **cluster):
        """A store that is attached to a new node."""
        settings = with_host(settings, socket=str(self.host.folder / name))
        settings |= {"cluster": {"master": self.address, "node_id": name, **cluster}}
        self.servers[name] = self.host.serve(settings)
        store = self.host.open(with_host(settings, attach_only=True))
        eventually(lambda: store.stats()["cluster"]["state"] == "joined")
        return store


def serve_prompt(store, keys, block):
    """As an engine would. Gives the length of the prefix that was stored."""
    n = store.lookup(keys)
    if n > 0:
        store.get(keys[:n], [bytearray(len(block))] * n)
    if n < len(keys):
        store.put(keys[n:], [block] * (len(keys) - n), parent=keys[n - 1] if n else None)
    return n


def conversations(count, seed=0, live=300):
    """Prompts that share one system prompt, and grow by turns. Some chats are far busier."""
    rng = random.Random(seed)
    system = [f"system/{i}" for i in range(4)]
    chats = {}
    for number in range(count):
        slot = int(live * rng.random() ** 2)
        if slot not in chats or rng.random() < 0.15:
            chats[slot] = system
        chats[slot] = chats[slot] + [f"{seed}/{number}/{i}" for i in range(rng.randint(4, 20))]
        yield chats[slot]

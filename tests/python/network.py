"""Machines that are network namespaces, joined by a switch. It needs no privileges."""

import subprocess

from hosts import Process, Server
from support import config, disk_tier, memory_tier
from switch import Fault, mac_of

from kvtier._config import PROGRAM

MASTER_PORT = 15558
CALL_S = 2


def entering(process):
    return ["nsenter", "--target", str(process.pid), "--user", "--net", "--preserve-credentials"]


def configure(prefix, *lines):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


class Network:
    def __init__(self, host):
        self.host, self.machines = host, []
        self.hub = host.engine(prefix=["unshare", "--map-root-user", "--net"])
        self.hub("import switch; switch = switch.Switch()")

    def impair(self, senders, receivers, **fault):
        pairs = [(one.port, other.port) for one in senders for other in receivers]
        self.hub("switch.faults |= dict.fromkeys(pairs, fault)", pairs=pairs, fault=Fault(**fault))

    def between(self, some, others, **fault):
        self.impair(some, others, **fault)
        self.impair(others, some, **fault)

    def impaired_frames(self):
        return self.hub("sum(fault.frames for fault in switch.faults.values())")

    def heal(self):
        self.hub("switch.faults = {}")


class Machine:
    """It has an address, a token file and one server, which a test can kill and start again."""

    def __init__(self, network, name):
        self.network, self.host, self.name = network, network.host, name
        network.machines.append(self)
        self.port = len(network.machines)
        self.ip = f"10.0.0.{self.port}"
        self.token_file = self.host.folder / f"{name}.token"
        self.set_tokens("the first token of the tests")
        hub, device = entering(network.hub), f"port{self.port}"
        holder = self.host.keep(Process([*hub, "unshare", "--net", "sh", "-c", "echo; exec cat"]))
        holder.read_line()
        self.prefix = entering(holder)
        peer = f"peer name eth0 address {mac_of(self.port).hex(':')} netns {holder.pid}"
        configure(hub, f"link add name {device} up type veth {peer}")
        configure(
            self.prefix, f"address add {self.ip}/24 dev eth0", "link set eth0 up", "link set lo up"
        )
        network.hub("switch.plug(port, device)", port=self.port, device=device)

    def set_tokens(self, *tokens):
        draft = self.token_file.with_suffix(".new")
        draft.write_text("\n".join(tokens))
        draft.replace(self.token_file)

    def launch(self, command, ready):
        self.server = self.host.keep(Server([*self.prefix, *command]))
        assert any(ready in line for line in iter(self.server.read_line, b""))
        return self


class Redis(Machine):
    def start(self):
        self.url = f"redis://{self.ip}"
        place = "--bind", self.ip, "--protected-mode", "no", "--dir", self.host.folder
        return self.launch(["redis-server", *place, "--save", ""], b"Ready to accept")


class Master(Machine):
    flags = ("--trusted-fabric",)

    def start(self, *flags):
        self.address, self.flags = f"{self.ip}:{MASTER_PORT}", flags or self.flags
        access = "--listen", self.address, "--token-file", self.token_file
        return self.launch([PROGRAM, "master", *access, *self.flags], b"listening on")


class Node(Machine):
    def configure(self, masters, mib=128, disk=False, **cluster):
        tiers = [memory_tier(mib), *[disk_tier(self.host.folder / self.name)] * disk]
        access = {"token_file": str(self.token_file), "tls": False}
        self.settings = config(*tiers, timeouts={"call_s": CALL_S}) | {
            "host": {"socket": str(self.host.folder / f"{self.name}.sock")},
            "cluster": {"master": [one.address for one in masters], "node_id": self.name}
            | access
            | cluster,
            "telemetry": {"listen": "off"},
        }
        return self

    def start(self):
        command = [PROGRAM, "serve", "--config", self.host.save(self.settings)]
        return self.launch(command, b"is serving")

    def attach(self):
        """Starts its engine."""
        settings = self.settings | {"host": self.settings["host"] | {"attach_only": True}}
        self.engine = self.host.engine(prefix=self.prefix).open(settings)
        return self

    @property
    def stats(self):
        return self.engine("store.stats()['cluster']") or {"state": "detached"}

"""`kvtier tier` and `kvtier bypass`, on running stores."""

import signal

import pytest
from chains import chain, hits, put
from commands import Command
from fleet import blocks_in, nfs_tier, objects_in, on_new_host, tier_of
from hosts import ATTACHED, with_host
from processes import eventually
from support import OK, memory_tier, read

from kvtier import Status

OLD, NEW = chain("old"), chain("new")
REJECTED = [Status.REJECTED] * 8


@pytest.fixture(params=["owner", "attached"])
def running(request, host, persistent):
    """A store with OLD in memory and on disk, and the command for it."""
    if request.param == "attached":
        host.serve(persistent)
    store = host.open(persistent)
    assert all(put(store, OLD))
    store.flush()
    return store, Command(host, persistent)


def test_a_disabled_disk_serves_and_takes_nothing_and_loses_nothing(running):
    store, command = running
    assert command.json("tier", "disable", "disk")["tiers"][1]["state"] == "disabled"
    assert "kvtier tier disable" in tier_of(store, "disk")["reason"]
    assert all(put(store, NEW))
    store.flush()
    assert (blocks_in(store), store.stats()["lost_writes"]) == ({"dram": 16, "disk": 8}, 0)

    command.run("tier", "disable", "dram")
    assert (store.lookup(OLD), hits(store, OLD), put(store, chain("x"))) == (0, 0, REJECTED)
    assert store.view(OLD[:1])[0].status == Status.MISS
    command.run("tier", "enable", "disk")
    assert (tier_of(store, "disk")["state"], hits(store, OLD), hits(store, NEW)) == ("ready", 8, 0)


def test_puts_pass_over_disabled_memory(running):
    store, command = running
    (room,) = store.reserve(["reserved"], [3])
    memoryview(room.data)[:] = b"abc"
    command.run("tier", "disable", "dram")
    assert store.commit([room]) == [OK]
    assert all(put(store, NEW))
    assert (hits(store, OLD + NEW), read(store, "reserved", 3)) == (16, b"abc")
    assert blocks_in(store) == {"dram": 8, "disk": 17}
    assert tier_of(store, "dram")["hits"] == 0


def test_enabling_a_tier_revives_nothing(host, running, persistent):
    store, command = running
    other = host.open(persistent, "other")
    assert all(put(other, OLD))
    for tier in ["disk", "dram"]:
        command.run("tier", "disable", tier)
    assert store.remove(OLD[-1:]) == [OK]
    other.clear()
    for tier in ["disk", "dram"]:
        command.run("tier", "enable", tier)
    assert (hits(store, OLD), hits(other, OLD)) == (7, 0)
    assert blocks_in(store) == {"dram": 7, "disk": 7}


def test_a_disabled_shared_tier_still_gets_removals(host, tmp_path):
    settings = with_host(
        on_new_host(memory_tier(), nfs_tier(tmp_path / "nfs")), socket=str(tmp_path / "s")
    )
    store, command = host.open(settings), Command(host, settings)
    assert all(put(store, OLD))
    store.flush()
    command.run("tier", "disable", "nfs")
    assert all(put(store, NEW))
    store.flush()
    assert store.remove(OLD[-1:]) == [OK]
    assert len(objects_in(tmp_path / "nfs")) == 7
    command.run("tier", "disable", "dram")
    assert (store.lookup(OLD), hits(store, OLD)) == (0, 0)
    command.run("tier", "enable", "nfs")
    assert hits(store, OLD) == 7


@pytest.mark.parametrize("way", ATTACHED)
def test_the_bypass_stops_every_kind_of_call(host, way):
    owner, client = host.way(way)
    host.serve(owner)
    store, command = host.open(client), Command(host, owner)
    assert all(put(store, OLD))
    assert command.json("bypass", "on")["bypassed"]
    assert (store.lookup(OLD), hits(store, OLD), any(store.contains(OLD))) == (0, 0, False)
    assert put(store, NEW) == put(store, OLD) == REJECTED
    assert store.view(OLD[:1])[0].status == Status.MISS
    assert store.commit(store.reserve(["reserved"], [1])) == [Status.REJECTED]
    assert store.remove(OLD[-1:]) == [OK]
    store.flush()
    command.run("bypass", "off")
    assert (hits(store, OLD), hits(store, NEW)) == (7, 0)


def test_switches_end_with_their_owner(host, persistent):
    server, command = host.serve(persistent), Command(host, persistent)
    store = host.open(persistent)
    assert all(put(store, OLD))
    command.run("tier", "disable", "disk")
    assert f"while process {server.pid} owns" in command.run("bypass", "on").stdout
    assert server.end(signal.SIGTERM) == 0
    eventually(lambda: hits(store, OLD) == 8)


def test_a_switch_needs_an_owner_and_a_tier_and_starts_nothing(host, persistent, tmp_path):
    command = Command(host, with_host(persistent, auto_start=True))
    assert "no process shares" in command.complaint("bypass", "on")
    assert not (tmp_path / "disk").exists()
    host.serve(persistent)
    complaint = command.complaint("tier", "disable", "\x1b[2J", status=2)
    assert r'no tier "\x1b[2J"; it has "dram", "disk"' in complaint


@pytest.mark.parametrize(
    "arguments", ["bypass on", "tier disable dram", "clear --all", "namespaces"]
)
def test_a_tenant_may_give_no_command(host, arguments):
    client = host.attached("tenant")
    store = host.open(client)
    assert all(put(store, OLD))
    assert "tenants' socket" in Command(host, client).complaint(*arguments.split(), status=2)
    assert hits(store, OLD) == 8

"""The commands that look after a store, on the nodes of a cluster."""

import re
import subprocess
from pathlib import Path

import pytest
from chains import chain, hits, put
from commands import Command
from processes import eventually

from kvtier import Status
from kvtier._config import PROGRAM

OLD = chain("old")


def test_a_bypassed_node_neither_serves_nor_reads_its_peers(host, cluster):
    a, b = (cluster.node(name, cache_remote_fetches=False) for name in "ab")
    assert all(put(a.store, OLD))
    a.store.flush()
    for node in (a, b):
        assert hits(b.store, OLD) == 8
        command = Command(host, node.settings)
        command.run("bypass", "on")
        assert hits(b.store, OLD) == 0
        assert put(node.store, chain("new")) == [Status.REJECTED] * 8
        command.run("bypass", "off")
        eventually(lambda: hits(b.store, OLD) == 8)


def test_a_clear_reaches_the_cluster_from_a_running_node_or_a_stopped_one(host, cluster):
    a, b = cluster.node("a", "disk"), cluster.node("b")
    first, second = b.open("first"), b.open("second")
    assert all(put(first, OLD) + put(second, OLD))
    command = Command(host, a.settings)
    command.run("clear", "--namespace", "first")
    assert (hits(first, OLD), hits(second, OLD)) == (0, 8)
    a.stop()
    command.run("clear", "--namespace", "second")
    eventually(lambda: hits(second, OLD) == 0)


@pytest.mark.parametrize("away", [False, True])
def test_a_rebuild_revives_nothing_that_another_node_removed(host, cluster, away):
    a, b = cluster.node("a", "disk"), cluster.node("b")
    assert all(put(a.store, OLD))
    a.stop()
    for file in (host.folder / "a/kvtier-store").glob("manifest*"):
        file.unlink()  # So no removal finds a record to overwrite.
    if not away:
        a.start().await_state("joined")
    b.store.remove([OLD[5]])
    if not away:
        a.stop()
    (place,) = Command(host, a.settings).json("fsck", "--rebuild")["places"]
    assert place["recovered"] == 7 + away
    a.start().await_state("joined")
    assert (hits(a.store, OLD), hits(a.store, [OLD[5]])) == (7, 0)


def test_a_tag_stays_text_in_the_terminal(host, cluster):
    command = Command(host, cluster.node("a", tags={"rack": "\u202e"}).settings)
    assert r"rack=\xe2\x80\xae" in command.run("nodes").stdout
    assert command.run("nodes", "--json").stdout.isascii()
    refused = Command(host, cluster.settings("b", tags={"rack": '"\u202e'})).complaint(
        "serve", status=2
    )
    assert r"\xe2\x80\xae" in refused
    assert command.json("drain", "--cancel") == {"draining": False}


def test_every_command_is_in_the_manual():
    usage = subprocess.check_output([PROGRAM, "--help"], text=True).split("Subcommands:")[1]
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    names = re.findall(r"^  ([a-z-]+)", usage, re.MULTILINE)
    assert "drain" in names
    assert [name for name in names if f"`{name}`" not in manual] == []

"""The commands that look after a store, on the nodes of a cluster."""

from chains import chain, hits, put
from commands import Command
from processes import eventually

from kvtier import Status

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

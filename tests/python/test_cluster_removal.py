"""What is removed or cleared on one node is gone from all, and does not come back."""

import threading

import pytest
from chains import chain, hits, put
from nodes import blocks_of
from processes import eventually
from support import MISS, OK

import kvtier
from kvtier import Status

KEYS = chain("c")


def holders(cluster, tiers="both"):
    a, b = cluster.node("a", tiers), cluster.node("b", tiers)
    put(a.store, KEYS)
    a.store.flush()
    assert hits(b.store, KEYS) == 8
    return a, b


def test_a_removal_reaches_every_copy_and_spares_a_later_put(cluster):
    a, b = holders(cluster)
    c = cluster.node("c")
    assert c.store.remove([*KEYS[4:], "absent"]) == [OK] * 4 + [MISS]
    for node in (a, b, c):
        assert (node.store.lookup(KEYS), hits(node.store, KEYS)) == (4, 4)
    put(a.store, KEYS)
    a.store.flush()
    a.server.end()
    assert hits(a.start().store, KEYS) == 8


def test_a_clear_covers_its_namespace_on_every_node(cluster):
    a, b = holders(cluster)
    other = a.open("other")
    put(other, KEYS)
    other.flush()
    cluster.node("c").store.clear()
    assert (hits(a.store, KEYS), hits(b.store, KEYS), blocks_of(b.store)) == (0, 0, 0)
    assert hits(b.open("other"), KEYS) == 8
    put(b.store, KEYS)
    b.store.flush()
    assert hits(a.store, KEYS) == 8


@pytest.mark.parametrize("master_restarts", [False, True])
def test_a_node_comes_back_with_its_disk_less_what_was_cleared(cluster, master_restarts):
    a, b = holders(cluster)
    kept = a.open("kept")
    put(kept, KEYS)
    kept.close()
    a.stop()
    b.store.clear()
    if master_restarts:
        cluster.master.end()
        cluster.start_master()
        eventually(lambda: b.stats["resyncs"] > 1 and b.stats["state"] == "joined")
    a.start()
    assert hits(a.store, KEYS) == hits(b.store, KEYS) == 0
    a.store.flush()
    assert hits(b.open("kept"), KEYS) == 8


def test_a_removal_names_the_node_that_it_missed_which_catches_up_before_it_serves(cluster):
    a, b = holders(cluster)
    a.server.end()
    assert b.store.remove(KEYS[4:]) == [Status.IO_ERROR] * 4
    with pytest.raises(kvtier.StoreError, match='yet to reach node "a"'):
        b.open("other").clear()
    a.start()
    assert hits(a.store, KEYS) == hits(b.store, KEYS) == 4


def test_a_clear_without_a_master_says_so_and_spreads_later(cluster):
    a, b = holders(cluster, "memory")
    cluster.master.end()
    with pytest.raises(kvtier.StoreError, match="cleared on this host"):
        a.store.clear()
    cluster.start_master()
    eventually(lambda: hits(b.store, KEYS) == 0)


def test_readers_that_keep_copies_never_revive_a_removed_block(cluster):
    nodes = [cluster.node(name, replicas=2) for name in "abc"]
    current, stop = [KEYS], threading.Event()

    def read_on(store):
        while not stop.wait(0.0005):
            hits(store, current[0])

    readers = [threading.Thread(target=read_on, args=[node.store]) for node in nodes]
    for reader in readers:
        reader.start()
    try:
        for turn in range(30):
            keys = current[0] = chain(turn, 3)
            put(nodes[turn % 3].store, keys)
            assert all(nodes[turn % 2].store.remove(keys))
            assert [hits(node.store, keys) for node in nodes] == [0, 0, 0]
    finally:
        stop.set()
        for reader in readers:
            reader.join()
    assert [blocks_of(node.store) for node in nodes] == [0, 0, 0]

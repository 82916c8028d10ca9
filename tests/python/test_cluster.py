"""What one node puts, the others read."""

import os
import signal
import stat
from pathlib import Path

import pytest
from chains import block, chain, hits, put
from hosts import as_tenant, pinned_bytes
from nodes import Node, blocks_of, cluster_of
from processes import eventually
from support import MIB, MISS, OK, config, memory_tier, payload, read

import kvtier
from kvtier import Status


def share(node, keys):
    assert put(node.store, keys) == [OK] * len(keys)
    node.store.flush()


def test_a_config_with_a_master_is_all_that_a_first_try_needs(cluster, host):
    def open_node(name):
        settings = config(memory_tier()) | {
            "cluster": {"master": cluster.address, "node_id": name},
            "telemetry": {"listen": "off"},
        }
        store = host.open(settings)
        host.callback(os.kill, store.stats()["owner_pid"], signal.SIGKILL)
        host.callback(store.close)  # First, or it would start another server.
        return store

    first, second = open_node("a"), open_node("b")
    assert first.stats()["role"] == "attached"
    keys = chain("c")
    put(first, keys)
    first.close()
    assert second.lookup([*keys, "new"]) == len(keys)
    assert hits(second, keys) == len(keys)
    token = Path(os.environ["XDG_CACHE_HOME"]) / "kvtier/cluster/token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert "grpc" not in Path(kvtier._native.__file__).read_bytes().decode("latin-1")


@pytest.mark.parametrize(
    ("holder", "reader", "caches"),
    [
        ("memory", "memory", True),
        ("disk", "both", True),
        ("both", "disk", True),
        ("disk", "memory", False),
        ("memory", "disk", False),
    ],
)
def test_any_tier_serves_a_peer(cluster, holder, reader, caches):
    a, b = cluster.node("a", holder), cluster.node("b", reader, cache_remote_fetches=caches)
    keys = chain("c", 40)
    share(a, keys)
    assert b.store.contains([*keys, "absent"]) == [True] * 40 + [False]
    assert b.store.get([keys[0], "absent"], [bytearray(7)] * 2) == [Status.SIZE_MISMATCH, MISS]
    assert hits(b.store, keys) == 40
    assert blocks_of(b.store) == (40 if caches else 0)
    assert hits(b.store, keys) == 40
    eventually(lambda: b.store.stats()["hits"] == 80)
    assert b.stats["hits"] == (40 if caches else 80)
    eventually(lambda: pinned_bytes(a.store) == 0)


def test_a_put_becomes_visible_without_a_flush_and_a_chain_may_span_nodes(cluster):
    a, b, c = (cluster.node(name) for name in "abc")
    keys = chain("c", 12)
    for node, first in [(a, 0), (b, 4), (c, 8)]:
        own = keys[first : first + 4]
        node.store.put(own, list(map(block, own)), parent=keys[first - 1] if first else None)
    for node in (a, b, c):
        eventually(lambda node=node: node.store.lookup(keys) == 12)
    assert hits(b.store, keys) == 12


def test_a_ranged_get_moves_only_its_chunks_and_a_view_works_too(cluster):
    a, b = cluster.node("a", "disk"), cluster.node("b")
    data = payload(1, 8 * MIB)
    a.store.put(["k"], [data])
    a.store.flush()
    part = bytearray(1000)
    assert b.store.get_ranges(["k"], [part], [3 * MIB + 5]) == [OK]
    assert part == data[3 * MIB + 5 :][:1000]
    eventually(lambda: 0 < a.stats["served_bytes"] <= 64 * 1024)
    assert blocks_of(b.store) == 0
    (view,) = b.store.view(["k"])
    with view:
        assert view.data == data


def test_a_read_in_several_calls_never_splices_two_nodes_writes(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    reader = cluster.node("r").store
    versions = {}
    for node, fill in [(a, b"a"), (b, b"b")]:
        node.store.put(["k"], [fill * 200_000])
        node.store.flush()
        ids = [0]
        node.store.get_ranges(["k"], [bytearray(1)], [0], write_ids=ids)
        versions[ids[0]] = fill
    part = bytearray(1)
    for write_id, fill in versions.items():
        assert reader.get_ranges(["k"], [part], [150_000], write_ids=[write_id]) == [OK]
        assert part == fill
    assert reader.get_ranges(["k"], [part], [0], write_ids=[12345]) == [MISS]


def test_what_a_node_evicts_leaves_the_directory(cluster):
    a = cluster.node("a", mib=4)
    a.store.put(["old"], [bytes(MIB)])
    b = cluster.node("b", mib=1)
    b.store.put(["filler"], [bytes(MIB)])
    b.store.flush()
    assert b.store.lookup(["old"]) == 1
    for i in range(12):
        a.store.put([f"new{i}"], [bytes(MIB)])
    a.store.flush()
    assert a.store.contains(["old"]) == b.store.contains(["old"]) == [False]


def test_puts_stay_on_their_node_until_it_is_full_and_then_use_the_others(cluster):
    a, b = cluster.node("a", mib=8, cache_remote_fetches=False), cluster.node("b", mib=64)
    for i in range(24):
        assert a.store.put([f"k{i}"], [payload(i, MIB)]) == [OK]
        assert (blocks_of(b.store) > 0) == (i >= 8)
    assert all(read(a.store, f"k{i}", MIB) == payload(i, MIB) for i in range(24))


def test_a_full_cluster_still_feeds_a_node_that_only_stores(cluster):
    a, store = cluster.node("a", mib=2), cluster.node("s", mib=6, storage_only=True)
    for i in range(200):
        a.store.put([f"k{i}"], [bytes(MIB // 4)])
        if i == 40:
            store.store.flush()
    assert 100 < store.stats["received"] < 190


@pytest.mark.parametrize("tiers", ["memory", "disk"])
@pytest.mark.parametrize("placement", ["most_available", "random"])
@pytest.mark.parametrize("affinity", ["none", "same"])
def test_other_affinities_spread_puts(cluster, affinity, placement, tiers):
    a = cluster.node("a", tiers, mib=1, affinity=affinity, placement=placement)
    others = [cluster.node(name, mib=512) for name in "bc"]
    keys = chain("c", 64)
    assert a.store.put(keys, [key.encode() * 200 for key in keys]) == [OK] * 64
    assert a.store.lookup(keys) == 64
    a.store.flush()
    holders = sum(blocks_of(node.store) > 0 for node in others)
    assert holders == 2 if affinity == "none" else holders <= 1
    assert a.stats["writes"] == sum(node.stats["received"] for node in others)
    assert all(read(others[0].store, key, 200 * len(key)) == key.encode() * 200 for key in keys)


def test_a_flush_covers_the_node_that_took_the_put_and_reports_its_loss_once(cluster):
    a, b = cluster.node("a", mib=1, affinity="same"), cluster.node("b", "both")
    share(a, chain("flushed"))
    second = a.open()
    put(second, chain("unflushed"))
    b.server.end()
    for store in a.store, second:
        with pytest.raises(kvtier.StoreError, match='node "b" may be lost'):
            store.flush()
        store.flush()
    a.open().flush()
    b.start().store.flush()
    assert hits(a.store, chain("flushed")) == 8


@pytest.mark.parametrize("caches", [True, False])
def test_a_replica_serves_when_a_node_dies(cluster, caches):
    a, b = cluster.node("a", replicas=2), cluster.node("b", mib=256)
    keys = chain("c", 30)
    share(a, keys)
    assert blocks_of(b.store) == 30
    reader = cluster.node("r", cache_remote_fetches=caches).store
    assert reader.lookup(keys) == 30
    a.server.end()
    assert hits(reader, keys[:15]) == 15
    b.server.end()
    assert hits(reader, keys[15:]) == 0
    assert reader.lookup(keys[15:]) == 0


def test_a_drained_node_leaves_nothing_behind(cluster):
    a = cluster.node("a", "both", mib=2)
    keys = chain("c", 80)
    share(a, keys)
    alone = a.command("drain")
    assert (alone.returncode, "80 blocks are only on this node" in alone.stderr) == (1, True)
    b = cluster.node("b", affinity="none", mib=16)
    assert hits(b.store, keys[:5]) == 5
    b.store.flush()
    assert "75 blocks were copied to other nodes, and 5" in a.command("drain").stdout
    share(b, chain("later"))
    assert (a.stats["state"], a.stats["received"]) == ("draining", 0)
    share(a, chain("own"))
    assert a.command("drain", "--cancel").returncode == 0
    assert a.stats["state"] == "joined"
    a.stop()
    assert hits(b.store, keys + chain("own")) == 88


def test_namespaces_and_tenants_stay_apart_across_nodes(cluster, tmp_path):
    def node(name, *tenants):
        listed = [{"name": one, "quota_gb": 1 / 128, "uids": os.getuid()} for one in tenants]
        socket = tmp_path / f"{name}.tenants"
        return cluster.node(name, host={"tenants": listed, "tenant_socket": str(socket)}), socket

    (a, a_socket), (b, b_socket) = node("a", "red"), node("b", "red", "blue")
    keys = chain("c")
    with kvtier.open(as_tenant(a_socket, "red")) as red:
        put(red, keys)
    for stranger in (b.store, b.open(tenant="blue"), b.open("other", tenant="red")):
        assert (stranger.lookup(keys), hits(stranger, keys)) == (0, 0)
        assert stranger.remove(keys) == [MISS] * 8
    with kvtier.open(as_tenant(b_socket, "red")) as red:
        assert hits(red, keys) == 8
        assert red.stats()["cluster"] is None
    assert a.stats["served"] == 8


def test_a_peer_that_lacks_a_tenant_takes_none_of_its_blocks_and_is_not_left_out(cluster, capfd):
    red = {"name": "red", "quota_gb": 1 / 256}
    a = cluster.node("a", mib=8, affinity="same", host={"tenants": [red]})
    b = cluster.node("b")
    store = a.open(tenant="red")
    assert put(store, chain("c")) == [OK] * 8
    assert (hits(store, chain("c")), blocks_of(b.store)) == (8, 0)
    log = capfd.readouterr().err
    assert "does not list that tenant" in log
    assert "left out" not in log


def test_a_forked_child_leaves_its_parents_connections_to_peers_alone(cluster, host):
    share(cluster.node("a"), chain("c"))
    engine = host.engine().open(cluster.node("b", cache_remote_fetches=False).settings)
    assert engine("hits(store, chain('c'))") == 8
    engine("from processes import descriptors, in_child")
    engine(
        """
        def let_go():
            assert not any("socket" in name for name in descriptors(os.getpid()))
            store.close()
        """
    )
    assert engine("os.waitpid(in_child(let_go), 0)[1]") == 0
    assert engine("hits(store, chain('c'))") == 8


def test_a_second_node_of_the_same_name_stays_alone_and_says_why(cluster, host, tmp_path):
    a = cluster.node("a")
    share(a, chain("c"))
    twin = Node(host, cluster.settings("a", host={"socket": str(tmp_path / "twin")}))
    twin.await_state("alone")
    assert "its own cluster.node_id" in twin.stats["reason"]
    assert hits(cluster.node("b").store, chain("c")) == 8


def test_a_node_with_the_wrong_token_serves_only_itself(cluster, host, tmp_path):
    share(cluster.node("a"), chain("c"))
    (tmp_path / "wrong").write_text("w" * 32)
    stranger = Node(host, cluster.settings("b", token_file=str(tmp_path / "wrong")))
    stranger.await_state("alone")
    assert "token" in stranger.stats["reason"]
    assert hits(stranger.store, chain("c")) == 0
    share(stranger, chain("own"))
    assert hits(stranger.store, chain("own")) == 8


def test_nodes_go_on_without_a_master_and_fill_in_the_next(cluster):
    a, b = cluster.node("a"), cluster.node("b", cache_remote_fetches=False)
    share(a, chain("before"))
    assert b.store.lookup(chain("before")) == 8
    cluster.master.end()
    share(a, chain("meanwhile"))
    assert cluster_of(a.store)["state"] == "alone"
    assert hits(a.store, chain("meanwhile")) == hits(b.store, chain("before")) == 8
    assert hits(b.store, chain("meanwhile")) == 0
    cluster.start_master()
    eventually(lambda: hits(b.store, chain("meanwhile")) == 8)

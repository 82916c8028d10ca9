"""The master's behaviour, through a real process, with its state in memory and in Redis."""

# ruff: noqa: F811

import json
import os
import threading
from collections import Counter

import pytest
import xxhash
from chains import chain, put
from masters import (
    DISK,
    GAP,
    GPU,
    IN_STEP,
    LOCAL,
    NONE,
    QUICK,
    RANDOM,
    SAME,
    UNKNOWN,
    Master,
    Node,
    command,
    digests,
    start,  # noqa: F401
)
from processes import eventually

from kvtier import StoreError
from kvtier.cluster import MAX_BATCH, Client, Engine, Tier, UnknownIdError

PATIENT = "--silence", 60, "--expiry", 60


def test_reports_are_applied_in_sequence_and_a_gap_needs_a_resync(start):
    master = start(*PATIENT)
    reader, node = master.node("reader"), Node(master.client(), "a")
    x, y, z = digests(*"xyz")
    assert (node.report(), node.resync()) == (UNKNOWN, UNKNOWN)
    assert node.join().heartbeat_ms == 1000
    assert (node.report(), node.resync(), node.report([x, y])) == (GAP, IN_STEP, IN_STEP)
    assert node.report([x], tiers=0, step=0) == IN_STEP  # A repeat is not applied again.
    assert reader.locate([x, y, z]) == [["a"], ["a"], []]
    assert node.locate([x]) == [[]]
    assert (node.report([y], tiers=0), node.report([z], step=2), node.report()) == (
        IN_STEP,
        GAP,
        GAP,
    )
    assert reader.locate([x, y, z]) == [["a"], [], []]

    assert node.part({y: DISK, z: DISK}, ticket=1, first=True) == IN_STEP
    assert reader.locate([x, y, z]) == [[], ["a"], ["a"]]
    assert (node.report(), node.part({x: DISK}, ticket=2)) == (GAP, GAP)
    assert (node.part({y: 0}, ticket=1, last=True), node.report()) == (IN_STEP, IN_STEP)
    assert reader.locate([x, y, z]) == [[], [], ["a"]]
    assert reader.listed() == {"a": 1, "reader": 0}

    heir = Node(master.client(), "a")
    assert heir.join().holder.incarnation == node.peer["incarnation"]
    assert not heir.join(displace=True).HasField("holder")
    node.leave()
    assert (node.report(), heir.report(), reader.locate([z])) == (UNKNOWN, GAP, [[]])


def test_replicas_come_fastest_first_in_an_order_of_each_readers_own(start):
    master = start(*PATIENT)
    blocks = digests(*range(2500))
    nodes = [master.node(name) for name in ("d1", "d2", "d3", "d4", "gpu")]
    for node in nodes:
        node.report(blocks, tiers=GPU | DISK if node.name == "gpu" else DISK)
    (order,) = {tuple(row) for row in Node(nodes[0].client, "reader").locate(blocks)}
    assert (order[0], len(set(order))) == ("gpu", 3)
    seconds = {Node(nodes[0].client, f"r{i}").locate(blocks[:1])[0][1] for i in range(30)}
    assert seconds == {"d1", "d2", "d3", "d4"}
    for node in nodes[1:4]:
        node.leave()
    nodes[4].report(blocks[1:], tiers=0)
    assert Node(nodes[0].client, "r").locate(blocks) == [["gpu", "d1"]] + [["d1"]] * 2499


def test_a_silent_node_is_left_out_and_then_forgotten(start):
    master = start(*QUICK)
    node = master.node("a")
    reader, block = Node(node.client, "reader"), digests("x")
    node.report(block)
    eventually(lambda: reader.locate(block) == [[]])
    eventually(lambda: reader.listed() == {})
    assert node.report() == UNKNOWN


def test_placement_counts_what_it_has_routed(start):
    master = start(*PATIENT)
    me = master.node("me", capacity=64000, used=64000)
    big = master.node("big", capacity=32000)
    master.node("small", capacity=32000, used=20000)
    master.node("draining", draining=True)
    master.node("avoided")

    def route(names, **fields):
        return me.route(digests(*names), avoid=["avoided"], **fields)

    assert route(range(20), affinity=NONE) == ["big"] * 20
    assert Counter(route(range(20, 42), affinity=NONE)) == {"big": 11, "small": 11}
    shares = Counter(route(range(100, 2100), affinity=NONE))
    assert shares == pytest.approx({"me": 1000, "big": 500, "small": 500}, rel=0.15)
    big.report(digests("held"))
    assert route([1, 2, 3], affinity=NONE, placement=RANDOM) == ["big"] * 3
    big.load["used_bytes"] = 32000
    big.report()
    me.load["used_bytes"] = 0
    me.report()
    assert route(["held", "new"], affinity=NONE) == ["big", "me"]
    assert route(["held", "b", "c"], affinity=SAME) == ["big"] * 3
    # No report has told of "c" yet.
    assert route(["d"], affinity=SAME, parent=digests("c")[0]) == ["big"]
    assert route(["e", "f"], affinity=SAME) == ["me"] * 2
    assert me.copies(digests("g"), 1, parent=digests("held")[0]) == ["big"]
    assert me.copies(digests("held"), 3, avoid=["avoided"]) == ["small"]
    assert me.copies(digests("h"), 1) == ["avoided"]


def test_random_placement_is_weighted_by_room(host):
    master = Master(host, *PATIENT)
    me = master.node("me", capacity=1 << 30)
    master.node("other", capacity=3 << 30)
    shares = Counter(me.route(digests(*range(2000)), affinity=NONE, placement=RANDOM))
    assert shares == pytest.approx({"me": 500, "other": 1500}, rel=0.15)


def test_local_puts_leave_only_for_room_or_for_a_storage_node(host):
    master = Master(host, *PATIENT)
    me = master.node("me", capacity=10**6, used=10**6)
    other = master.node("other", capacity=10**6)

    def route(name, **fields):
        (home,) = set(me.route(digests(name, f"{name} tail"), affinity=LOCAL, **fields))
        return home

    assert (route("a"), me.settled) == ("other", False)
    other.load["used_bytes"] = 990000
    other.report()
    assert (route("b"), me.settled) == ("me", True)
    master.node("store", capacity=6 * 10**6, used=6 * 10**6, storage_only=True)
    homes = {name: route(name) for name in range(200)}
    assert not me.settled
    assert Counter(homes.values()) == pytest.approx({"store": 150, "me": 50}, abs=20)
    for name in (199, 198, 197, 196, 195, 194, 193, 192):
        assert route(f"next {name}", parent=digests(f"{name} tail")[0]) == homes[name]
    me.load["draining"] = True
    me.report()
    assert "me" not in {route(name) for name in range(300, 320)}


def test_generations_only_rise_and_the_log_says_what_it_dropped(start):
    node = start(*PATIENT, "--removal-log", 100).node("a")
    node.call("MergeGenerations", by_scope={1: 5, 2**64 - 1: 2**63})
    before = node.receipt()
    merged = node.call("MergeGenerations", by_scope={1: 4, 2: 1}).by_scope
    assert merged == {1: 5, 2: 1, 2**64 - 1: 2**63}
    assert (before.last_removal.number, before.nodes) == (0, 1)
    assert node.receipt().generations_hash != before.generations_hash

    for scope in (7, 8, 9, 9, 9):
        last = node.call("PostRemoval", scope=scope, generation=3, digests=digests(scope)[0])
    assert (node.receipt().last_removal, last.number) == (last, 5)

    def backlog(number, epoch=last.epoch):
        reply = node.call("ListRemovals", epoch=epoch, number=number)
        assert all(
            (r.scope, r.generation, r.digests) == (9, 3, *digests(9)) for r in reply.removals
        )
        return [removal.place.number for removal in reply.removals], list(reply.forgotten)

    assert backlog(0) == backlog(4, epoch=1) == ([3, 4, 5], [7, 8])
    assert (backlog(1), backlog(3)) == (([3, 4, 5], [8]), ([4, 5], []))
    assert backlog(5) == backlog(2**64 - 1) == ([], [])


def test_engines_blocks_are_matched_by_tier_and_counted(start):
    master = start(*PATIENT, "--hit-batch-limit", 4)
    node, router = master.node("node"), master.client()

    def held(*hashes, **options):
        return {m.node_id: m.hashes_by_tier for m in router.match(hashes, **options)}

    with pytest.raises(UnknownIdError, match="register it first"):
        router.report("engine", ["a"], Tier.GPU)
    router.register("engine", "http://engine:8000")
    for taken, displace in ("engine", False), ("node", True):
        with pytest.raises(StoreError, match="in use"):
            master.client().register(taken, displace=displace)
    router.report("engine", ["a", b"\xff"], Tier.GPU)
    router.report("engine", ["a"], Tier.DISK)
    router.report("node", ["a"], Tier.MEMORY)
    node.resync()
    assert held("a", "a", b"\xff", "c", count_hits=True) == {
        "engine": {Tier.GPU: ["a", b"\xff"], Tier.DISK: ["a"]},
        "node": {Tier.MEMORY: ["a"]},
    }
    assert node.listed() == {"node": 0}
    router.revoke("engine", ["a"], Tier.GPU)
    router.revoke_all("node")
    assert held("a", count_hits=True) == {"engine": {Tier.DISK: ["a"]}}
    router.revoke_all("engine", Tier.DISK)
    assert held("a", b"\xff") == {"engine": {Tier.GPU: [b"\xff"]}}
    assert router.hit_counts(["a", b"\xff", "c"]) == [2, 1, 0]
    with pytest.raises(ValueError, match="names 5 blocks, but the limit is 4"):
        router.hit_counts(["a"] * 5)
    router.unregister("engine")
    assert held(b"\xff") == {}


def test_hit_counts_expire(start):
    router = start("--hit-ttl", 0.1).client()
    router.register("engine")
    router.report("engine", ["a"], Tier.GPU)
    assert router.match(["a"], count_hits=True)
    eventually(lambda: router.hit_counts(["a"]) == [0])


def test_an_id_is_renewed_and_registered_again_after_a_restart(host):
    master = Master(host, "--engine-expiry", 0.4)
    router, lost = master.client(), threading.Event()
    router.register("engine", on_lost=lost.set)
    master.restarted()
    assert lost.wait(30)


def test_a_report_does_not_wait_for_the_renewal_of_a_lost_id(host):
    router, lost = Master(host).client(), threading.Event()
    router.register("engine", on_lost=lost.set)
    router._channel.call("Master/Leave", caller=router._registrations["engine"].profile["peer"])
    router.report("engine", ["a"], Tier.GPU)
    assert lost.wait(30)
    assert [match.node_id for match in router.match(["a"])] == ["engine"]


def test_a_displaced_engine_changes_nothing_of_its_heirs(host):
    master = Master(host)
    old, new = master.client(), master.client()
    old.register("engine")
    old.report("engine", ["old"], Tier.GPU)
    new.register("engine", "there", tags={"rack": "7"}, displace=True)
    new.report("engine", ["new"], Tier.GPU)
    with pytest.raises(UnknownIdError, match="has been taken, at 'there'"):
        old.report("engine", ["late"], Tier.GPU)
    with pytest.raises(UnknownIdError, match="has been taken"):
        old.revoke_all("engine")
    old.close()
    (match,) = new.match(["old", "new", "late"])
    assert match.hashes_by_tier == {Tier.GPU: ["new"]}
    assert (new.engines(), new.nodes()) == ([Engine("engine", "there", {"rack": "7"})], [])
    new.report("engine", map(str, range(MAX_BATCH + 1)), Tier.DISK)
    assert new.match([str(MAX_BATCH)])
    with pytest.raises(ValueError, match="names 65537 blocks, but the limit is 65536"):
        new.match(["a"] * (MAX_BATCH + 1))


def test_a_router_sees_a_real_nodes_chains_by_tenant_and_namespace(cluster, host, tmp_path):
    tenants = [{"name": "red", "quota_gb": 1 / 128, "uids": os.getuid()}]
    sharing = {"tenants": tenants, "tenant_socket": str(tmp_path / "tenants")}
    node = cluster.node("a", host=sharing, tags={"rack": "7"})
    router = host.enter_context(Client(cluster.address, timeout_s=30))
    keys, model = chain("c"), {"model": "é", "tp": 2}
    own, red = node.open(model), node.open(model, tenant="red")
    for store, count in (own, 5), (red, 3), (node.store, 2):
        put(store, keys[:count])
        store.flush()

    def lengths(*namespace, **options):
        return [one.blocks for one in router.longest_prefixes(keys, *namespace, **options)]

    assert (lengths(model), lengths(model, tenant="red"), lengths()) == ([5], [3], [2])
    assert lengths(model, tenant="blue") == lengths("other") == router.match(keys) == []
    (listed,) = router.nodes()
    assert (listed.node_id, listed.tags, listed.blocks) == ("a", {"rack": "7"}, 10)
    own.clear()
    put(own, keys[:1])
    own.flush()
    assert (lengths(model), lengths(model, tenant="red")) == ([1], [3])


def digest_of(key, name_space, generation):
    """As docs/format.md has it, for the default tenant."""
    scope = xxhash.xxh3_64_intdigest(name_space, xxhash.xxh3_64_intdigest(b""))
    salt = xxhash.xxh3_128_intdigest(scope.to_bytes(8, "little") + generation.to_bytes(8, "little"))
    return scope, (xxhash.xxh3_128_intdigest(key.encode(), scope) ^ salt).to_bytes(16, "little")


@pytest.mark.parametrize(
    ("namespace", "encoded"), [("m", b"nm"), ({"tp": 2, "a": "x"}, b'f1:a=3:"x",2:tp=1:2,')]
)
def test_each_nodes_longest_prefix_follows_the_generation(host, namespace, encoded):
    master = Master(host, *PATIENT)
    a, b, c = (master.node(name) for name in "abc")
    keys = list("01234")
    scopes, run = zip(*(digest_of(key, encoded, 0) for key in keys), strict=True)
    a.report([run[0], run[1], run[3]])
    b.report(run[:4], tiers=DISK)
    b.report([run[0], run[2]])
    c.report(run[1:])

    def prefixes(**options):
        found = a.client.longest_prefixes(keys, namespace, **options)
        return [(p.node_id, p.blocks, p.memory_blocks) for p in found]

    assert (prefixes(), prefixes(tenant="t")) == ([("b", 4, 1), ("a", 2, 2)], [])
    a.call("MergeGenerations", by_scope={scopes[0]: 9})
    c.report([digest_of("0", encoded, 9)[1]])
    assert prefixes() == [("c", 1, 1)]


def test_nodes_prints_a_table_and_json(start):
    master = start(*PATIENT)
    node = Node(master.client(), "a", capacity=3 << 30, used=1 << 29, storage_only=True)
    node.profile["tags"] = {"rack": "7"}
    node.load["metrics"] = b'{"hits": 3}'
    node.join()
    node.resync()
    del node.load["metrics"]
    node.report(digests(1, 2))
    row = command("nodes", "--master", master.address).stdout.splitlines()[1].split()
    assert row[:5] + row[-2:] == ["a", "127.0.0.1:1", "2", "0.50", "3.00", "storage-only", "rack=7"]
    (record,) = json.loads(command("nodes", "--master", master.address, "--json").stdout)
    assert (record["metrics"], record["tags"], record["blocks"]) == ({"hits": 3}, {"rack": "7"}, 2)


def test_bad_requests_are_refused_with_their_cause(host):
    node = Master(host, *PATIENT).node("a")
    (one,) = digests(1)
    caller = {"caller": node.peer}
    for method, fields, cause in [
        ("Master/Join", {}, "the id is empty"),
        ("Master/Join", {"profile": {"peer": {"id": "b", "address": "b"}}}, "not HOST:PORT"),
        ("Master/Join", {"profile": {"peer": {"id": "\x1b[0m"}}}, "control characters"),
        ("Master/Report", caller | {"changes": {"digests": one}}, "do not go with"),
        ("Master/Report", caller | {"changes": {"digests": one, "tiers": b"\x08"}}, "set of tiers"),
        ("Master/Report", caller | {"load": {"used_bytes": 2**64 - 1}}, "holds at most"),
        ("Master/Locate", {"digests": b"short"}, "not digests"),
        ("Master/Locate", {"digests": one * 65537}, "the limit is 65536"),
        ("Master/RoutePut", {"digests": one}, "but 0 sizes"),
        ("Master/RoutePut", {"digests": one, "sizes": [2**63]}, "at most"),
        ("Master/RoutePut", {"parent": b"x"}, "the parent has 1 bytes"),
        ("Master/RoutePut", {"affinity": 9}, "affinity 9"),
        ("Master/RouteCopies", {"copies": 2**31}, "copies are more"),
        ("Router/ReportBlocks", {"id": "a"}, "the tier must be"),
        ("Router/RevokeAll", {"id": "a", "tier": -1}, "the tier must be"),
        ("Router/MatchPrefix", {"keys": [b"k" * 1025]}, "the limit is 1024"),
    ]:
        with pytest.raises(ValueError, match=cause):
            node.client._channel.call(method, **fields)
    assert (node.report(), node.route([]), node.locate([])) == (IN_STEP, [], [])

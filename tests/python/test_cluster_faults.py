"""A cluster under load, on a network of its own, with the master's default timings."""

import contextlib
import signal
import time

import pytest
from chains import block, chain
from cluster_load import stock_of
from network import CALL_S, Master, Network, Node, Redis
from processes import PATIENCE_S, descriptors, eventually, status
from support import MIB, MISS, OK
from tls import Authority

import kvtier

RECOVERY_S = 10
# A call may wait this long for a busy machine, beyond its deadline.
SLACK_S = 1.5


@pytest.fixture
def network(host):
    return Network(host)


def await_slowly(condition):
    """Each look is a request to several processes, so this looks less often."""
    eventually(lambda: condition() or time.sleep(0.1))


def await_state(nodes, state):
    await_slowly(lambda: all(node.stats["state"] == state for node in nodes))


class Fleet:
    """Three nodes at work: one spreads its puts, one reads directly, one keeps copies."""

    def __init__(self, network, masters, disk=False, access=lambda node: {}):
        kinds = {
            "spreads": {"affinity": "none", "cache_remote_fetches": False},
            "direct": {"cache_remote_fetches": False, "replicas": 2, "disk": disk},
            "keeps": {},
        }
        self.nodes = [Node(network, name) for name in kinds]
        self.spreads, self.direct, self.keeps = self.nodes
        board = network.host.folder / "board"
        board.mkdir()
        for node in self.nodes:
            (board / node.name).touch()
            node.configure(masters, **kinds[node.name], **access(node)).start().attach()
            node.engine("put(store, keys); store.flush()", keys=stock_of(node.name))
        for node in self.nodes:
            node.engine("from cluster_load import Load")
            node.engine("load = Load(store, name, board)", name=node.name, board=board)
        self.await_hits()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for node in self.nodes if kind is None else []:
            node.engine("load.stop()")
            assert node.engine("load.problems") == [], node.name
            assert node.engine("load.slowest_s") < CALL_S + SLACK_S, node.name
            assert node.engine("load.local_rounds") > 0

    def await_rounds(self, node, start, wanted):
        """When a run of rounds like `wanted` began: "+" is all hits, and "-" is not."""
        while True:
            rounds = node.engine("load.rounds_since(start)", start=start)
            first = "".join("-" if missed else "+" for _, missed in rounds).find(wanted)
            if first >= 0:
                return rounds[first][0]
            assert time.monotonic() < start + PATIENCE_S, (node.stats, rounds[-8:])
            time.sleep(0.1)

    def await_hits(self):
        """How long it took for every node to hit on everything."""
        start = time.monotonic()
        return max(self.await_rounds(node, start, "+++") for node in self.nodes) - start

    def await_misses(self, *nodes):
        """Shows that a fault has struck, and that the load goes on."""
        start = time.monotonic()
        for node in nodes or self.nodes:
            self.await_rounds(node, start, "--")

    def recovers(self):
        taken_s = self.await_hits()
        print(f"the hit ratio recovered in {taken_s:.1f} s")
        assert taken_s < RECOVERY_S
        await_state(self.nodes, "joined")

    @contextlib.contextmanager
    def without(self, node):
        """Its own engine has no hits meanwhile."""
        node.engine("load.owner_is_up = False")
        yield
        self.recovers()
        node.engine("load.owner_is_up = True")


def test_the_master_is_killed_and_then_frozen(network):
    master = Master(network, "master").start()
    with Fleet(network, [master]) as fleet:
        master.server.end()
        fleet.await_misses()
        master.start()
        fleet.recovers()

        master.server.freeze()
        fleet.await_misses()
        await_state(fleet.nodes, "alone")
        master.server.thaw()
        fleet.recovers()


def test_nodes_fail_over_between_two_masters_and_outlast_their_redis(network):
    redis = Redis(network, "redis").start()
    masters = [
        Master(network, name).start("--trusted-fabric", "--redis", redis.url) for name in "mn"
    ]
    with Fleet(network, masters) as fleet:
        used, spare = sorted(masters, key=lambda one: one.address != fleet.direct.stats["master"])
        used.server.end()
        fleet.recovers()
        used.start()
        network.between([spare], network.machines, loss=1)
        fleet.recovers()
        assert {node.stats["master"] for node in fleet.nodes} == {used.address}
        network.heal()

        redis.server.end()
        fleet.await_misses()
        redis.start()
        fleet.recovers()


def test_a_node_is_frozen_stopped_and_loses_its_power(network):
    with Fleet(network, [Master(network, "master").start()], disk=True) as fleet:
        node = fleet.direct
        with fleet.without(node):
            node.server.freeze()
            fleet.await_misses()
            node.server.thaw()
        with fleet.without(node):
            assert node.server.end(signal.SIGTERM) == 0
            fleet.await_misses()
            node.start()
        with fleet.without(node):
            network.between([node], network.machines, loss=1)  # No connection is closed.
            node.server.end()
            fleet.await_misses()
            network.heal()
            node.start()
        # It takes puts again, though its last run is still being probed.
        await_slowly(lambda: node.stats["received"] > 0)


def test_a_node_is_cut_off_until_it_is_forgotten_and_learns_what_was_removed(network):
    with Fleet(network, [Master(network, "master").start()]) as fleet:
        cut, remover, keys = fleet.keeps, fleet.direct, chain("removed")
        cut.engine("put(store, keys); store.flush()", keys=keys)
        network.between([cut], network.machines, loss=1)
        fleet.await_misses()
        await_slowly(lambda: remover.stats["nodes"] == 2)
        assert remover.engine("store.remove(keys)", keys=keys[4:]) == [MISS] * 4
        network.heal()
        fleet.recovers()
        assert [node.engine("hits(store, keys)", keys=keys) for node in fleet.nodes] == [4] * 3


def test_partitions_that_the_master_does_not_see_or_that_only_it_sees(network):
    master = Master(network, "master").start()
    with Fleet(network, [master]) as fleet:
        network.between(fleet.nodes, fleet.nodes, loss=1)
        fleet.await_misses()
        network.heal()
        fleet.recovers()

        # Its reports arrive, and their answers do not.
        network.impair([master], [fleet.spreads], loss=1)
        fleet.await_misses(fleet.spreads)
        await_state([fleet.spreads], "alone")
        network.heal()
        fleet.recovers()


def test_frames_are_lost_delayed_and_damaged(network):
    with Fleet(network, [Master(network, "master").start()]) as fleet:
        everyone = network.machines
        network.impair(everyone, everyone, delay_s=0.01)
        fleet.await_hits()

        network.impair(everyone, everyone, loss=0.2)
        await_slowly(lambda: network.impaired_frames() > 300)
        network.heal()
        fleet.recovers()

        # Answers come after their calls have ended.
        network.impair(everyone, everyone, delay_s=CALL_S)
        fleet.await_misses()
        network.heal()
        fleet.recovers()

        network.impair(fleet.nodes, fleet.nodes, damage=0.7)
        await_slowly(lambda: sum(node.stats["corrupt"] > 0 for node in fleet.nodes) == 3)
        network.heal()
        fleet.recovers()


@pytest.mark.parametrize("path", ["direct", "ranged", "kept"])
def test_a_reader_freezes_in_a_transfer_while_its_peers_pool_churns(network, path):
    masters = [Master(network, "master").start()]
    holder = Node(network, "holder").configure(masters, mib=32).start().attach()
    reader = Node(network, "reader").configure(masters, 32, cache_remote_fetches=path == "kept")
    # With long enough to finish after the thaw, it can take in bytes that have been overwritten.
    reader.settings["storage"]["timeouts"]["call_s"] = 60
    reader.start().attach()
    for node in holder, reader:
        node.engine("from support import payload; keys = chain('c', 3)")
        node.engine("blocks = [payload(key, size) for key in keys]", size=MIB)
    holder.engine("store.put(keys, blocks); store.flush()")
    assert reader.engine("store.lookup(keys)") == 3

    network.impair([holder], [reader], after_bytes=200_000, loss=1)
    start = 100_000 if path == "ranged" else 0
    reader.engine("buffers = [bytearray(size - start) for _ in keys]", size=MIB, start=start)
    get = "store.get_ranges(keys, buffers, [start] * 3)" if start else "store.get(keys, buffers)"
    reader.engine.send(get)
    eventually(lambda: network.impaired_frames() > 0)
    frozen = reader.server if path == "kept" else reader.engine
    frozen.freeze()
    # The blocks are removed, and all the memory that is not pinned is written over, twice.
    masters[0].server.end()
    with pytest.raises(kvtier.StoreError, match="cleared on this host"):
        holder.engine("store.clear()")
    churn = "[store.put([f'churn{i}'], [blocks[0][::-1]])[0] for i in range(64)]"
    assert holder.engine(churn) == [OK] * 64
    network.heal()
    frozen.thaw()

    statuses = reader.engine.receive()
    exact = reader.engine("[got == data[start:] for got, data in zip(buffers, blocks)]")
    assert OK in statuses
    assert all(
        status == (OK if same else MISS) for status, same in zip(statuses, exact, strict=True)
    )
    eventually(lambda: holder.engine.stats()["tiers"][0]["pinned_bytes"] == 0)


def test_nodes_that_join_fill_and_leave_leave_nothing_behind(network):
    master = Master(network, "master").start()
    stays = Node(network, "stays").configure([master], 8, cache_remote_fetches=False)
    stays.start().attach()
    stays.engine("put(store, chain('kept')); store.flush()")
    visitor = Node(network, "visitor0").configure([master], 256).start().attach()
    processes = master.server, stays.server, stays.engine

    def visit(turn):
        await_state([visitor], "joined")
        fill = "keys = chain(turn, 30_000); assert all(store.put(keys, [b'.'] * len(keys)))"
        visitor.engine(fill, turn=f"small{turn}")
        visitor.engine("put(store, chain(turn)); store.flush()", turn=turn)
        assert stays.engine("hits(store, chain(turn))", turn=turn) == 8
        assert visitor.engine("hits(store, chain('kept'))") == 8
        visitor.server.end(signal.SIGTERM if turn % 2 else signal.SIGKILL)
        assert stays.engine("hits(store, chain(turn))", turn=turn) == 0
        visitor.settings["cluster"]["node_id"] = f"visitor{(turn + 1) // 2}"
        visitor.start()

    def measure(process):
        return len(descriptors(process.pid)), int(status(process.pid, "RssAnon")) * 1024

    for turn in range(4):
        visit(turn)
    before = [measure(process) for process in processes]
    for turn in range(4, 16):
        visit(turn)
    # The directory would have grown by 11 MB or more. The allocator's arenas keep a little.
    for process, (count, memory) in zip(processes, before, strict=True):
        await_slowly(lambda process=process, count=count: measure(process)[0] <= count)
        await_slowly(lambda process=process, memory=memory: measure(process)[1] < memory + 8 * MIB)


def test_the_token_is_rotated_under_load(network, capfd):
    master = Master(network, "master").start()
    with Fleet(network, [master]) as fleet:
        old, new = master.token_file.read_text(), "the second token of the tests"
        for tokens in [old, new], [new, old], [new]:
            # One half of the machines has each step for longer than the file takes to be read.
            for half in network.machines[::2], network.machines[1::2]:
                for machine in half:
                    machine.set_tokens(*tokens)
                time.sleep(1.2)
        fleet.await_hits()
    assert "token" not in capfd.readouterr().err
    late = Node(network, "late").configure([master], 8).start().attach()
    assert (late.stats["state"], "token" in late.stats["reason"]) == ("alone", True)
    late.set_tokens(new)
    await_slowly(lambda: late.engine("hits(store, keys)", keys=stock_of("keeps")) == 4)


@pytest.mark.parametrize("security", ["none", "tls", "mutual"])
def test_tls_hides_the_blocks_and_mutual_tls_keeps_strangers_out(network, tmp_path, security):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")

    def access(machine, signer=ours):
        certificate, key = signer.issue(machine.ip)
        files = {"ca_file": ours.certificate, "cert_file": certificate, "key_file": key}
        tls = {name: str(file) for name, file in files.items()} | {"mutual": security == "mutual"}
        return {"tls": security != "none" and tls}

    master, flags = Master(network, "master"), []
    if tls := access(master)["tls"]:
        flags = [f"--tls-{part}={tls[f'{part}_file']}" for part in ("ca", "cert", "key")]
    master.start(*flags, *["--tls-mutual"] * (security == "mutual"))
    keys = stock_of("spreads")
    network.hub("switch.sought = text", text=block(keys[0])[:16])
    with Fleet(network, [master], access=access) as fleet:
        assert fleet.direct.stats["transport"] == ("tls" if tls else "tcp")
    assert (network.hub("switch.sightings") == 0) == bool(tls)
    if not tls:
        return

    # It has the token, and a certificate that nobody else trusts.
    stranger = Node(network, "stranger")
    stranger.configure([master], 8, **access(stranger, theirs)).start().attach()
    await_state([stranger], "alone" if security == "mutual" else "joined")
    assert stranger.engine("hits(store, keys)", keys=keys) == (0 if security == "mutual" else 4)
    stranger.engine("put(store, chain('own')); store.flush()")
    assert fleet.keeps.engine("hits(store, chain('own'))") == 0

"""Shared tiers on real NFS mounts."""

import contextlib
import itertools
import shutil
import time
from collections import Counter

import pytest
from chains import block, chain, hits, put
from fleet import nfs_tier, objects_in, on_new_host, tier_of
from nfs_server import DISK, RDMA, TCP, Server, requests, run
from ontap_api import PASSWORD, SVM, USER, Api, volume
from processes import eventually
from support import disk_tier, memory_tier
from tls import self_signed

import kvtier

KEYS = chain("a")
V3 = {"options": "vers=3,nolock", "export": DISK}
KINDS = {"tcp": {"options": TCP}, "rdma": {"options": RDMA}, "v3": V3}
SHORT = {"call_s": 4, "per_gb_s": 0, "flush_s": 4}
SLACK_S = 4  # For an emulated CPU.
SPAWN = """
    import subprocess
    subprocess.run(["true"], check=True)
    os.waitpid(os.fork() or os._exit(0), 0)
"""


@pytest.fixture(scope="session")
def server():
    return Server()


@pytest.fixture(scope="session")
def mounts(server, tmp_path_factory):
    """Two hosts' mounts of each kind."""
    pairs = {kind: [tmp_path_factory.mktemp(kind) for _ in range(2)] for kind in KINDS}
    for kind, pair in pairs.items():
        for point in pair:
            server.mount(point, **KINDS[kind])
    (pairs["tcp"][0] / "grace").touch()  # It waits until the server takes writes.
    return pairs


@pytest.fixture
def folder(tmp_path):
    return f"kv-{tmp_path.name}"


@pytest.fixture
def settings(folder):
    def on(point, *above, **more):
        tier = nfs_tier(point / folder, mount=str(point))
        usual = {"shared_poll_s": 1, "backpressure": {"circuit_breaker": {"open_s": 1}}}
        return on_new_host(*above, tier, **(usual | more))

    return on


def is_ready(store):
    return store.stats()["tiers"][-1]["state"] == "ready"


@contextlib.contextmanager
def within(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start < seconds + SLACK_S


@contextlib.contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_is_found_at_once_after_a_miss(host, mounts, settings, folder, kind):
    one, other = (host.open(settings(point)) for point in mounts[kind])
    assert ("rdma" in tier_of(one, "nfs")["access"]) == (kind == "rdma")
    # The first round finds no folders. The second finds them, and then no files.
    for _ in range(2):
        assert (other.contains(KEYS[:4]), hits(other, KEYS[4:])) == ([False] * 4, 0)
        assert all(put(one, KEYS))
        assert (other.contains(KEYS[:4]), hits(other, KEYS[4:])) == ([True] * 4, 4)
        assert other.lookup(KEYS) == hits(other, KEYS) == 8
        for file in objects_in(DISK / folder):
            (mounts[kind][0] / file.relative_to(DISK)).unlink()
        assert hits(other, KEYS) == hits(one, KEYS) == 0
    assert tier_of(other, "nfs")["io_errors"] == 0


def test_the_kernel_does_remember_misses(mounts):
    """Without this, the test above would prove nothing."""
    other = mounts["tcp"][1] / "fresh"
    other.mkdir()
    other.stat()
    assert not (other / "late").exists()
    (DISK / "fresh/late").touch()
    assert not (other / "late").exists()


@pytest.mark.parametrize("kind", ["tcp", "rdma"])
def test_a_large_block_and_a_restart(host, mounts, settings, kind):
    data = block("seed") * (9_000_000 // len(block("seed")))
    with kvtier.open(settings(mounts[kind][0], memory_tier())) as first:
        assert all(put(first, KEYS) + first.put(["large"], [data]))
    again = host.open(settings(mounts[kind][1], shared_lookup=False))
    buffer = bytearray(len(data))
    assert (hits(again, KEYS), all(again.get(["large"], [buffer]))) == (8, True)
    assert buffer == data


@pytest.mark.parametrize("kind", KINDS)
def test_remove_and_clear_reach_the_other_host(host, mounts, settings, kind):
    one, other = (host.open(settings(point, memory_tier())) for point in mounts[kind])
    put(one, KEYS)
    one.flush()
    assert hits(other, KEYS) == 8
    one.remove(KEYS[4:])
    assert hits(other, KEYS) == 4
    other.clear()
    assert hits(one, KEYS) == 0


def test_round_trips(host, mounts, settings):
    """The figures in docs/nfs.md."""
    one, other = (host.open(settings(point, shared_poll_s=60)) for point in mounts["tcp"])
    warm = [f"warm/{i}" for i in range(1500)]
    one.put(warm, [b"x"] * len(warm), chain=False)
    other.contains(warm)
    keys = [f"key/{i}" for i in range(100)]
    unseen = [f"unseen/{i}" for i in range(100)]

    def each(point, call):
        before = Counter(requests(point))
        assert call()
        return round((Counter(requests(point)) - before).total() / 100)

    first, second = mounts["tcp"]
    buffers = [bytearray(4) for _ in keys]
    assert each(second, lambda: not any(other.contains(unseen))) == 2
    assert each(first, lambda: all(one.put(keys, [b"data"] * 100, chain=False))) == 6
    assert each(second, lambda: all(other.get(keys, buffers))) in (3, 4)


def test_folders_that_were_deleted_on_the_server_are_made_again(host, mounts, settings, folder):
    store = host.open(settings(mounts["tcp"][0]))
    put(store, KEYS)
    shutil.rmtree(DISK / folder / "kvtier-objects-1/blocks")
    assert hits(store, KEYS) == 0
    assert all(put(store, KEYS))
    shutil.rmtree(DISK / folder / "kvtier-objects-1/blocks")
    assert all(put(store, chain("b", 100)))
    assert tier_of(store, "nfs")["io_errors"] == 0


def test_ontap_finds_its_volume_and_a_cache_from_real_mounts(
    host, server, mounts, tmp_path, monkeypatch, capfd
):
    """The same folder, over NFS 3 and so under another path, stands for a FlexCache."""
    (DISK / "volume/team").mkdir(parents=True)
    address = server.mount(point := tmp_path / "mnt", export="/volume/team")
    monkeypatch.setenv("LOGIN", f"{USER}:{PASSWORD}")
    tls, certificate = self_signed(tmp_path)
    api = host.enter_context(contextlib.closing(Api(tls)))
    api.interfaces = [{"ip": {"address": address}, "svm": SVM}]
    api.volumes.append(volume("ours", "/volume"))
    api.flexcaches = [{"path": str(DISK / "volume"), "svm": SVM}]
    rest = {"host": api.host, "ca_file": str(certificate), "credentials_env": "LOGIN"}
    tier = nfs_tier("kv", type="ontap", mount=str(point), rest=rest)
    store = host.open(on_new_host(tier | {"qos_policy": "gold", "prefer_nearest_flexcache": True}))
    eventually(lambda: api.policy_by_volume() == {"ours": "gold"})
    assert "has no effect" not in capfd.readouterr().err
    put(store, KEYS)
    assert len(objects_in(DISK / "volume/team/kv")) == 8


def test_a_disk_tier_on_nfs_is_shared(host, mounts, folder):
    one, other = (host.open(on_new_host(disk_tier(point / folder))) for point in mounts["tcp"])
    put(one, KEYS)
    assert hits(other, KEYS) == 8
    assert [path.name for path in (DISK / folder).iterdir()] == ["kvtier-objects-1"]


def test_the_protocol_check(host, server, mounts, folder, tmp_path):
    server.mount(tmp_path / "4.0", "vers=4.0")
    server.mount(tmp_path / "4.2", "vers=4.2")
    points = {kind: pair[0] for kind, pair in mounts.items()}
    points |= {version: tmp_path / version for version in ["4.0", "4.2"]}
    passed = set()
    for kind, protocol in itertools.product(points, ["pnfs", "pnfs_rdma"]):
        tier = nfs_tier(folder, type="ontap", mount=str(points[kind]), protocol=protocol)
        with kvtier.open(on_new_host(memory_tier(), tier | {"strict_protocol": True})) as store:
            if is_ready(store):
                passed.add((kind, protocol))
            else:
                assert "not pNFS-capable" in tier_of(store, "nfs")["reason"]
    assert passed == {("tcp", "pnfs"), ("4.2", "pnfs"), ("rdma", "pnfs"), ("rdma", "pnfs_rdma")}


def test_a_squashed_root_works_in_its_own_folder_and_is_told_of_anothers(
    host, server, mounts, settings, folder, tmp_path
):
    server.mount(point := tmp_path / "mnt", export="/squashed")
    with kvtier.open(settings(point)) as store:
        put(store, KEYS)
        assert hits(store, KEYS) == 8
    assert {file.stat().st_uid for file in objects_in(DISK / "squashed" / folder)} == {65534}
    run(f"chown -R 1234 {DISK}/squashed/{folder}/kvtier-objects-1")
    server.mount(point := tmp_path / "later", export="/squashed")
    reason = tier_of(host.open(settings(point, memory_tier())), "nfs")["reason"]
    assert "belongs to user 1234" in reason
    assert "root_squash" in reason


def test_a_missing_mount_and_a_root_that_goes_stale(
    host, server, mounts, settings, folder, tmp_path
):
    (point := tmp_path / "mnt").mkdir()
    store = host.open(settings(point, memory_tier()))
    assert "is not a mount point" in tier_of(store, "nfs")["reason"]
    assert not list(point.iterdir())
    server.mount(point)
    eventually(lambda: is_ready(store))
    (DISK / folder).rename(DISK / f"{folder}-old")
    shutil.rmtree(DISK / f"{folder}-old")
    with within(5):
        eventually(lambda: (DISK / folder).exists() and is_ready(store))
    put(store, KEYS)
    store.flush()
    assert len(objects_in(DISK / folder)) == 8


def test_a_server_that_stops_costs_misses_and_comes_back(host, server, mounts, settings, folder):
    stores = [host.open(settings(mounts[kind][0], timeouts=SHORT)) for kind in ["tcp", "rdma"]]
    assert all(put(host.open(settings(mounts["tcp"][1])), KEYS))
    closing = host.open(settings(mounts["tcp"][1], timeouts=SHORT))
    buffers = [bytearray(len(block(key))) for key in KEYS]
    with stopped(server):
        for store in stores:
            with within(SHORT["call_s"]):
                assert not any(store.get(KEYS, buffers))
            with within(0):
                assert not any(put(store, chain("b")))
                assert (store.lookup(chain("c")), is_ready(store)) == (0, False)
        with within(SHORT["flush_s"]), contextlib.suppress(kvtier.StoreError):
            closing.close()
        with within(6):
            late = host.open(on_new_host(memory_tier(), disk_tier(mounts["tcp"][0] / folder)))
        assert not is_ready(late)
    for store in [*stores, late]:
        eventually(lambda store=store: hits(store, KEYS) == 8)
    assert not any(map(any, buffers))


def test_a_process_that_was_reading_can_exit_while_the_server_is_down(
    host, server, mounts, settings
):
    engine = host.engine().open(settings(mounts["tcp"][0], timeouts=SHORT))
    eventually(lambda: engine("all(put(store, chain('a')))"))
    with stopped(server):
        engine("hits(store, chain('b')), put(store, chain('c'))")
        engine.send(SPAWN)
        engine.stdin.close()
        assert engine.wait(30) == 0


def test_a_process_whose_server_stops_in_mid_write_can_spawn_and_exit(
    host, server, mounts, settings, folder
):
    (mounts["tcp"][0] / "grace").touch()
    engine = host.engine().open(settings(mounts["tcp"][0], timeouts=SHORT | {"call_s": 10}))
    engine.send("""
        data = os.urandom(8 << 20)
        while any(store.put([os.urandom(8) for _ in range(4)], [data] * 4)):
            pass
    """)
    eventually(lambda: list((DISK / folder).rglob("blocks/*/.draft-*")))
    with stopped(server), within(10 + SHORT["flush_s"]):
        engine.receive()
        with contextlib.suppress(kvtier.StoreError):
            engine("store.close()")
        engine.send(SPAWN)
        engine.stdin.close()
        assert engine.wait(30) == 0

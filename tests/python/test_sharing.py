"""Engines that open the same config, with no server: who owns the pool, and who takes over."""

import fcntl
import os
import shutil
import threading

import pytest
from chains import block, chain, hits, put
from hosts import at_once, await_clients, role, with_host, with_storage
from processes import descriptors, eventually, shared_memory, status
from support import MIB, MISS, OK, config, disk_tier, memory_tier

import kvtier
from kvtier import Status


@pytest.fixture
def both(host):
    return host.way("attached-both")[0]


def open_eight(host, settings):
    engines = [host.engine() for _ in range(8)]
    at_once(engines, "None")
    at_once(engines, "store = kvtier.open(settings)", settings=settings)
    return engines


def the_owner(engines):
    """Checks that all agree on it."""
    stats = at_once(engines, "store.stats()")
    (owner,) = [one for one, its in zip(engines, stats, strict=True) if its["role"] == "owner"]
    assert [its["role"] for its in stats].count("attached") == len(engines) - 1
    assert {its["owner_pid"] for its in stats} == {owner.pid}
    return owner


@pytest.mark.parametrize("way", ["attached-memory", "attached-disk", "attached-both"])
def test_eight_engines_elect_one_owner_and_store_each_block_once(host, way):
    engines = open_eight(host, host.way(way)[0])
    owner = the_owner(engines)
    keys = chain("a", 64)
    assert all(at_once(engines, "all(put(store, keys))", keys=keys))
    assert at_once(engines, "hits(store, keys)") == [64] * 8
    at_once(engines, "store.flush()")
    stats = owner.stats()
    assert stats["clients"] == 7
    size = sum(len(block(key)) for key in keys)
    for tier in stats["tiers"]:
        assert (tier["blocks"], tier["used_bytes"], tier["writes"]) == (64, size, 64)


@pytest.mark.parametrize("way", ["attached-disk", "attached-both"])
def test_eight_engines_read_each_block_from_disk_once(host, way):
    settings, keys = host.way(way)[0], chain("a", 64)
    with kvtier.open(settings) as store:
        assert all(put(store, keys))
    with (host.folder / "disk/kvtier-store/blocks").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    engines = open_eight(host, settings)
    fetched = "int(open('/proc/self/io').read().split('read_bytes:')[1].split()[0])"
    before = sum(at_once(engines, fetched))
    assert at_once(engines, "hits(store, keys)", keys=keys) == [64] * 8
    # The kernel's own count, since with no memory tier it is the page cache that shares.
    assert sum(at_once(engines, fetched)) - before < 1.5 * sum(len(block(key)) for key in keys)
    if way == "attached-both":
        stats = the_owner(engines).stats()
        assert stats["promotions"] == stats["tiers"][1]["hits"] == 64


WORK_IN_THE_BACKGROUND = """
    import concurrent.futures, itertools, time
    stop = False
    def work():
        for number in itertools.count():
            keys = chain(f"busy-{number % 50}", 2)
            put(store, keys)
            hits(store, keys)
            assert hits(store, chain("flushed", 2)) == 2
            if stop:
                return number
            time.sleep(0.005)
    working = concurrent.futures.ThreadPoolExecutor().submit(work)
"""


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_owners_go_in_turn_and_the_rest_never_miss_a_flushed_block(host, both, ending):
    with kvtier.open(both) as store:
        assert all(put(store, chain("flushed", 2)))
    engines = open_eight(host, both)
    at_once(engines, WORK_IN_THE_BACKGROUND)
    epochs = set()
    while engines:
        owner = the_owner(engines)
        epochs.add(owner.stats()["epoch"])
        engines.remove(owner)
        assert all(at_once(engines, "all(put(store, keys))", keys=(keys := chain(len(engines)))))
        owner("stop = True; working.result()")
        if ending == "kill":
            owner.end()
            continue
        owner("store.close()")
        at_once(engines, "store.flush()")
        assert at_once(engines, "hits(store, keys)") == [len(keys)] * len(engines)
    assert len(epochs) == 8


def test_only_a_client_with_unflushed_puts_hears_of_a_killed_owner_and_only_once(host, both):
    owner = host.engine().open(both)
    careful, careless = host.open(both), host.open(both)
    assert all(put(careful, chain("a")))
    careful.flush()
    assert all(put(careless, chain("b")))
    owner.end()
    careful.flush()
    with pytest.raises(kvtier.StoreError, match="without flushing"):
        careless.flush()
    careless.flush()
    assert hits(careless, chain("a")) == 8


def test_a_flush_that_waits_for_a_frozen_owner_reports_its_death(host, both):
    owner = host.engine().open(both)
    store = host.open(both)
    assert all(put(store, chain("a")))
    owner.freeze()
    threading.Timer(0.1, owner.kill).start()
    with pytest.raises(kvtier.StoreError, match="without flushing"):
        store.flush()


def test_a_flush_outlasts_a_run_of_owners_that_leave_at_once(host, both):
    engines = open_eight(host, both)
    source = """
        while store.stats()["role"] != "owner":
            store.flush()
        store.close()
    """
    for _ in range(5):
        at_once(engines, source)
        at_once(engines, "store = kvtier.open(settings)")


def test_an_owner_whose_interpreter_exits_flushes_for_its_clients(host, both):
    owner = host.engine().open(both)
    store = host.open(both)
    assert all(put(store, chain("a", 100)))
    owner.stdin.close()
    assert owner.wait() == 0
    store.flush()
    assert hits(store, chain("a", 100)) == 100


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_views_and_reservations_outlive_their_owner(host, ending):
    settings = host.way("attached-both", memory_mib=2)[0]
    owner = host.engine().open(settings)
    store = host.open(settings)
    assert all(put(store, ["a"]))
    (view,), (room,) = store.view(["a"]), store.reserve(["b"], [len(block("b"))])
    assert (view.zero_copy, room.zero_copy) == (True, True)
    owner("store.close()") if ending == "close" else owner.end()
    assert all(put(store, chain("churn", 60)))
    room.data[:] = block("b")
    assert (store.commit([room]), hits(store, ["b"])) == ([OK], 1)
    assert (role(store), view.data) == ("owner", block("a"))


def test_an_owner_that_keeps_a_view_after_closing_does_not_keep_the_pool(host, both):
    owner = host.engine().open(both)
    store = host.open(both)
    owner("put(store, ['a']); view, = store.view(['a']); store.close()")
    assert (hits(store, ["a"]), role(store)) == (1, "owner")
    assert owner("view.data == block('a')")


@pytest.mark.parametrize("lock_file", ["disk/kvtier-store/lock", "tenants.lock"])
def test_a_successor_waits_for_a_killed_owners_last_lock(host, lock_file):
    """The kernel frees a dead process's locks one by one, and its memory in between."""
    settings = with_host(host.way("tenant")[0], tenant="t")
    owner = host.engine().open(settings)
    owner("put(store, chain('a')); store.flush()")
    owner.end()
    lock = (host.folder / lock_file).open()
    fcntl.flock(lock, fcntl.LOCK_EX)
    threading.Timer(0.2, lock.close).start()
    assert hits(host.open(settings), chain("a")) == 8


def test_a_client_keeps_its_owner_when_the_directory_is_deleted(host, both):
    owner = host.engine().open(both)
    store = host.open(both)
    shutil.rmtree(host.folder / "disk")
    newcomer = host.engine().open(both)
    assert all(put(store, chain("a")))
    assert owner("hits(store, chain('a'))") == 8
    owner.end()
    assert store.stats()["owner_pid"] == newcomer.pid


def test_a_frozen_owner_costs_one_timeout_and_is_used_again_when_it_wakes(host, both):
    owner = host.engine().open(both)
    owner("put(store, chain('a'))")
    store = host.open(with_storage(both, timeouts={"call_s": 0.3, "flush_s": 0.3}))
    owner.freeze()
    assert not store.get(["a/0"], [bytearray(1)])[0]
    for _ in range(20):
        # Each would be a TIMEOUT if it had waited.
        assert store.get(["a/0"], [bytearray(1)]) == [MISS]
        assert put(store, ["b"]) == [Status.REJECTED]
    assert (role(store), "does not answer" in store.stats()["notice"]) == ("detached", True)
    assert store.remove(["a/0"]) == [Status.TIMEOUT]
    with pytest.raises(kvtier.StoreError, match="does not answer"):
        store.clear()
    owner.thaw()
    eventually(lambda: hits(store, chain("a")) == 8)


def test_a_call_that_timed_out_is_not_carried_out_when_the_owner_wakes(host, both):
    owner = host.engine().open(both)
    store = host.open(with_storage(both, timeouts={"call_s": 60, "flush_s": 0.3}))
    assert all(put(store, chain("a")))
    owner.freeze()
    assert store.remove(["a/0"]) == [Status.TIMEOUT]
    owner.thaw()
    owner("store.flush()")
    assert hits(store, chain("a")) == 8


@pytest.mark.parametrize("place", ["directory", "socket"])
def test_paths_may_be_too_long_for_a_socket_address(host, place):
    folder = host.folder / ("d" * 200) / ("é" * 100)
    settings = config(disk_tier(folder))
    if place == "socket":
        settings = with_host(config(memory_tier()), socket=str(folder / ("s" * 200)))
    owner = host.engine().open(settings)
    owner("put(store, chain('a'))")
    store = host.open(settings)
    assert (role(store), hits(store, chain("a"))) == ("attached", 8)
    owner.end()
    assert role(store) == "owner"


def test_containers_need_share_only_the_directory(host):
    (volume := host.folder / "volume").mkdir()

    def container(name):
        (inside := host.folder / name).mkdir()
        isolate = "--map-root-user --mount --pid --net --ipc --fork --kill-child --mount-proc"
        mount = 'mount --bind "$0" "$1" && mount -t tmpfs none /dev/shm && shift && exec "$@"'
        engine = host.engine(["unshare", *isolate.split(), "sh", "-c", mount, volume, inside])
        return engine.open(config(memory_tier(), disk_tier(inside), recovery_wait_s=60))

    first, second = container("first"), container("second")
    assert at_once([first, second], "os.getpid()") == [1, 1]
    assert (second.stats()["role"], second.stats()["notice"]) == ("attached", "")
    assert second("all(put(store, chain('a'))) and store.view(['a/0'])[0].zero_copy")
    assert first("hits(store, chain('a'))") == 8
    second("store.flush()")
    first.end()
    eventually(lambda: second.stats()["role"] == "owner")
    assert second("hits(store, chain('a'))") == container("third")("hits(store, chain('a'))") == 8


def test_a_setting_that_differs_is_named_and_the_owners_holds(host, both, capfd):
    host.engine().open(both)
    assert host.open(both).stats()["notice"] == ""
    capfd.readouterr()
    stats = host.engine().open(host.way("attached-both", memory_mib=128)[0]).stats()
    assert "capacity_gb is 0.125 here and 0.0625 there" in stats["notice"]
    assert stats["notice"] in capfd.readouterr().err
    assert (stats["role"], stats["tiers"][0]["capacity_bytes"]) == ("attached", 64 * MIB)


def test_a_config_that_the_owner_cannot_honour_is_refused(host):
    one, two = disk_tier(host.folder / "one"), str(host.folder / "two")
    host.engine().open(config(one))
    with pytest.raises(kvtier.ConfigError, match="strict here and relaxed there"):
        kvtier.open(config(one, durability="strict"))
    for paths in ([one["path"], two], [two, one["path"]]):
        with pytest.raises(kvtier.ConfigError, match=f"directories are .*{two}.* here"):
            kvtier.open(config(one | {"path": paths}))
    assert role(host.open(config(disk_tier(two)))) == "owner"


def test_drives_that_are_out_are_told_apart_by_name(host):
    (host.folder / "file").touch()
    good, out, other = (str(host.folder / name) for name in ("good", "file/one", "file/two"))
    host.open(config(disk_tier("") | {"path": [good, out]}))
    with pytest.raises(kvtier.ConfigError, match="directories are"):
        kvtier.open(config(disk_tier("") | {"path": [good, other]}))


def test_a_fallback_is_shared_with_whoever_names_only_its_directory(host):
    fallback = disk_tier(host.folder / "cache") | {"name": "spare", "type": "filesystem"}
    assert all(put(host.open(config(memory_tier(), fallback)), chain("a")))
    store = host.open(config(memory_tier() | {"enabled": False}, fallback_local=fallback))
    assert hits(store, chain("a")) == 8


@pytest.mark.parametrize("order", [1, -1], ids=["fallen-first", "fallen-second"])
def test_falling_back_to_anothers_directory_keeps_neither_from_opening(host, order):
    (host.folder / "file").touch()
    fallback = disk_tier(host.folder / "cache") | {"name": "spare", "type": "filesystem"}
    fallen = config(memory_tier(), disk_tier(host.folder / "file/out"), fallback_local=fallback)
    for settings in [fallen, config(memory_tier(), fallback)][::order]:
        store = host.open(settings)
        assert role(store) == "owner"
        assert all(put(store, chain("a")))
        assert host.engine().open(settings)("hits(store, chain('a'))") == 8


def test_engines_that_list_the_drives_in_any_order_share_them(host):
    paths = [str(host.folder / name) for name in "abcd"]
    engines = [host.engine() for _ in paths]
    at_once(engines, "None")
    for turn, engine in enumerate(engines):
        settings = config(disk_tier("") | {"path": paths[turn:] + paths[:turn]})
        engine.send("store = kvtier.open(settings)", settings=settings)
    for engine in engines:
        engine.receive()
    while engines:
        engines.remove(owner := the_owner(engines))
        owner.end()


def test_an_owners_resources_plateau_as_clients_come_and_go(host, both):
    owner = host.engine().open(both)

    def cycles(count):
        for _ in range(count):
            with kvtier.open(both) as store:
                assert all(put(store, chain("a", 2)))
                assert hits(store, chain("a", 2)) == 2
                assert all([*store.view(["a/0"]), *store.reserve(["b"], [1])])
        await_clients(owner, 0)

    def footprint(pid):
        return len(descriptors(pid)), int(status(pid, "Threads")), len(shared_memory(pid))

    cycles(50)
    before = {pid: footprint(pid) for pid in (owner.pid, os.getpid())}
    memory_kib = int(status(owner.pid, "VmRSS"))
    cycles(300)
    for pid, limits in before.items():
        eventually(lambda: all(map(int.__le__, footprint(pid), limits)))  # noqa: B023
    assert int(status(owner.pid, "VmRSS")) - memory_kib < 4096


def test_a_client_that_is_short_of_descriptors_misses_at_worst_and_recovers(host):
    served = host.attached("attached-disk")
    assert all(put(host.open(served), chain("a")))
    client = host.engine()
    client("import resource; files = resource.RLIMIT_NOFILE; usual = resource.getrlimit(files)")
    for limit in range(4, 14):
        client(f"resource.setrlimit(files, ({limit}, usual[1]))")
        client.open(with_host(served, attach_only=True))("hits(store, chain('a'))")
        client("resource.setrlimit(files, usual)")
        eventually(lambda: client("hits(store, chain('a'))") == 8)
        client("store.close()")


def test_clients_leave_an_owner_descriptors_of_its_own(host):
    settings = host.way("attached-strict")[0]
    owner = host.engine().open(settings)
    owner("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))")
    stores = []
    while not stores or role(stores[-1]) == "attached":
        stores.append(host.open(settings))
        put(stores[-1], chain(len(stores), 1))
    assert len(descriptors(owner.pid)) <= 64
    assert "ulimit -n" in host.open(settings).stats()["notice"]
    assert hits(stores[0], chain(1, 1)) == 1
    for store in stores[:-1]:
        store.close()
    eventually(lambda: hits(stores[-1], chain(1, 1)) == 1)

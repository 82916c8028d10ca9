"""What test_faults.py runs in processes of their own: `fault_scenarios.py NAME FOLDER [ARG...]`."""

import ctypes
import itertools
import multiprocessing
import os
import resource
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import sandbox
from chains import block, chain, hits, put
from processes import eventually, in_child
from support import MIB, config, disk_tier, memory_tier

import kvtier


def stack(folder, with_memory=True, **disk):
    tiers = [memory_tier(8)] if with_memory else []
    return config(*tiers, disk_tier(folder) | disk, recovery_wait_s=30)


def write_until_killed(folder, life, durability):
    """Prints each promise once the store has made it."""
    settings = stack(folder, with_memory=int(life) % 2 == 0, capacity_gb=4)
    settings["storage"]["durability"] = durability
    store = kvtier.open(settings)
    for step in itertools.count():
        keys = chain(f"{life}-{step}")
        assert all(put(store, keys))
        if step % 3 == 2:
            assert all(store.remove(keys))
            print("gone", f"{life}-{step}", flush=True)
        elif durability == "strict" or step % 3 == 1:
            if durability != "strict":
                store.flush()
            print("kept", f"{life}-{step}", flush=True)


def round_trip(folder, expected_access):
    keys = chain("a", 200)
    for with_memory in (True, False):
        settings = stack(f"{folder}/{with_memory}", with_memory)
        with kvtier.open(settings) as store:
            assert all(put(store, keys))
        with kvtier.open(settings) as store:
            assert hits(store, keys) == hits(store, keys) == 200
            assert all(store.remove(keys[:5]))
            assert expected_access in store.stats()["tiers"][-1]["access"]
        with kvtier.open(settings) as store:
            assert hits(store, keys) == 195


def restricted(folder, restriction, expected_access):
    getattr(sandbox, restriction)()
    round_trip(folder, expected_access)


def io_uring_denied_midway(folder):
    keys = chain("a", 100)
    with kvtier.open(stack(folder, with_memory=False, page_cache=False)) as store:
        assert all(put(store, keys))
        sandbox.deny_io_uring_enter()
        assert hits(store, keys) == hits(store, keys) == 100


def mount_tmpfs(folder, mebibytes):
    """Needs a private mount namespace."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "none", folder], check=True)


def tight_limits(folder):
    mount_tmpfs("/dev/shm", 64)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096))
    # Root is exempt from the limit until it gives up its capabilities.
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
    round_trip(folder, "direct")
    with kvtier.open(config(memory_tier(1024))) as store:
        assert all(store.put(chain("big", 4), [bytes(64 * MIB)] * 4))
    assert not any(Path("/dev/shm").iterdir())


def free_bytes(folder):
    info = os.statvfs(folder)
    return info.f_bavail * info.f_frsize


def floor_holds(folder, fallocate):
    mount_tmpfs(folder, 96)
    if fallocate == "no":
        sandbox.deny_fallocate()
    floor = 24 * MIB
    with kvtier.open(stack(folder, capacity_gb=1, min_free_gb=floor / 2**30)) as store:
        for number in range(200):
            assert all(put(store, chain(number)))
        store.flush()
        assert free_bytes(folder) >= floor
        disk = lambda: store.stats()["tiers"][1]  # noqa: E731
        assert disk()["used_bytes"] > 55 * MIB
        for part in range(3):
            Path(folder, f"foreign{part}").write_bytes(bytes(14 * MIB))
            eventually(lambda: free_bytes(folder) >= floor)
        assert disk()["used_bytes"] > 15 * MIB
        assert sum(hits(store, chain(number)) for number in range(200)) >= disk()["blocks"]


def full_disk(folder, with_memory):
    mount_tmpfs(folder, 48)
    settings = stack(folder, with_memory == "yes")
    with kvtier.open(settings) as store:
        assert all(put(store, chain("old")))
        store.flush()
        with pytest.raises(OSError, match="No space"):
            Path(folder, "foreign").write_bytes(bytes(48 * MIB))
        statuses = put(store, chain("during", 100))
        with pytest.raises(kvtier.StoreError):
            store.flush()
        assert hits(store, chain("during", 100)) == sum(map(bool, statuses))
        Path(folder, "foreign").unlink()
        assert all(put(store, chain("after", 100)))
    with kvtier.open(settings) as store:
        assert hits(store, chain("after", 100)) == 100


def forks_under_load(folder):
    store = kvtier.open(stack(f"{folder}/parent", capacity_gb=1 / 32))
    stop = threading.Event()
    done = []

    def churn():
        while not stop.is_set():
            keys = chain(len(done))
            done.append(all(put(store, keys)) and hits(store, keys) == len(keys))
            store.flush()

    def child():
        with pytest.raises(kvtier.StoreError, match="fork"):
            store.lookup(["a"])
        store.close()
        assert sqlite3.connect(":memory:").execute("select 1").fetchone() == (1,)
        with kvtier.open(stack(f"{folder}/child")) as own:
            assert all(put(own, chain("c")))
            assert hits(own, chain("c")) == 8

    thread = threading.Thread(target=churn)
    thread.start()
    exits = [os.waitpid(in_child(child), 0)[1] for _ in range(40)]
    stop.set()
    thread.join()
    store.close()
    assert exits == [0] * 40
    assert done
    assert all(done)


def child_reads_an_inherited_view(folder):
    with kvtier.open(stack(folder)) as store:
        assert all(put(store, chain("a")))
        exports = [view.data for view in store.view(chain("a"))]

        def child():
            assert exports == [block(key) for key in chain("a")]

        for _ in range(2):
            assert os.waitpid(in_child(child), 0)[1] == 0
        assert hits(store, chain("a")) == 8


def worker_leaves_its_store_open(folder):
    stores = []

    def work():
        stores.append(kvtier.open(stack(folder)))
        assert all(put(stores[0], chain("a", 20)))

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    with kvtier.open(stack(folder)) as store:
        assert hits(store, chain("a", 20)) == 20


def fork_and_wait_to_be_killed(folder):
    store = kvtier.open(stack(folder))
    assert all(put(store, chain("a")))
    store.flush()

    def linger():
        print("forked", flush=True)
        sys.stdin.read()

    os.waitpid(in_child(linger), 0)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

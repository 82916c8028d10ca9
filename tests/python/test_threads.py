import contextlib
import math
import random
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import MIB, MISS, OK, config, disk_tier, memory_tier, payload, read

import kvtier


@contextlib.contextmanager
def switch_interval(seconds):
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@contextlib.contextmanager
def during_the_call(action):
    """Runs `action` on another thread, once this one lets go of the GIL. Gives its outcome."""
    outcome = []
    gate = threading.Lock()

    def run():
        with gate:
            try:
                outcome.append(action())
            except BufferError as error:
                outcome.append(error)

    thread = threading.Thread(target=run)
    with switch_interval(1000):
        with gate:
            thread.start()
        yield outcome
    thread.join()


CALLS = {
    "lookup": lambda store: store.lookup(["a"] * 10_000),
    "get": lambda store: store.get(["a"], [bytearray(MIB)]),
    "get_ranges": lambda store: store.get_ranges(["a"], [bytearray(MIB)], [0]),
    "put": lambda store: store.put([random.randbytes(8)], [bytes(MIB)]),
    "view": lambda store: store.view(["a"]),
    "remove": lambda store: store.remove(["b"] * 1000),
    "flush": lambda store: store.flush(),
    "poll": lambda store: store.poll(0.01),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_other_threads_run_during_a_call(persistent, call):
    with kvtier.open(persistent) as store:
        store.put(["a"], [bytes(MIB)])
        with during_the_call(lambda: "ran") as outcome:
            for _ in range(100_000):
                call(store)
                if outcome:
                    break
            assert outcome == ["ran"]


def test_a_buffer_cannot_be_resized_during_a_get(store):
    block = payload(0, 32 * MIB)
    store.put(["a"], [block])
    target = bytearray(len(block))
    with during_the_call(target.clear) as outcome:
        while not outcome:
            assert store.get(["a"], [target]) == [OK]
    assert isinstance(outcome[0], BufferError)
    assert target == block


def test_the_lists_may_be_emptied_during_a_put(store):
    keys = [f"key-{i}" for i in range(32)]
    buffers = [bytearray([i]) * MIB for i in range(32)]
    with during_the_call(lambda: (keys.clear(), buffers.clear())):
        assert store.put(keys, buffers) == [OK] * 32
    assert all(read(store, f"key-{i}", MIB) == bytes([i]) * MIB for i in range(32))


def test_threads_that_share_keys_never_read_wrong_bytes(tmp_path):
    blocks = [payload(i, 1 + 9973 * i) for i in range(40)]

    def work(seed):
        rng, hits = random.Random(seed), 0
        for _ in range(200):
            i = rng.randrange(len(blocks))
            keys, target = [str(i)], bytearray(len(blocks[i]))
            if rng.random() < 0.05:
                store.remove(keys)
            (status,) = store.get(keys, [target])
            assert status == MISS or (status, target) == (OK, blocks[i])
            hits += bool(status)
            assert store.wait(store.submit_put(keys, [blocks[i]])).statuses == [OK]
        return hits

    tiers = config(memory_tier(4), disk_tier(tmp_path))
    with kvtier.open(tiers) as store, switch_interval(1e-5), ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(work, range(6))) > 900


def test_buffers_are_dropped_when_another_thread_polls(store):
    count, alive = 2000, []

    def poll():
        done = 0
        while done < count:
            done += len(store.poll(math.inf))

    with ThreadPoolExecutor(1) as pool:
        poller = pool.submit(poll)
        for i in range(count):
            source = np.ones(1)
            alive.append(weakref.ref(source))
            store.submit_put([str(i)], [source])
            del source
        poller.result()
    assert not any(reference() is not None for reference in alive)


def test_close_ends_the_calls_of_other_threads_with_an_error(store):
    store.put(["a"], [bytes(MIB)])
    started = threading.Barrier(4)

    def repeat(call):
        started.wait()
        while True:
            call()

    calls = [
        lambda: store.poll(math.inf),
        lambda: store.get(["a"], [bytearray(MIB)]),
        lambda: store.put([random.randbytes(8)], [bytes(MIB)]),
    ]
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(repeat, call) for call in calls]
        started.wait()
        store.close()
    assert [type(future.exception()) for future in futures] == [kvtier.StoreError] * 3

"""Clients and owners that are killed or frozen at each step of each operation."""

import contextlib
import itertools
import random
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from chains import chain, hits, put
from hosts import TrippedError, at_once, await_clients, pinned_bytes, role, with_host, with_storage
from processes import PATIENCE_S, eventually, named_shared_memory
from support import MISS, OK

import kvtier

IMPATIENT = {"call_s": 0.1, "flush_s": 0.1}
# Far beyond any deadline here, so that only a call that ignores its own fails.
TOO_LONG_S = 15

each_signal = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
each_operation = pytest.mark.parametrize(
    ("operation", "way"),
    [
        ("lookup", "attached-both"),
        ("get", "attached-both"),
        ("get", "attached-disk"),
        ("get_ranges", "attached-disk"),
        ("get", "tenant"),
        ("view", "attached-both"),
        ("put", "attached-both"),
        ("put", "attached-strict"),
        ("put", "tenant"),
        ("commit", "attached-both"),
        ("flush", "attached-both"),
        ("remove", "attached-both"),
        ("clear", "attached-both"),
    ],
)


@pytest.fixture(autouse=True)
def _nothing_is_left_in_dev_shm():
    before = named_shared_memory()
    yield
    assert named_shared_memory() <= before


@pytest.fixture(scope="module")
def tripwire(tmp_path_factory):
    library = tmp_path_factory.mktemp("tripwire") / "tripwire.so"
    source = Path(__file__).with_name("tripwire.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def wired(host, tripwire):
    """Starts an engine that has a tripwire."""

    def start():
        engine = host.engine(LD_PRELOAD=str(tripwire))
        engine("import ctypes, operations; arm = ctypes.CDLL(None).arm_tripwire")
        return engine

    return start


def trips(engine, source, **names):
    """Whether the engine gets its signal before `source` ends. If not, it is disarmed."""
    with contextlib.suppress(BrokenPipeError):
        engine.send(f"{source}; arm(0, 0)", **names)
    try:
        engine.receive()
    except TrippedError:
        return True
    return False


def wake(engine):
    """Lets a frozen engine finish what it was sent."""
    engine.thaw()
    engine.receive()


def overwrite(store, step):
    """Fills all the memory and disk that is free to reuse. Gives the keys, and their one block."""
    keys, data = chain(f"filler-{step}", 32), bytes([step]) * 256 * 1024
    for key in keys:
        assert store.put([key], [data]) == [OK]
    store.flush()
    return keys, data


def assert_unharmed(store, keys, data):
    # The last are in memory, and reading the others would push them out.
    outcomes = [(store.get([key], [got := bytearray(len(data))])[0], got) for key in reversed(keys)]
    assert outcomes[0] == (OK, data)
    assert all(status == MISS or (status, got) == (OK, data) for status, got in outcomes)


@each_signal
@each_operation
def test_a_client_that_is_signalled_harms_nobody(host, wired, operation, way, how):
    served = host.attached(way, memory_mib=2, disk_mib=6)
    witness, neighbour = host.open(served), host.open(served, "neighbour")
    victim = None
    for step in itertools.count(1):
        old, new = chain(f"old-{step}", 2), chain(f"new-{step}", 2)
        assert all(put(witness, old))
        victim = victim if victim and how == signal.SIGSTOP else wired()
        # A new store has no buffer yet.
        victim.open(served)("store.lookup(['a'])")
        call = f"arm({step}, {how}); operations.{operation}(store, old, new)"
        if not trips(victim, call, old=old, new=new):
            break
        # No key is stuck, and the room of those that go is used again.
        witness.remove(old + new)
        assert all(put(witness, new))
        assert hits(witness, new) == len(new)
        filler = overwrite(neighbour, step)
        if how == signal.SIGSTOP:
            wake(victim)
        assert_unharmed(neighbour, *filler)
        hits(witness, new)
        assert not any(witness.contains(old))
    assert step > 2
    victim("store.close()")
    observer = host.open(host.way(way, memory_mib=2, disk_mib=6)[0])
    eventually(lambda: (pinned_bytes(observer), observer.stats()["clients"]) == (0, 3))
    assert observer.stats()["corrupt"] == 0


@each_signal
@each_operation
def test_a_client_rides_out_a_signal_to_its_owner(host, wired, operation, way, how):
    settings, joining = host.way(way)
    frozen = how == signal.SIGSTOP
    client, owner = wired(), None
    for step in itertools.count(1):
        old, new = chain(f"old-{step}", 2), chain(f"new-{step}", 2)
        owner = owner or wired().open(settings)
        with kvtier.open(joining) as store:
            assert all(put(store, old))
            store.flush()
        client.open(with_storage(joining, timeouts=IMPATIENT) if frozen else joining)
        client("store.lookup(['a'])")
        owner(f"arm({step}, {how})")
        start = time.monotonic()
        succeeded = client(f"operations.{operation}(store, old, new)", old=old, new=new)
        assert time.monotonic() - start < TOO_LONG_S
        tripped = trips(owner, "pass")
        if tripped and frozen:
            wake(owner)
        elif tripped and way == "tenant":
            owner = wired().open(settings)
        elif tripped:
            owner = None
            # The client took over and tried again. Room that was lent cannot be tried twice.
            assert succeeded or operation in ("flush", "commit")

        eventually(lambda: client.stats()["role"] != "detached")
        client("operations.succeeds(store.close)")
        # An owner that wakes may still carry out a call that timed out.
        if owner:
            await_clients(owner, 0)
        with kvtier.open(joining) as store:
            if operation not in ("remove", "clear"):
                assert hits(store, old) == len(old)
            elif succeeded:
                assert not any(store.contains(old))
            durable = succeeded and (operation == "flush" or way == "attached-strict")
            assert hits(store, new) == len(new) or not durable
            assert all(put(store, new))
            assert hits(store, new) == len(new)
            eventually(lambda: pinned_bytes(store) == 0)
        if not tripped:
            break
    assert step > 2 or frozen  # On a busy machine an impatient client may give up by itself.


@each_signal
def test_a_client_that_is_signalled_while_attaching_leaves_nothing(host, wired, how):
    served = host.attached("attached-both")
    witness = host.open(served)
    for step in itertools.count(1):
        victim = wired()
        call = f"arm({step}, {how}); store = kvtier.open(settings); store.lookup(['a'])"
        if not trips(victim, call, settings=served):
            break
        with kvtier.open(served) as store:
            assert all(put(store, chain(step, 1)))
        if how == signal.SIGSTOP:
            wake(victim)
            assert victim(f"hits(store, chain({step}, 1))") == 1
        victim.end()
        await_clients(witness, 1)
    assert step > 6


@each_signal
def test_opening_rides_out_a_signal_to_the_owner(host, wired, how):
    settings = host.way("attached-both")[0]
    with kvtier.open(settings) as store:
        assert all(put(store, chain("a")))
    client = host.engine()
    for step in itertools.count(1):
        owner = wired().open(settings)
        owner(f"arm({step}, {how})")
        client.send("hits(store := kvtier.open(settings), chain('a', 1))", settings=settings)
        select.select([owner.stdout, client.stdout], [], [], PATIENCE_S)
        if tripped := trips(owner, "pass"):
            owner.thaw()
        assert client.receive() == 1
        client("store.close()")
        owner.end()
        if not tripped:
            break
    assert step > 6


def test_opening_gives_up_on_a_frozen_owner_and_attaches_later(host):
    settings = with_storage(host.way("attached-both")[0], recovery_wait_s=0)
    server = host.serve(settings)
    server.freeze()
    start = time.monotonic()
    store = host.open(settings)
    assert (store.lookup(["a"]), role(store)) == (0, "detached")
    assert time.monotonic() - start < 2 * TOO_LONG_S
    server.thaw()
    eventually(lambda: role(store) == "attached")


@each_signal
def test_a_successor_that_is_signalled_while_taking_over_loses_nothing(host, wired, how):
    settings = host.way("attached-both")[0]
    kept, gone = chain("kept", 4), chain("gone", 4)
    bystander = host.open(with_storage(with_host(settings, attach_only=True), timeouts=IMPATIENT))
    owner = wired().open(settings)
    owner("put(store, kept + gone); store.remove(gone); store.flush()", kept=kept, gone=gone)
    for step in itertools.count(1):
        successor = wired().open(settings)
        successor(f"arm({step}, {how})")
        owner.end()
        owner = successor
        if not trips(successor, "assert store.stats()['role'] == 'owner'"):
            break
        start = time.monotonic()
        assert hits(bystander, kept) == 0
        assert time.monotonic() - start < TOO_LONG_S
        if how == signal.SIGSTOP:
            wake(successor)
        else:
            owner = wired().open(settings)
        assert owner("hits(store, kept), hits(store, gone)", kept=kept, gone=gone) == (4, 0)
        eventually(lambda: hits(bystander, kept) == 4)
    assert step > 3


WORK_AT_RANDOM = """
    import concurrent.futures, operations, threading
    stop = threading.Event()
    pool = concurrent.futures.ThreadPoolExecutor()
    work = [pool.submit(operations.at_random, store, seed + i, stop) for i in range(2)]
"""


@pytest.mark.parametrize("way", ["attached-both", "attached-disk"])
def test_signals_at_random_moments_never_yield_a_wrong_byte(host, way):
    patient = host.way(way, memory_mib=2)[0]
    settings = with_storage(patient, timeouts=IMPATIENT)
    rng = random.Random(1)
    with kvtier.open(patient, "flushed") as store:
        assert all(put(store, chain("a")))

    def start():
        engine = host.engine().open(settings)
        engine(WORK_AT_RANDOM, seed=rng.randrange(1000))
        return engine

    engines = [start() for _ in range(4)]
    for _ in range(16):
        time.sleep(rng.random() / 10)
        victim = rng.choice([engines[0], *engines])  # The oldest is most often the owner.
        assert victim("[one.result() for one in work if one.done()]") == []
        if rng.random() < 0.5:
            victim.freeze()
            time.sleep(rng.choice([0.01, 0.3]))
            victim.thaw()
        else:
            victim.end()
            engines.remove(victim)
            engines.append(start())
    outcomes = [*itertools.chain(*at_once(engines, "stop.set() or [w.result() for w in work]"))]
    assert sum(done for done, _ in outcomes) > 0
    assert max(longest_s for _, longest_s in outcomes) < TOO_LONG_S
    store = host.open(patient, "flushed")
    eventually(lambda: hits(store, chain("a")) == 8 and pinned_bytes(store) == 0)
    assert store.stats()["corrupt"] == 0

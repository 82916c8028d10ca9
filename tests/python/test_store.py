import pickle

import numpy as np
import pytest
from support import MIB, MISS, OK, config, disk_tier, memory_tier, payload, read, top_tier

import kvtier
from kvtier import Status


@pytest.mark.parametrize("size", [1, 63, 4096, 4097, 16384, MIB + 1, 9 * MIB])
def test_a_block_comes_back_exactly(any_store, size):
    block = payload(size, size)
    assert any_store.put(["a"], [block]) == [OK]
    assert read(any_store, "a", size) == block


def test_each_key_of_a_batch_has_its_own_status(any_store):
    any_store.put(["a", "b", "c"], [b"one", b"two", b"three"])
    buffers = [bytearray(3) for _ in range(4)]
    statuses = any_store.get(["b", "absent", "c", "a"], buffers)
    assert statuses == [OK, MISS, Status.SIZE_MISMATCH, OK]
    assert (buffers[0], buffers[3]) == (b"two", b"one")


def test_only_ok_is_truthy():
    assert {status.name: bool(status) for status in Status} == {
        "OK": True,
        "MISS": False,
        "CORRUPT": False,
        "SIZE_MISMATCH": False,
        "REJECTED": False,
        "TIMEOUT": False,
        "IO_ERROR": False,
    }


def test_statuses_and_errors_can_be_sent_between_processes():
    assert pickle.loads(pickle.dumps(list(Status))) == list(Status)
    assert type(pickle.loads(pickle.dumps(kvtier.StoreError("x")))) is kvtier.StoreError


def test_lookup_stops_at_the_first_gap_and_the_others_do_not(any_store):
    any_store.put(["a", "b", "d"], [b"1", b"2", b"4"])
    keys = ["a", "b", "c", "d"]
    assert any_store.lookup(keys) == 2
    assert any_store.contains(keys) == [True, True, False, True]
    assert any_store.touch(keys) == 3
    assert any_store.prefetch(keys) == 3


def test_the_first_write_wins_until_the_key_is_removed(any_store):
    assert any_store.put(["a"], [b"first"]) == any_store.put(["a"], [b"later"]) == [OK]
    assert read(any_store, "a", 5) == b"first"
    assert any_store.remove(["a", "b"]) == [OK, MISS]
    any_store.put(["a"], [b"later"])
    assert read(any_store, "a", 5) == b"later"


def test_empty_batches_do_nothing(store):
    assert store.lookup([]) == store.touch([]) == store.prefetch([]) == 0
    assert store.contains([]) == store.remove([]) == store.view([]) == store.commit([]) == []
    assert store.get([], []) == store.put([], []) == store.reserve([], []) == []
    assert store.get_ranges([], [], []) == []


@pytest.mark.parametrize("key", ["", "plain", "nul\0inside", "ключ🔑", "x" * kvtier.MAX_KEY_BYTES])
def test_a_str_key_is_its_utf8_bytes(store, key):
    store.put([key], [b"1"])
    assert store.contains([key.encode(), key.encode()[:-1] + b"\xff"]) == [True, False]


@pytest.mark.parametrize("wrap", [tuple, iter, np.array, dict.fromkeys])
def test_keys_may_be_any_iterable(store, wrap):
    store.put(["a", "b"], [b"1", b"2"])
    assert store.lookup(wrap(["a", "b", "c"])) == 2


def test_a_chain_continued_through_parent_loses_its_tail_first():
    block = bytes(MIB)
    with kvtier.open(config(memory_tier(4))) as store:
        store.put(["a", "b"], [block] * 2)
        store.put(["c", "d"], [block] * 2, parent="b")
        assert store.put(["other"], [block]) == [OK]
        assert store.contains(["a", "b", "c", "d"]) == [True, True, True, False]


def test_a_block_larger_than_the_store_is_rejected():
    with kvtier.open(config(memory_tier(1))) as store:
        assert store.put(["a", "b"], [bytes(2 * MIB), b"1"], chain=False) == [Status.REJECTED, OK]


def test_one_call_takes_a_million_keys():
    count = 1_000_000
    keys = [f"key-{i}" for i in range(count)]
    source = np.arange(count, dtype=np.uint64)
    target = np.zeros_like(source)
    offsets = 8 * np.arange(count)
    with kvtier.open(config(memory_tier(8192))) as store:
        assert all(store.put(keys, kvtier.Addresses(source.ctypes.data + offsets, 8)))
        assert store.lookup(keys) == count
        assert store.contains(keys).count(True) == count
        assert all(store.get(keys, kvtier.Addresses(target.ctypes.data + offsets, 8)))
    assert np.array_equal(source, target)


def test_stats_count_calls(persistent):
    with kvtier.open(persistent) as store:
        store.put(["a", "b"], [b"123", b"45"])
        store.get(["a", "x", "y"], [bytearray(3) for _ in range(3)])
        store.flush()
        stats = store.stats()
    assert (stats["puts"], stats["hits"], stats["misses"]) == (2, 1, 2)
    assert [(t["name"], t["type"], t["blocks"], t["used_bytes"]) for t in stats["tiers"]] == [
        ("dram", "memory", 2, 5),
        ("disk", "nvme", 2, 5),
    ]


def test_clear_empties_one_namespace(tmp_path):
    shared = config(disk_tier(tmp_path))
    with kvtier.open(shared, "one") as one, kvtier.open(shared, "two") as two:
        one.put(["a"], [b"1"])
        two.put(["a"], [b"2"])
        one.clear()
        assert one.contains(["a"]) == [False]
        assert read(two, "a", 1) == b"2"


MISUSE = [
    (lambda s: s.lookup("abc"), TypeError, "keys must be a list, not str"),
    (lambda s: s.lookup(b"abc"), TypeError, "keys must be a list, not bytes"),
    (lambda s: s.lookup(7), TypeError, "keys must be a list, not int"),
    (lambda s: s.lookup(["a", 7]), TypeError, r"keys\[1\] must be str or bytes, not int"),
    (lambda s: s.lookup([bytearray(b"a")]), TypeError, "not bytearray"),
    (lambda s: s.lookup(["\ud800"]), ValueError, "surrogates"),
    (lambda s: s.lookup(1 // 0 for _ in "a"), ZeroDivisionError, "zero"),
    (lambda s: s.put(["é" * 513], [b"1"]), ValueError, "1,?024"),
    (lambda s: s.put(["a"], b"1"), TypeError, "buffers must be a list, not bytes"),
    (lambda s: s.put(["a", "b"], [b"1"]), ValueError, "got 1 for 2 keys"),
    (lambda s: s.put(["a"], iter([b"1", b"2"])), ValueError, "got 2 for 1 keys"),
    (lambda s: s.put(["a"], np.empty(1 << 30, np.uint8)), ValueError, "got 1073741824 for 1"),
    (lambda s: s.put(["a", "b"], [b"1", "2"]), TypeError, r"buffers\[1\]: str has neither"),
    (lambda s: s.put(["a"], [None]), TypeError, "NoneType has neither"),
    (lambda s: s.put(["a"], [[[b"1"]]]), TypeError, "list has neither"),
    (lambda s: s.put(["a", "b"], [b"1", b""]), ValueError, "bytes|empty"),
    (lambda s: s.put(["a"], [np.empty(kvtier.MAX_BLOCK_BYTES + 1, "u1")]), ValueError, "bytes"),
    (lambda s: s.put(["a"], [b"1"], parent=7), TypeError, "parent must be"),
    (lambda s: s.put(["a"], [b"1"], parent="p", chain=False), ValueError, "parent"),
    (lambda s: s.submit_put(["a"], [b"1"], parent="p", chain=False), ValueError, "parent"),
    (lambda s: s.reserve(["a"], [1], parent="p", chain=False), ValueError, "parent"),
    (lambda s: s.reserve(["a"], [0]), ValueError, "bytes|empty"),
    (lambda s: s.reserve(["a"], [-1]), ValueError, "sizes must not be negative"),
    (lambda s: s.reserve(["a"], [1.5]), TypeError, "sizes must hold integers, not float"),
    (lambda s: s.reserve(["a"], 1), TypeError, "sizes must be a list"),
    (lambda s: s.reserve(["a"], [1, 2]), ValueError, "got 2 for 1 keys"),
    (lambda s: s.commit(["a"]), TypeError, "must be a Reservation, not str"),
    (lambda s: s.poll(-1), ValueError, "timeout must be"),
    (lambda s: s.poll(float("nan")), ValueError, "timeout must be"),
    (lambda s: s.wait(12345), ValueError, "12345"),
    (lambda s: kvtier.Store(), TypeError, "constructor"),
]


@pytest.mark.parametrize(("call", "error", "message"), MISUSE)
def test_misuse_names_its_cause_and_stores_nothing(store, call, error, message):
    with pytest.raises(error, match=message):
        call(store)
    assert top_tier(store)["used_bytes"] == 0


def test_sets_and_dicts_are_refused_since_they_would_store_the_wrong_bytes(store):
    with pytest.raises(TypeError, match="order matters"):
        store.put({"a", "b"}, [b"a", b"b"])
    with pytest.raises(TypeError, match="not a dict"):
        store.put([b"a"], {b"a": b"payload"})

import numpy as np
import pytest
import torch
from support import MIB, MISS, OK, config, memory_tier, payload, read, top_tier

import kvtier
from kvtier import Status

BLOCK = payload(0, MIB)

# The last two keep a reference to the memory, but no buffer export.
EXPORTS = {
    "memoryview": lambda data: data,
    "slice": lambda data: data[:],
    "frombuffer": lambda data: np.frombuffer(data, np.uint8),
    "ndarray": lambda data: np.ndarray(len(data), np.uint8, buffer=data),
    "torch": lambda data: torch.frombuffer(data, dtype=torch.uint8),
}
each_export = pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


@pytest.fixture
def small_store():
    with kvtier.open(config(memory_tier(4))) as store:
        yield store


def churn(store):
    """Writes over all the memory that is free to reuse."""
    for i in range(12):
        assert store.put([f"churn-{i}"], [b"\xee" * MIB]) == [OK]


def test_a_view_shows_the_block_read_only(any_store):
    any_store.put(["a"], [BLOCK])
    hit, miss = any_store.view(["a", "b"])
    assert (hit.status, bool(hit), miss.status, bool(miss)) == (OK, True, MISS, False)
    assert hit.data == BLOCK
    assert hit.zero_copy == any(tier["type"] == "memory" for tier in any_store.stats()["tiers"])
    with pytest.raises(TypeError, match="read-only"):
        hit.data[0] = 1
    with pytest.raises(ValueError, match="status is MISS"):
        _ = miss.data


def test_leaving_with_unpins_a_view(store):
    store.put(["a"], [BLOCK])
    with store.view(["a"])[0] as view:
        assert np.frombuffer(view.data, np.uint8).tobytes() == BLOCK
        assert top_tier(store)["pinned_bytes"] == MIB
    assert top_tier(store)["pinned_bytes"] == 0
    view.release()
    with pytest.raises(ValueError, match="released"):
        _ = view.data


@each_export
def test_an_export_keeps_a_released_view_pinned(small_store, export):
    small_store.put(["a"], [BLOCK])
    with small_store.view(["a"])[0] as view:
        survivor = export(view.data)
    del view
    small_store.remove(["a"])
    churn(small_store)
    assert np.asarray(survivor).tobytes() == BLOCK
    del survivor
    assert top_tier(small_store)["pinned_bytes"] == 0


def test_lent_memory_outlives_its_store():
    with kvtier.open(config(memory_tier())) as store:
        store.put(["a"], [BLOCK])
        shown, room = store.view(["a"])[0].data, store.reserve(["b"], [MIB])[0].data
    del store
    room[:] = shown
    assert room == BLOCK


def test_a_reservation_is_invisible_until_committed(any_store):
    first, second = any_store.reserve(["a", "b"], np.array([MIB, 3]), parent="p")
    first.data[:] = BLOCK
    np.frombuffer(second.data, np.uint8)[:] = [1, 2, 3]
    assert any_store.contains(["a", "b"]) == [False, False]
    assert any_store.commit([first, second]) == [OK, OK]
    assert (read(any_store, "a", MIB), read(any_store, "b", 3)) == (BLOCK, b"\1\2\3")
    with pytest.raises(ValueError, match="committed"):
        _ = first.data


def test_a_reservation_commits_only_once(store):
    (room,) = store.reserve(["a"], [1])
    assert store.commit([room, room]) == [OK, Status.REJECTED]
    assert store.commit([room]) == [Status.REJECTED]


def test_leaving_with_gives_back_only_uncommitted_room(store):
    kept, dropped = store.reserve(["a", "b"], [1, MIB])
    with kept, dropped:
        store.commit([kept])
    assert store.commit([dropped]) == [Status.REJECTED]
    assert store.contains(["a", "b"]) == [True, False]
    assert top_tier(store)["used_bytes"] == 1


def test_a_reservation_without_room_is_falsy(small_store):
    (room,) = small_store.reserve(["a"], [8 * MIB])
    assert (bool(room), room.status) == (False, Status.REJECTED)
    assert small_store.commit([room]) == [Status.REJECTED]


@each_export
def test_commit_refuses_the_whole_batch_while_one_can_be_written(store, export):
    rooms = store.reserve(["a", "b"], [1, 1])
    survivor = export(rooms[1].data)
    with pytest.raises(BufferError, match=r"reservations\[1\]"):
        store.commit(rooms)
    assert store.contains(["a", "b"]) == [False, False]
    survivor[0] = 7
    del survivor
    assert store.commit(rooms) == [OK, OK]
    assert read(store, "b", 1) == b"\7"


def test_a_released_memoryview_does_not_hold_up_commit(store):
    (room,) = store.reserve(["a"], [2])
    with room.data as data:
        data[:] = b"ab"
    assert store.commit([room]) == [OK]


@each_export
def test_an_export_that_survives_abort_cannot_reach_other_blocks(small_store, export):
    (room,) = small_store.reserve(["a"], [MIB])
    survivor = export(room.data)
    room.abort()
    churn(small_store)
    stored = [key for i in range(12) if small_store.lookup([key := f"churn-{i}"])]
    np.asarray(survivor)[:] = 0
    assert [read(small_store, key, MIB) for key in stored] == [b"\xee" * MIB] * 3


def test_a_refused_commit_leaves_the_reservation_usable(store, small_store):
    (room,) = store.reserve(["a"], [2])
    with pytest.raises(ValueError, match="store"):
        small_store.commit([room])
    room.data[:] = b"ab"
    assert store.commit([room]) == [OK]
    assert read(store, "a", 2) == b"ab"


def test_a_reservation_shows_nothing_of_what_was_there(any_store):
    any_store.put(["old"], [b"secret!!" * 512])
    any_store.flush()
    any_store.clear()
    assert any_store.reserve(["new"], [4096])[0].data == bytes(4096)

import numpy as np
import pytest
from support import MIB, MISS, OK, payload

from kvtier import Status

BLOCK = payload(0, MIB)


def test_pieces_follow_on_from_one_offset_or_have_their_own(any_store):
    any_store.put(["a", "b"], [BLOCK, BLOCK])
    first, second = [bytearray(10), bytearray(200_000)], [bytearray(3), bytearray(5)]
    assert any_store.get_ranges(["a", "b"], [first, second], [77, [MIB - 3, 0]]) == [OK, OK]
    assert first == [BLOCK[77:87], BLOCK[87:200_087]]
    assert second == [BLOCK[-3:], BLOCK[:5]]


def test_a_strided_piece_takes_one_offset(store):
    store.put(["a"], [BLOCK])
    grid, tail = np.zeros((3, 4), np.uint8), bytearray(1)
    assert store.get_ranges(["a"], [[grid[:, :2], tail]], np.array([[100, 7]])) == [OK]
    assert (grid[:, :2].tobytes(), tail) == (BLOCK[100:106], BLOCK[7:8])


def test_a_range_past_the_end_is_a_size_mismatch(any_store):
    any_store.put(["a"], [b"1234"])
    statuses = any_store.get_ranges(["a", "b"], [bytearray(2), bytearray(2)], [3, 0])
    assert statuses == [Status.SIZE_MISMATCH, MISS]


def store_anew(store, key, block):
    store.remove([key])
    store.put([key], [block])


def test_write_ids_are_set_in_place_and_catch_a_new_write(any_store):
    any_store.put(["a"], [b"old!"])
    ids, buffers = [0, 0], [bytearray(2), bytearray(2)]
    assert any_store.get_ranges(["a", "b"], buffers, [0, 0], write_ids=ids) == [OK, MISS]
    assert [bool(write_id) for write_id in ids] == [True, False]
    store_anew(any_store, "a", b"new!")
    assert any_store.get_ranges(["a", "b"], buffers, [2, 2], write_ids=ids) == [MISS, MISS]


def test_a_reader_never_splices_two_writes(any_store):
    any_store.put(["a", "b"], [b"old!", b"same"])
    reader = any_store.reader(iter(["a", "b"]))
    buffers = [bytearray(2), bytearray(2)]
    assert reader.get_ranges(buffers, [0, 0]) == [OK, OK]
    store_anew(any_store, "a", b"new!")
    for _ in range(2):
        assert reader.get_ranges(buffers, [2, 2]) == [MISS, OK]
    assert buffers[1] == b"me"


def test_a_completion_carries_write_ids_to_the_next_read(store):
    store.put(["a"], [b"old!"])
    first = store.wait(store.submit_get_ranges(["a"], [bytearray(2)], [0]))
    assert first.statuses == [OK]
    store_anew(store, "a", b"new!")
    ticket = store.submit_get_ranges(["a"], [bytearray(2)], [2], write_ids=first.write_ids)
    assert store.wait(ticket).statuses == [MISS]


@pytest.mark.parametrize(
    ("offsets", "write_ids", "error", "message"),
    [
        (0, None, TypeError, "offsets must be a list"),
        ([0, 0], None, ValueError, "got 2 for 1 keys"),
        ([-1], None, ValueError, "must not be negative"),
        ([0.0], None, TypeError, "must hold integers"),
        ([None], None, TypeError, "must hold integers"),
        ([2**64 - 1], None, ValueError, "64 bits"),
        ([[0]], None, ValueError, "2 pieces"),
        ([[0, 1]], None, ValueError, "overlap"),
        ([0], (0,), TypeError, "must be a list"),
        ([0], [0, 0], ValueError, "got 2 for 1 keys"),
    ],
)
def test_bad_ranges_are_refused(store, offsets, write_ids, error, message):
    store.put(["a"], [BLOCK])
    with pytest.raises(error, match=message):
        store.get_ranges(["a"], [[bytearray(2), bytearray(2)]], offsets, write_ids=write_ids)

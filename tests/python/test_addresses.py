import array

import numpy as np
import pytest
import torch
from support import OK, payload, read

from kvtier import Addresses

DATA = np.arange(64, dtype=np.uint8)
BASE = DATA.ctypes.data

LAYOUTS = {
    "a piece a key": ([0, 8], 2, None, [[0, 1], [8, 9]]),
    "a size a piece": ([0, 8], [1, 3], None, [[0], [8, 9, 10]]),
    "counts": ([0, 8, 4], [1, 2, 1], [2, 1], [[0, 8, 9], [4]]),
    "one count": ([0, 8, 4, 2], 1, 2, [[0, 8], [4, 2]]),
    "matrix": ([[0, 8], [4, 2]], 1, None, [[0, 8], [4, 2]]),
    "a size a column": ([[0, 8], [4, 2]], [1, 2], None, [[0, 8, 9], [4, 2, 3]]),
    "a size a row": ([[0, 8], [4, 2]], [[1], [2]], None, [[0, 8], [4, 5, 2, 3]]),
    "a size a cell": ([[0, 8], [4, 2]], [[1, 0], [2, 1]], None, [[0], [4, 5, 2]]),
}


@pytest.mark.parametrize(("offsets", "sizes", "counts", "blocks"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("convert", [np.asfortranarray, np.ndarray.tolist, torch.from_numpy])
def test_layouts_name_the_right_bytes(store, convert, offsets, sizes, counts, blocks):
    addresses = Addresses(convert(BASE + np.array(offsets)), sizes, counts)
    assert len(addresses) == 2
    assert store.put(["a", "b"], addresses) == [OK, OK]
    for key, block in zip("ab", blocks, strict=True):
        assert read(store, key, len(block)) == bytes(block)


@pytest.mark.parametrize(
    "sizes",
    [
        np.int32(3),
        torch.tensor(3),
        [np.uint8(3)],
        array.array("H", [3]),
        np.array([3, 9], "i1")[::2],
    ],
)
def test_integers_may_be_of_any_type(store, sizes):
    store.put(["a"], Addresses(array.array("Q", [BASE]), sizes))
    assert read(store, "a", 3) == bytes([0, 1, 2])


def test_sixty_thousand_pieces_move_between_two_layouts(any_store):
    layers, blocks, size = 120, 500, 64
    source = np.frombuffer(payload(0, layers * blocks * size), np.uint8).reshape(layers, blocks, -1)
    target = np.zeros((blocks, layers, size), np.uint8)
    keys = [str(block) for block in range(blocks)]
    grid = size * (np.arange(blocks)[:, None] + blocks * np.arange(layers))
    assert all(any_store.put(keys, Addresses(source.ctypes.data + grid, size)))
    rows = target.ctypes.data + layers * size * np.arange(blocks)
    assert all(any_store.get(keys, Addresses(rows, layers * size)))
    assert np.array_equal(target, source.transpose(1, 0, 2))


def test_ranges_can_be_read_into_addresses(store):
    store.put(["a", "b"], [DATA, DATA[::-1]])
    target = np.zeros(4, np.uint8)
    addresses = Addresses(target.ctypes.data + np.arange(4).reshape(2, 2), 1)
    assert all(store.get_ranges(["a", "b"], addresses, np.array([[9, 3], [0, 63]])))
    assert target.tolist() == [9, 3, 63, 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((BASE, 1), TypeError, "must be an array"),
        (("abc", 1), TypeError, "must be a list"),
        ((b"abc", 1), TypeError, "must hold integers"),
        ((np.array([BASE], float), 1), TypeError, "array of integers"),
        ((np.array([BASE], ">u8"), 1), TypeError, "byte order"),
        ((np.full((1, 1, 1), BASE), 1), ValueError, "more than 2 dimensions"),
        (([[[BASE]]], 1), ValueError, "more than 2 dimensions"),
        (([[BASE], [BASE, BASE]], 1), ValueError, "differ in length"),
        (([BASE, [BASE]], 1), ValueError, "differ in length"),
        (([0], 1), ValueError, "address 0x0"),
        (([2**64 - 1], 2), ValueError, "not memory"),
        (([2**64], 1), ValueError, "64 bits"),
        (([BASE], np.array([-1])), ValueError, "sizes must not be negative"),
        (([BASE] * 3, [1, 2]), ValueError, r"shape \(2\) do not broadcast"),
        (([BASE] * 3, 1, [1, 1]), ValueError, "cover 2 of the 3"),
        (([BASE] * 3, 1, 2), ValueError, "cover 2 of the 3"),
        (([BASE] * 3, 1, [2, 2**64 - 1, 2]), ValueError, "more than the 3"),
        (([BASE], 1, 0), ValueError, "at least 1"),
        (([[BASE]], 1, [1]), ValueError, "one-dimensional"),
    ],
)
def test_bad_arrays_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Addresses(*arguments)


def test_the_blocks_must_match_the_keys(store):
    with pytest.raises(ValueError, match="got 1 for 2 keys"):
        store.put(["a", "b"], Addresses([BASE], 1))

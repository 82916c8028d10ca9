"""Turns UMBP's lists of ranges and depths into kvtier's pieces and chains."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kvtier._native import Addresses

Row: TypeAlias = Sequence[int]
Rows: TypeAlias = Sequence[Row]


def are_alike(items: Sequence[object]) -> bool:
    return not items or items.count(items[0]) == len(items)


def as_lists(*tables: Any) -> list[Any]:
    """The code below compares rows and tells them apart by id(), which an array's do not allow."""
    return [table.tolist() if hasattr(table, "tolist") else _of_lists(table) for table in tables]


def _of_lists(table: Any) -> Any:
    if type(table) is list and set(map(type, table)) <= {list, tuple, int}:
        return table
    return [row.tolist() if hasattr(row, "tolist") else row for row in table]


def have_one_shape(keys: Sequence[str], *tables: Rows) -> bool:
    shapes = [list(map(len, table)) for table in tables]
    return len(shapes[0]) == len(keys) and are_alike(shapes)


def pieces(ptrs: Rows, sizes: Rows) -> Addresses:
    if ptrs and are_alike(sizes):
        return Addresses(ptrs, sizes[0])
    flat = itertools.chain.from_iterable
    return Addresses(list(flat(ptrs)), list(flat(sizes)), list(map(len, ptrs)))


def _arranger(object_size: int, sizes: Row, offsets: Row) -> Callable[[Row], Row] | None:
    """What puts a row in the order of its offsets, or None if it is so already."""
    if list(itertools.accumulate(sizes, initial=0)) == [*offsets, object_size]:
        return None
    order = sorted(range(len(sizes)), key=lambda index: (offsets[index], sizes[index]))
    if len(order) > 1:
        arrange: Callable[[Row], Row] = operator.itemgetter(*order)
        if list(itertools.accumulate(arrange(sizes), initial=0)) == [
            *arrange(offsets),
            object_size,
        ]:
            return arrange
    raise ValueError(f"the ranges of a put must cover its {object_size} bytes exactly once")


def whole_objects(object_sizes: Row, ptrs: Rows, sizes: Rows, offsets: Rows) -> Addresses:
    """Raises ValueError unless each object's ranges tile it."""
    if ptrs and are_alike(object_sizes) and are_alike(sizes) and are_alike(offsets):
        if arrange := _arranger(object_sizes[0], sizes[0], offsets[0]):
            return Addresses(list(map(arrange, ptrs)), arrange(sizes[0]))
        return Addresses(ptrs, sizes[0])
    # An engine passes the same few lists for all of its objects.
    layouts = list(zip(object_sizes, map(id, sizes), map(id, offsets), strict=True))
    examples = dict(zip(layouts, itertools.count()))
    arrangers = {
        layout: _arranger(object_sizes[at], sizes[at], offsets[at])
        for layout, at in examples.items()
    }
    if any(arrangers.values()):
        each = [arrangers[layout] or tuple for layout in layouts]
        ptrs = [arrange(row) for arrange, row in zip(each, ptrs, strict=True)]
        sizes = [arrange(row) for arrange, row in zip(each, sizes, strict=True)]
    return pieces(ptrs, sizes)


def check_arrays(keys: int, ptrs: Any, **others: Any) -> None:
    for name, array in {"ptrs": ptrs, **others}.items():
        if str(getattr(array, "dtype", None)) != "uint64":
            raise TypeError(f"{name} must be a NumPy array of uint64")
    if ptrs.ndim != 2 or len(ptrs) != keys:
        raise ValueError(
            f"ptrs has the shape {ptrs.shape}, but needs a row for each of {keys} keys"
        )
    for name, array in others.items():
        if array.shape not in (ptrs.shape, ptrs.shape[1:]):
            raise ValueError(f"{name} has the shape {array.shape}, and ptrs has {ptrs.shape}")

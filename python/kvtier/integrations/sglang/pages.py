"""Moves the pages of one of SGLang's pools to and from blocks, one block for each page."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sglang.srt.mem_cache.hicache_storage import l3_page_span

import kvtier
from kvtier.integrations import UnsupportedError
from kvtier.integrations.digest import digest

_log = logging.getLogger("kvtier")
_GEOMETRY = (
    *("layout", "dtype", "page_size", "storage_format_tag", "start_layer", "end_layer"),
    *("layer_num", "head_num", "head_dim", "v_head_dim", "kv_lora_rank", "qk_rope_head_dim"),
)


class Blocks:
    """A pool's share of the namespace. Pools that differ in any of `facts` share no block."""

    def __init__(self, *facts: object) -> None:
        self._prefix = digest(facts)[:32]

    def names(self, keys: Sequence[str]) -> list[str]:
        prefix = self._prefix
        return [prefix + key for key in keys]

    def lookup(self, store: kvtier.Store, keys: Sequence[str]) -> int:
        return store.lookup(self.names(keys))

    def contains(self, store: kvtier.Store, keys: Sequence[str]) -> list[bool]:
        return store.contains(self.names(keys))

    def read(
        self, store: kvtier.Store, keys: Sequence[str], buffers: Any, stream: Any = None
    ) -> list[bool]:
        return _succeeded(store.get(self.names(keys), buffers, stream=stream))

    def write(
        self,
        store: kvtier.Store,
        keys: Sequence[str],
        buffers: Any,
        parent: str | None,
        chain: bool = True,
        stream: Any = None,
    ) -> list[bool]:
        parent = self._prefix + parent if parent and chain else None
        return _succeeded(
            store.put(self.names(keys), buffers, parent=parent, chain=chain, stream=stream)
        )


class CopiedPages(Blocks):
    """A host pool's pages as the flat tensors that it copies them to and from."""

    def __init__(self, pool: Any, *facts: object) -> None:
        super().__init__("flat", *facts, geometry(pool))
        self._pool = pool

    def get(self, store: kvtier.Store, keys: Sequence[str], indices: torch.Tensor) -> list[bool]:
        found = [False] * len(keys)
        page = self._pool.get_dummy_flat_data_page()
        for index, start in enumerate(self._first_slots(indices, len(keys))):
            (found[index],) = self.read(store, keys[index : index + 1], [as_bytes(page)])
            if found[index]:
                self._pool.set_from_flat_data_page(start, page)
        return found

    def put(
        self,
        store: kvtier.Store,
        keys: Sequence[str],
        indices: torch.Tensor,
        parent: str | None,
        chain: bool,
    ) -> list[bool]:
        stored = []
        for key, start in zip(keys, self._first_slots(indices, len(keys)), strict=True):
            page = as_bytes(self._pool.get_data_page(start))
            stored += self.write(store, [key], [page], parent, chain)
            parent = key
        return stored

    def _first_slots(self, indices: torch.Tensor, count: int) -> list[int]:
        starts = _page_starts(self._pool)
        return [starts[page] for page in _page_numbers(starts, indices, count)]


class DirectPages(Blocks):
    """A host pool's pages where they lie.

    The pool lists a page's pieces with a Python loop. Each piece moves by a fixed stride from one
    page to the next, so it is asked about three pages, once, and the rest is arithmetic.
    """

    def __init__(self, pool: Any, *facts: object) -> None:
        self._pool = pool
        self._starts = _page_starts(pool)
        last = len(self._starts) - 1
        self._bases, self._sizes = self._ask(0)
        self._strides = self._ask(min(1, last))[0] - self._bases
        addresses, sizes = self._ask(last)
        if (addresses != self._bases + last * self._strides).any() or (sizes != self._sizes).any():
            raise UnsupportedError("its pages are not evenly spaced")
        self.page_bytes = int(self._sizes.sum())
        super().__init__("direct", *facts, geometry(pool), self._sizes.tolist())

    def get(self, store: kvtier.Store, keys: Sequence[str], indices: torch.Tensor) -> list[bool]:
        return self.read(store, keys, self.addresses(indices, len(keys)))

    def put(
        self,
        store: kvtier.Store,
        keys: Sequence[str],
        indices: torch.Tensor,
        parent: str | None,
        chain: bool,
    ) -> list[bool]:
        return self.write(store, keys, self.addresses(indices, len(keys)), parent, chain)

    def addresses(self, indices: torch.Tensor, count: int) -> kvtier.Addresses:
        table = np.multiply.outer(_page_numbers(self._starts, indices, count), self._strides)
        table += self._bases
        return kvtier.Addresses(table, self._sizes)

    def _ask(self, page: int) -> tuple[np.ndarray, np.ndarray]:
        indices = self._starts[page] + torch.arange(self._starts.step)
        addresses, sizes = map(np.hstack, self._pool.get_page_buffer_meta(indices))
        return addresses[sizes > 0], sizes[sizes > 0]


HostPages = CopiedPages | DirectPages


def host_pages(pool: Any, *facts: object) -> HostPages:
    """Returns the zero-copy way to move a pool's pages if it has one, or else the copying way."""
    try:
        pages = DirectPages(pool, *facts)
        if pages.page_bytes < _flat_page_bytes(pool):
            raise UnsupportedError("the pieces that it lists are not the whole page")
    except (AttributeError, NotImplementedError, ValueError) as error:
        _log.warning("kvtier: pages of %s take an extra copy: %s", type(pool).__name__, error)
        return CopiedPages(pool, *facts)
    return pages


def geometry(pool: Any) -> list[str]:
    return [type(pool).__name__, *(str(getattr(pool, name, None)) for name in _GEOMETRY)]


def as_bytes(page: torch.Tensor) -> torch.Tensor:
    return page.view(torch.uint8)


def _flat_page_bytes(pool: Any) -> int:
    try:
        return int(pool.get_dummy_flat_data_page().nbytes)
    except (NotImplementedError, ValueError):  # Some layouts have no flat form.
        return 0


def _page_starts(pool: Any) -> range:
    span = l3_page_span(pool)
    return range(0, pool.size - span + 1, span)


def _page_numbers(starts: range, indices: torch.Tensor, count: int) -> list[int]:
    """Raises ValueError for slots that are not pages of the pool, and would be wild pointers."""
    slots = indices.numpy(force=True)
    if len(slots) != count * starts.step:
        raise ValueError(f"{len(slots)} slots are not {count} pages of {starts.step}")
    return list(map(starts.index, slots[:: starts.step].tolist()))


def _succeeded(statuses: list[kvtier.Status]) -> list[bool]:
    ok = kvtier.Status.OK
    return [status is ok for status in statuses]

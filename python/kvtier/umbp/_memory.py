"""UMBP's host allocator, and the check that an address is memory that kvtier can reach."""

import bisect
import ctypes
import logging
import mmap
import secrets
from pathlib import Path

from kvtier import _native
from kvtier.umbp._enums import UMBPHostBufferBacking as Backing

_log = logging.getLogger("kvtier")
_MAP_HUGETLB, _MAP_HUGE_SHIFT = 0x40000, 26
_ORDINARY = {
    Backing.AnonymousHugetlb: Backing.Anonymous,
    Backing.AnonymousShmHugetlb: Backing.AnonymousShm,
}
_GPU_FILES = b"/dev/dri/", b"/dev/kfd"
# As in UMBP, a buffer lives until it is freed, whatever becomes of its handle.
_mappings: dict[int, mmap.mmap] = {}


class UMBPHostBufferHandle:
    def __init__(self) -> None:
        self._ptr = self._requested_size = self._mapped_size = self._alignment = 0
        self._backing = Backing.Anonymous

    ptr = property(lambda self: self._ptr)
    requested_size = property(lambda self: self._requested_size)
    mapped_size = property(lambda self: self._mapped_size)
    actual_backing = property(lambda self: self._backing)
    actual_alignment = property(lambda self: self._alignment)

    def __bool__(self) -> bool:
        return self._ptr != 0

    def __repr__(self) -> str:
        return f"<UMBPHostBufferHandle of {self._requested_size} bytes at {self._ptr:#x}>"


def _map(size: int, backing: Backing, page: int) -> mmap.mmap:
    shared = _ORDINARY.get(backing, backing) == Backing.AnonymousShm
    flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
    if backing in _ORDINARY:
        if page <= mmap.PAGESIZE or page.bit_count() != 1:
            raise ValueError(f"{page} is not the size of a huge page")
        flags |= _MAP_HUGETLB | (page.bit_length() - 1) << _MAP_HUGE_SHIFT
    return mmap.mmap(-1, -(-size // page) * page, flags)


class UMBPHostMemAllocator:
    def alloc(
        self,
        size: int,
        backing: Backing = Backing.Anonymous,
        hugepage_size: int = 2 << 20,
        numa_node: int = -1,
        prefault: bool = True,
    ) -> UMBPHostBufferHandle:
        """Gives a falsy handle on failure. Ordinary pages stand in for huge ones."""
        handle = UMBPHostBufferHandle()
        page = hugepage_size if backing in _ORDINARY else mmap.PAGESIZE
        try:
            mapping = _map(size, backing, page)
        except (OSError, OverflowError, ValueError):
            if backing in _ORDINARY:
                return self.alloc(size, _ORDINARY[backing], hugepage_size, numa_node, prefault)
            return handle
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        if not _native.place_memory(address, len(mapping), numa_node, bool(prefault)):
            _log.warning("kvtier: cannot bind a host buffer to NUMA node %d", numa_node)
        _mappings[address] = mapping
        handle._ptr, handle._requested_size, handle._mapped_size = address, size, len(mapping)
        handle._backing, handle._alignment = Backing(backing), page
        return handle

    def free(self, handle: UMBPHostBufferHandle) -> None:
        address, handle._ptr = handle._ptr, 0
        handle._requested_size = handle._mapped_size = 0
        if (mapping := _mappings.pop(address, None)) is not None:
            mapping.close()


def _host_bounds() -> list[int]:
    """The start and end of each run of addresses that the CPU can read and no GPU backs."""
    bounds: list[int] = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, *_, name = line.split(maxsplit=5)
        if not permissions.startswith(b"r") or name.startswith(_GPU_FILES):
            continue
        start, end = (int(text, 16) for text in span.split(b"-"))
        if bounds and bounds[-1] == start:
            bounds[-1] = end
        else:
            bounds += start, end
    return bounds


def _why_not_cuda(store: _native.Store, address: int, size: int) -> str:
    try:
        # With a stream, a get insists on CUDA memory. It misses, and so writes nothing.
        store.get([secrets.token_bytes(16)], _native.Addresses([address], [size]), stream=0)
    except ValueError as error:
        return str(error)
    return ""


class Reach:
    """Tells host and CUDA memory from what a copy would crash on, such as an AMD GPU's."""

    def __init__(self) -> None:
        # An address is inside if an odd number of these are not above it.
        self.host: list[int] = []
        self._gpu: dict[int, int] = {}  # The end of each registered range, by its start.
        self._saw_gpu = False

    def check(self, store: _native.Store, address: int, size: int) -> bool:
        """Returns whether the memory is a GPU's. Raises StoreError if it is out of reach."""
        end = address + size
        if any(start <= address and end <= stop for start, stop in list(self._gpu.items())):
            return True
        if self._saw_gpu and not _why_not_cuda(store, address, size):  # Far cheaper than the maps.
            return True
        host = self.host = _host_bounds()
        index = bisect.bisect(host, address)
        if index % 2 and end <= host[index]:
            return False
        if reason := _why_not_cuda(store, address, size):
            raise _native.StoreError(
                f"the {size} bytes at {address:#x} are neither host memory nor an NVIDIA GPU's, "
                f"and kvtier cannot reach another GPU's; use the engine's host cache ({reason})"
            )
        self._saw_gpu = True
        return True

    def register(self, store: _native.Store, address: int, size: int) -> None:
        if self.check(store, address, size):
            self._gpu[address] = address + size

    def forget(self, address: int) -> None:
        self._gpu.pop(address, None)

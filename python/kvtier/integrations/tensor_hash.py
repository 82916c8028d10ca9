"""Hashes every byte of a model's tensors at about the speed of reading them.

Nothing cheaper is safe. A write through `.data`, NumPy or a mapped checkpoint file moves neither a
tensor's version counter nor its address, and a sample misses an edit to a single row.
"""

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import xxhash

# Host tensors are cut into spans of this size so that threads share them evenly.
_SPAN_BYTES = 8 << 20
# A device folds each row of this size into 8 bytes, and only those cross to the host.
_ROW_BYTES = 16 << 10
_ROWS_PER_STEP = 4096  # Bounds the device's scratch memory, at 128 MiB.
# Before that, an int8 matrix product folds each line of this size into this many 32-bit sums.
_LINE_BYTES, _LINE_SUMS = 4 << 10, 8
_TILE_BYTES = 32 * _LINE_BYTES  # cuBLAS takes only some shapes.


def hash_tensors(tensors: Sequence[torch.Tensor]) -> str:
    """Returns a digest of the bytes of dense tensors. Shapes and dtypes are left to the caller."""
    # Device work stays on this thread, whose stream orders it after the caller's own writes.
    sources = [tensor for tensor in tensors if tensor.is_cpu]
    if elsewhere := [tensor for tensor in tensors if not tensor.is_cpu]:
        sources.append(fold_on_device(elsewhere))
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(functools.partial(_hash_share, sources, threads), range(threads))
        spans = sorted(span for share in shares for span in share)
    return hashlib.sha256(b"".join(digest for _, _, digest in spans)).hexdigest()


def _hash_share(
    tensors: Sequence[torch.Tensor], threads: int, thread: int
) -> list[tuple[int, int, bytes]]:
    """Hashes one thread's spans, and labels each with its tensor's index and its offset."""
    spans = []
    for index, tensor in enumerate(tensors):
        offsets = range(0, tensor.nbytes, _SPAN_BYTES)[(thread + index) % threads :: threads]
        dense = tensor.contiguous() if offsets else tensor
        for offset in offsets:
            # Tensor.numpy() would leave the storage unable to resize for good.
            span = ctypes.c_char * min(_SPAN_BYTES, dense.nbytes - offset)
            view = memoryview(span.from_address(dense.data_ptr() + offset))
            spans.append((index, offset, xxhash.xxh3_128_digest(view)))
    return spans


def fold_on_device(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Shrinks tensors where they lie, and returns the result as host bytes.

    Each step is a product with fixed random numbers. Integer sums are the same in any order, and a
    change to a row keeps its sum with a chance under 2^-32. Only the end waits for a device.
    """
    home = tensors[0].device
    folded: list[torch.Tensor] = []
    waiting: list[torch.Tensor] = []
    waiting_bytes = 0
    for index, tensor in enumerate(tensors, 1):
        data = tensor.detach().contiguous().view(-1).view(torch.uint8)
        if data.data_ptr() % 16:
            data = data.clone()
        for part in _fold_lines(data) if _multiplies_bytes(data.device) else _fold_rows(data):
            waiting.append(part.to(home))
            waiting_bytes += part.nbytes
        if waiting_bytes >= _ROW_BYTES * _ROWS_PER_STEP // 2 or index == len(tensors):
            folded.append(torch.cat(_fold_rows(torch.cat(waiting))))
            waiting, waiting_bytes = [], 0
    return torch.cat(folded).cpu()


def _fold_lines(data: torch.Tensor) -> list[torch.Tensor]:
    """Shrinks bytes 128 times. It reads them once, where `_fold_rows` moves five times as many."""
    whole = data.nbytes - data.nbytes % _TILE_BYTES
    if not whole:
        return [data]
    lines = data[:whole].view(torch.int8).view(-1, _LINE_BYTES)
    sums = torch._int_mm(lines, _line_multipliers(data.device)).view(-1).view(torch.uint8)
    return [sums] if whole == data.nbytes else [sums, data[whole:]]


def _fold_rows(data: torch.Tensor) -> list[torch.Tensor]:
    """Shrinks bytes 2,048 times, with operations that every device has."""
    whole = data.nbytes - data.nbytes % _ROW_BYTES
    rows = data[:whole].view(torch.int32).view(-1, _ROW_BYTES // 4)
    multipliers = _noise(data.device).view(torch.int64)
    steps = torch.split(rows, _ROWS_PER_STEP)
    return [*((step * multipliers).sum(1).view(torch.uint8) for step in steps), data[whole:]]


@functools.cache
def _multiplies_bytes(device: torch.device) -> bool:
    """Whether the device has an exact int8 matrix product, which torch does not promise."""
    cpu = torch.device("cpu")
    lines = _noise(cpu).repeat(_TILE_BYTES // _noise(cpu).nbytes).view(-1, _LINE_BYTES)
    try:
        (sums,) = _fold_lines(lines.to(device).view(-1).view(torch.uint8))
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError):
        return False
    expected = lines.int() @ _line_multipliers(cpu).int()
    return torch.equal(sums.cpu().view(torch.int32), expected.view(-1))


@functools.cache
def _line_multipliers(device: torch.device) -> torch.Tensor:
    return _noise(device).view(_LINE_SUMS, _LINE_BYTES).t()


@functools.cache
def _noise(device: torch.device) -> torch.Tensor:
    noise = bytearray(hashlib.shake_128(b"kvtier").digest(2 * _ROW_BYTES))
    return torch.frombuffer(noise, dtype=torch.int8).to(device)

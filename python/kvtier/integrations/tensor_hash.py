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


def hash_tensors(tensors: Sequence[torch.Tensor]) -> str:
    """Returns a digest of the bytes of dense tensors. Shapes and dtypes are left to the caller."""
    # Device work stays on this thread, whose stream orders it after the caller's own writes.
    sources = [tensor if tensor.is_cpu else fold_on_device(tensor) for tensor in tensors]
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


def fold_on_device(tensor: torch.Tensor) -> torch.Tensor:
    """Shrinks a tensor 2,048 times where it lies, and returns the result as host bytes.

    Each row of 32-bit words is multiplied by fixed random 64-bit numbers and summed. Integer sums
    are the same in any order, and a change to a row keeps its sum with a chance under 2^-32.
    """
    data = tensor.detach().contiguous().view(-1).view(torch.uint8)
    if data.storage_offset() % 4:
        data = data.clone()
    whole = len(data) - len(data) % _ROW_BYTES
    rows = data[:whole].view(torch.int32).view(-1, _ROW_BYTES // 4)
    multipliers = _multipliers(data.device)
    steps = torch.split(rows, _ROWS_PER_STEP)
    sums = [(step * multipliers).sum(1).view(torch.uint8) for step in steps]
    return torch.cat([*sums, data[whole:]]).cpu()


@functools.cache
def _multipliers(device: torch.device) -> torch.Tensor:
    noise = bytearray(hashlib.shake_128(b"kvtier").digest(2 * _ROW_BYTES))
    return torch.frombuffer(noise, dtype=torch.int64).to(device)

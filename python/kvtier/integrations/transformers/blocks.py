"""Moves blocks between a store and the cache's tensors.

Each tensor is (1, heads, tokens, width). A block holds, for each layer's keys and then its values,
and for each head, that head's rows for the block's tokens.
"""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import kvtier

# The most memory that passing blocks through another device takes, unless one block is larger.
_STAGING_BYTES = 256 << 20


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """One layer's keys or values, apart from their length."""

    heads: int
    width: int
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "TensorSpec":
        return cls(tensor.shape[1], tensor.shape[3], tensor.dtype, tensor.device)

    def empty(self, tokens: int) -> torch.Tensor:
        return torch.empty(1, self.heads, tokens, self.width, dtype=self.dtype, device=self.device)


def describe_layout(specs: Sequence[TensorSpec]) -> str:
    """Names the order and the sizes of a block's pieces."""
    names = (f"{spec.heads}x{spec.width} {spec.dtype} {spec.device.type}" for spec in specs)
    runs = (f"{len(list(run))} of {name}" for name, run in itertools.groupby(names))
    return f"layer,kv,head,token,width: {', '.join(runs)}"


def read_blocks(
    store: kvtier.Store,
    keys: Sequence[bytes],
    tensors: Sequence[torch.Tensor],
    block_tokens: int,
    meanwhile: Callable[[], object] | None = None,
) -> int:
    """Fills contiguous tensors from their start. Returns how many leading blocks were read.

    `meanwhile` is called, on this thread, while the first batch is in flight.
    """
    hub = _hub(tensors)
    for batch in _batches(range(len(keys)), tensors, block_tokens):
        targets = _slices(tensors, batch, block_tokens)
        landings = [t if _lies_on(t, hub) else torch.empty_like(t, device=hub) for t in targets]
        get = functools.partial(
            store.get,
            keys[batch.start : batch.stop],
            _addresses(landings, block_tokens),
            stream=_stream(hub),
        )
        statuses = _overlap(get, meanwhile) if meanwhile and not batch.start else get()
        for target, landing in zip(targets, landings, strict=True):
            if landing is not target:
                target.copy_(landing)
        if not all(statuses):
            return batch.start + _leading_ok(statuses)
    return len(keys)


def write_blocks(
    store: kvtier.Store, keys: Sequence[bytes], tensors: Sequence[torch.Tensor], block_tokens: int
) -> int:
    """Writes the blocks that the store lacks, and returns how many it took.

    It stops at a failure, since no restore could reach the blocks after it.
    """
    hub = _hub(tensors)
    written = 0
    for run in _missing_runs(store.contains(keys)):
        for batch in _batches(run, tensors, block_tokens):
            sources = [_rows_on(t, hub) for t in _slices(tensors, batch, block_tokens)]
            statuses = store.put(
                keys[batch.start : batch.stop],
                _addresses(sources, block_tokens),
                parent=keys[batch.start - 1] if batch.start else None,
                stream=_stream(hub),
            )
            written += sum(map(bool, statuses))
            if not all(statuses):
                return written
    return written


def _hub(tensors: Sequence[torch.Tensor]) -> torch.device:
    """The device that blocks pass through, since a block's pieces must all lie in one place."""
    gpus = (tensor.device for tensor in tensors if tensor.is_cuda and _in_reach(tensor.device))
    return next(gpus, torch.device("cpu"))


@functools.cache
def _in_reach(gpu: torch.device) -> bool:
    """False for ROCm's devices, which torch also calls "cuda", and in a build without GPU code."""
    tier = {"name": "probe", "type": "memory", "enabled": True, "capacity_gb": 2**-10}
    with kvtier.open({"storage": {"tiers": [tier], "fallback_local": {"enabled": False}}}) as store:
        try:
            store.get(["probe"], [torch.empty(1, device=gpu)])
        except ValueError as error:
            logging.getLogger("kvtier").warning("%s is reached through the host: %s", gpu, error)
            return False
    return True


def _lies_on(tensor: torch.Tensor, hub: torch.device) -> bool:
    return tensor.device == hub


def _stream(hub: torch.device) -> int | None:
    return torch.cuda.current_stream(hub).cuda_stream if hub.type == "cuda" else None


def _rows_on(tensor: torch.Tensor, hub: torch.device) -> torch.Tensor:
    """Returns the tensor, copied only if a head's rows are not one run of the hub's memory."""
    if _lies_on(tensor, hub) and tensor[0, 0].is_contiguous():
        return tensor
    return tensor.contiguous().to(hub)


def _overlap(
    get: Callable[[], list[kvtier.Status]], meanwhile: Callable[[], object]
) -> list[kvtier.Status]:
    # Unlike a wait for a submitted get, a join cannot be cut short by closing the store.
    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(get)
        meanwhile()
        return statuses.result()


def _leading_ok(statuses: Sequence[kvtier.Status]) -> int:
    return len(list(itertools.takewhile(bool, statuses)))


def _missing_runs(present: Sequence[bool]) -> Iterator[range]:
    start = 0
    for is_present, run in itertools.groupby(present):
        stop = start + len(list(run))
        if not is_present:
            yield range(start, stop)
        start = stop


def _batches(blocks: range, tensors: Sequence[torch.Tensor], block_tokens: int) -> list[range]:
    """Splits blocks so that each batch fits the staging memory, where any is needed."""
    hub = _hub(tensors)
    if all(_lies_on(tensor, hub) for tensor in tensors):
        return [blocks]
    block_bytes = sum(tensor[:, :, :block_tokens].nbytes for tensor in tensors)
    step = max(1, _STAGING_BYTES // block_bytes)
    return [blocks[start : start + step] for start in range(0, len(blocks), step)]


def _slices(
    tensors: Sequence[torch.Tensor], blocks: range, block_tokens: int
) -> list[torch.Tensor]:
    # Unlike a slice, narrow() fails on a tensor that is too short.
    start, length = blocks.start * block_tokens, len(blocks) * block_tokens
    return [tensor.detach().narrow(2, start, length) for tensor in tensors]


def _addresses(tensors: Sequence[torch.Tensor], block_tokens: int) -> kvtier.Addresses:
    """Returns a table of blocks by pieces, for tensors that each hold the same blocks."""
    heads = [t.shape[1] for t in tensors]
    firsts = np.concatenate(
        [t.data_ptr() + np.arange(t.shape[1]) * t.stride(1) * t.itemsize for t in tensors]
    )
    sizes = np.repeat([block_tokens * t.shape[3] * t.itemsize for t in tensors], heads)
    blocks = np.arange(tensors[0].shape[2] // block_tokens)
    return kvtier.Addresses(firsts + np.outer(blocks, sizes), sizes)

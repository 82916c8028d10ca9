"""Where the bytes of each of vLLM's pages lie on one rank."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

import kvtier
from kvtier.integrations import UnsupportedError

_PLAIN_ATTENTION = frozenset({"AttentionSpec", "FullAttentionSpec", "MLAAttentionSpec"})


def layer_specs(group: Any) -> Mapping[str, Any]:
    """The spec of each layer in a KV cache group, which releases keep in different places."""
    for holder in (group, getattr(group, "kv_cache_spec", None)):
        if hasattr(holder, "kv_cache_specs"):
            return dict(holder.kv_cache_specs)  # type: ignore[union-attr]
    return dict.fromkeys(group.layer_names, group.kv_cache_spec)


class Pages:
    """The pieces of a page in every layer, found from the tensors' strides and kept opaque.

    Raises:
        UnsupportedError: The tensors are not pages of plain attention that the store can reach.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor], specs: Mapping[str, Any]) -> None:
        self._layers: list[torch.Tensor] = []  # Bytes, by page first.
        described = []
        for name, spec in specs.items():
            layer = _by_page(name, tensors[name], spec)
            if all(layer.data_ptr() != other.data_ptr() for other in self._layers):
                self._layers.append(layer)  # Layers that share a cache have one tensor.
            described.append((name, str(tensors[name].dtype), layer.shape[1:], _order(layer)))
        devices = {layer.device for layer in self._layers}
        self.device = devices.pop()
        if devices or self.device.type not in ("cpu", "cuda") or torch.version.hip:
            raise UnsupportedError("the KV cache must be all in host memory or on one NVIDIA GPU")
        self.layout = repr(described)

        pieces: list[list[int]] = []  # The address in page 0, the size, and the step to page 1.
        for layer in self._layers:
            offsets, size = _runs(layer)
            for address in (layer.data_ptr() + offset for offset in offsets):
                if pieces and (sum(pieces[-1][:2]), pieces[-1][2]) == (address, layer.stride(0)):
                    pieces[-1][1] += size
                else:
                    pieces.append([address, size, layer.stride(0)])
        self._starts, self._sizes, self._steps = np.array(pieces, np.int64).T.copy()
        self._count = min(len(layer) for layer in self._layers)

    def addresses(self, pages: Sequence[int]) -> kvtier.Addresses:
        numbers = np.array(pages, np.int64)
        if numbers.min() < 0 or numbers.max() >= self._count:
            raise ValueError(f"a page lies outside the {self._count} of the KV cache")
        table = np.multiply.outer(numbers, self._steps)
        table += self._starts
        return kvtier.Addresses(table, self._sizes)

    def wipe(self, pages: Sequence[int]) -> None:
        """Zeroes pages. Kernels read the unused end of a page, where a stray NaN would spread."""
        with torch.inference_mode():
            index = torch.tensor(pages, device=self.device)
            for layer in self._layers:
                layer.index_fill_(0, index, 0)
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()


def _by_page(name: str, tensor: torch.Tensor, spec: Any) -> torch.Tensor:
    """Views (kernel block, head, token, item) as (page, kernel block, head, token, byte)."""
    if type(spec).__name__ not in _PLAIN_ATTENTION or getattr(spec, "non_causal", False):
        raise UnsupportedError(f"{name} has a {type(spec).__name__}, and not causal attention")
    if tensor.dim() != 4 or spec.block_size % tensor.shape[2] or tensor.stride(3) != 1:
        raise UnsupportedError(f"{name} has a cache of the unknown shape {tuple(tensor.shape)}")
    parts = spec.get_num_kernel_states(spec.block_size) // tensor.shape[2]
    return torch.unflatten(tensor.view(torch.uint8), 0, (-1, parts))


def _order(layer: torch.Tensor) -> list[int]:
    """A page's dimensions as they lie in memory, innermost first."""
    return sorted((d for d in range(1, layer.dim()) if layer.shape[d] > 1), key=layer.stride)


def _runs(layer: torch.Tensor) -> tuple[list[int], int]:
    """The offsets of a page's contiguous runs, and the size of each."""
    offsets, size = [0], 1
    for dim in _order(layer):
        if len(offsets) == 1 and layer.stride(dim) == size:
            size *= layer.shape[dim]
        else:
            offsets = [i * layer.stride(dim) + o for i in range(layer.shape[dim]) for o in offsets]
    return offsets, size

"""Describes a torch model by what it holds now, not by where it came from."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import logging
import os
import re
import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from kvtier.integrations import UnsupportedError

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_DESCRIBED_BY_REPR = (
    *_SCALARS,
    enum.Enum,
    range,
    slice,
    os.PathLike,
    re.Pattern,
    logging.Logger,
    types.ModuleType,
    np.generic,
    torch.dtype,
    torch.finfo,
    torch.iinfo,
)
# What every module has: hook tables and flags. The parameters, buffers and children are kept.
_MODULE_PLUMBING = frozenset(vars(torch.nn.Module())) - {"_parameters", "_buffers", "_modules"}


@dataclasses.dataclass(frozen=True)
class ModelState:
    """A model, split into its tensors and a digest of all the rest."""

    settings: str
    tensors: list[torch.Tensor]  # Dense, each once, in an order that `settings` fixes.


def read_state(model: torch.nn.Module, ignored: Collection[str] = ()) -> ModelState:
    """Walks everything that the model refers to, apart from attributes named in `ignored`.

    It knows no library by name. An adapter's scale, the choice of adapter and a quantiser's tables
    are all attributes of some module, so they are covered along with those not yet invented. Equal
    models give equal states in any process.

    Raises:
        UnsupportedError: Part of the model cannot be read, so a change to it would go unseen.
    """
    walker = _Walker(ignored)
    walker.visit(model, "model")
    settings = hashlib.sha256(repr(walker.facts).encode()).hexdigest()
    return ModelState(settings, walker.tensors)


def precision(device_types: Collection[str]) -> str:
    """Describes this thread's settings that change the precision of a forward pass."""
    autocast = [
        f"{device}:{torch.get_autocast_dtype(device)}"
        for device in sorted(device_types)
        if torch.is_autocast_enabled(device)
    ]
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    return f"autocast={autocast} matmul={[backend.fp32_precision for backend in backends]}"


class _Walker:
    """Flattens an object graph into a list of plain facts."""

    def __init__(self, ignored: Collection[str]) -> None:
        self.facts: list[object] = []
        self.tensors: list[torch.Tensor] = []
        self._ignored = _MODULE_PLUMBING.union(ignored)
        # Holding each object keeps a temporary's id from being used again.
        self._seen: dict[int, tuple[int, object]] = {}

    def visit(self, value: Any, name: object) -> None:
        if type(value) in _SCALARS:
            self.facts.append(value)
        elif isinstance(value, list | tuple):
            self.facts.append(("list", len(value)))
            for item in value:
                self.visit(item, name)
        elif isinstance(value, dict | types.MappingProxyType):
            self._visit_items(value)
        elif isinstance(value, set | frozenset):
            self.visit(sorted(value, key=repr), name)
        elif id(value) in self._seen:
            self.facts.append(("seen", self._seen[id(value)][0]))
        elif isinstance(value, _DESCRIBED_BY_REPR):
            self.facts.append(("repr", repr(value)))
        elif isinstance(value, torch.device):
            self.facts.append(("device", value.type))
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(value, name)

    def _visit_items(self, items: Mapping[Any, Any], ignored: Collection[str] = ()) -> None:
        # Sorted, because a dict that was filled from a set has another order in each process.
        keys = sorted([key for key in items if key not in ignored], key=str)
        self.facts.append(("dict", keys))
        for key in keys:
            self.visit(items[key], key)

    def _visit_object(self, value: Any, name: object) -> None:
        if isinstance(value, type):
            self.facts.append(("class", value.__module__, value.__qualname__))
            if issubclass(value, torch.nn.Module):
                self._visit_code(value.forward, name)
        elif isinstance(value, functools.partial):
            self.visit([value.func, value.args, value.keywords], name)
        elif inspect.isroutine(value):
            self._visit_code(value, name)
        elif isinstance(value, np.ndarray):
            self._visit_tensor(torch.tensor(value), name)
        elif hasattr(value, "__dict__") and not isinstance(value, torch.ScriptObject):
            self.visit(type(value), name)
            if isinstance(value, torch.Tensor):
                self._visit_tensor(value, name)
            elif isinstance(value, torch.nn.Module):
                self.facts.append(list(value._modules))  # Children run in this order.
            self._visit_items(vars(value), self._ignored)
        else:
            raise UnsupportedError(
                f"the model's attribute {name!r} is a {type(value).__name__}, whose contents "
                "cannot be read, so a change to it would go unseen"
            )

    def _visit_code(self, function: Any, name: object) -> None:
        """Covers a function that was patched, or edited between runs, under the same name."""
        self.facts.append(("function", getattr(function, "__qualname__", None)))
        if code := getattr(function, "__code__", None):
            constants = [constant for constant in code.co_consts if type(constant) in _SCALARS]
            self.facts.append((code.co_code, code.co_names, constants))
        for cell in getattr(function, "__closure__", None) or ():
            # A patch's settings are captured; the rest of a closure may lead anywhere.
            captured = None if cell == types.CellType() else cell.cell_contents
            if type(captured) in _SCALARS or isinstance(captured, torch.Tensor):
                self.visit(captured, name)
        if hasattr(function, "__wrapped__"):
            self._visit_code(function.__wrapped__, name)

    def _visit_tensor(self, tensor: torch.Tensor, name: object) -> None:
        self.facts.append((tuple(tensor.shape), tensor.dtype, tensor.device.type))
        if hasattr(tensor, "__tensor_flatten__"):  # A wrapper, as quantisers use, has no bytes.
            inner, context = tensor.__tensor_flatten__()
            self.visit([[getattr(tensor, part) for part in inner], context], name)
        elif tensor.is_meta:
            raise UnsupportedError(
                f"the tensor {name!r} is offloaded or on the meta device, so it cannot be read"
            )
        elif tensor.layout != torch.strided or tensor.is_quantized:
            raise UnsupportedError(f"the tensor {name!r} is sparse or packed, so it cannot be read")
        else:
            self.tensors.append(tensor)

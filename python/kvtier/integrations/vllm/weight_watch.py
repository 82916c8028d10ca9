"""Notices a live update of a worker's weights, of which vLLM tells a connector nothing."""

import collections
import functools
import threading
from collections.abc import Callable

import torch
from vllm.model_executor.model_loader.reload.layerwise import LAYERWISE_INFO

from kvtier.integrations import UnsupportedError

_SAMPLE_ITEMS = 16
_KV_SCALES = ("_k_scale", "_v_scale")


class WeightWatch:
    """Watches the models of this process for each of three ways to change them.

    - A checkpoint arrives through the model's `load_weights`, which is wrapped here to tell.
    - `reload_weights` in kernel format advances the version of each tensor that it writes.
    - A write through `.data` leaves no sign. A sample of each tensor shows one that touches all of
      it, as training does.

    `experts_move` leaves out the experts' tensors, for an engine that shuffles them between ranks.
    """

    def __init__(self, *, experts_move: bool) -> None:
        modules = list(LAYERWISE_INFO)  # vLLM records every module of each model that it builds.
        weights = [
            weight
            for module in modules
            if not (experts_move and hasattr(module, "expert_map_manager"))
            for weight in _weights_of(module)
            if weight.numel() and not weight.is_meta
        ]
        if not weights:
            raise UnsupportedError("the model's loader hides its weights, and so any update")
        self._loaded = threading.Event()
        for module in modules:
            if hasattr(module, "load_weights"):
                module.load_weights = _telling(module.load_weights, self._loaded)
        # A detached tensor shares the version, and reads it faster than vLLM's own classes do.
        self._versioned = [weight.detach() for weight in weights if not weight.is_inference()]
        self._samples: dict[torch.device, list[torch.Tensor]] = {}
        plain = {id(each): each.data for each in weights if type(each.data) is torch.Tensor}
        # Offloaded layers take turns in one buffer, which so changes with every step.
        users = collections.Counter(data.data_ptr() for data in plain.values())
        for data in plain.values():
            if data.is_contiguous() and users[data.data_ptr()] == 1:
                sample = data.view(-1)[data.numel() // 2 :][:_SAMPLE_ITEMS]
                self._samples.setdefault(data.device, []).append(sample.view(torch.uint8))
        self._first = self._look()

    def changed(self) -> bool:
        """It may wait for a GPU, so call it off the engine's thread."""
        return self._loaded.is_set() or self._look() != self._first

    def _look(self) -> tuple[int, list[bytes]]:
        samples = [torch.cat(each).cpu().numpy().tobytes() for each in self._samples.values()]
        return sum(weight._version for weight in self._versioned), samples


def _weights_of(module: torch.nn.Module) -> list[torch.Tensor]:
    scales = (each for name, each in module.named_buffers(recurse=False) if name in _KV_SCALES)
    return [*module.parameters(recurse=False), *scales]


def _telling(call: Callable[..., object], called: threading.Event) -> Callable[..., object]:
    @functools.wraps(call)
    def tell(*args: object, **kwargs: object) -> object:
        called.set()
        return call(*args, **kwargs)

    return tell

"""Notices a live update of a worker's weights, of which vLLM tells a connector nothing."""

import torch
from vllm.model_executor.model_loader.reload.layerwise import LAYERWISE_INFO

from kvtier.integrations import UnsupportedError

_SAMPLE_ITEMS = 16


class WeightWatch:
    """Watches the models of this process for each of three ways to change them.

    - `reload_weights` from a checkpoint renews the record that vLLM keeps of each module.
    - `reload_weights` in kernel format advances the version of each tensor that it writes.
    - `load_weights`, called by a worker extension, leaves no sign. A sample of each tensor shows
      an update that touches all of it, as training does.

    `experts_move` leaves out the experts, for an engine that shuffles them between ranks.
    """

    def __init__(self, *, experts_move: bool) -> None:
        modules = dict(LAYERWISE_INFO)
        weights = [
            weight
            for module in modules
            for weight in module.parameters(recurse=False)
            if weight.numel() and not weight.is_meta
            if not (experts_move and hasattr(module, "expert_map_manager"))
        ]
        if not weights:
            raise UnsupportedError("the model's loader hides its weights, so an update would too")
        self._records = [(record, record.loaded_weights) for record in modules.values()]
        self._versioned = [weight for weight in weights if not weight.is_inference()]
        self._samples: dict[torch.device, list[torch.Tensor]] = {}
        for weight in weights:
            if type(data := weight.data) is torch.Tensor and data.is_contiguous():
                sample = data.view(-1)[data.numel() // 2 :][:_SAMPLE_ITEMS]
                self._samples.setdefault(data.device, []).append(sample.view(torch.uint8))
        self._first = self._look()

    def changed(self) -> bool:
        """It may wait for a GPU, so call it off the engine's thread."""
        renewed = any(record.loaded_weights is not first for record, first in self._records)
        return renewed or self._look() != self._first

    def _look(self) -> tuple[int, list[bytes]]:
        samples = [torch.cat(each).cpu().numpy().tobytes() for each in self._samples.values()]
        return sum(weight._version for weight in self._versioned), samples

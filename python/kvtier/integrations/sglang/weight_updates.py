"""Notices live weight updates, of which SGLang tells a storage backend nothing."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

_log = logging.getLogger("kvtier")
# Updates from tensors, a process group or a platform's transport all follow begin_weight_update.
_UPDATES = ("begin_weight_update", "update_weights_from_disk", "update_weights_from_ipc")

begun = threading.Event()


@functools.cache
def watch() -> None:
    """From now on, sets `begun` before any update touches the weights."""
    from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
    from sglang.srt.model_executor.weight_checker import WeightChecker

    for name in _UPDATES:
        setattr(WeightUpdater, name, _announced(getattr(WeightUpdater, name)))
    # /weights_checker can fill the weights with noise, to test the update that should follow.
    WeightChecker._reset_tensors = _announced(WeightChecker._reset_tensors)


def _announced(update: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update)
    def announce_and_update(*arguments: Any, **options: Any) -> Any:
        if not begun.is_set():
            begun.set()
            _log.warning(
                "kvtier: running uncached until a restart: the weights are being updated, "
                "and a page does not say which weights computed it"
            )
        return update(*arguments, **options)

    return announce_and_update

"""One model of an LMCache server, and the namespace that its keys leave out."""

import importlib.metadata
import re
import time
from pathlib import Path

import kvtier
from kvtier._config import ConfigLike
from kvtier.integrations import UnsupportedError
from kvtier.integrations.checkpoint import checkpoint_stamp, find_checkpoint, fingerprint_checkpoint
from kvtier.integrations.connection import Connection

_RECHECK_S = 1.0  # No engine loads new weights and answers a request sooner.
_UNKEYED = {
    r"enable[-_]lora|lora[-_](modules|paths)": "LMCache's keys do not cover a LoRA's weights",
    r"enable[-_]prompt[-_]embeds": "LMCache's keys do not cover prompt embeddings",
    r"weight[-_]transfer": "LMCache is not told of a live weight update",
    r"load[-_]format\W+dummy": "dummy weights are not those of the checkpoint",
}


class Model:
    """Has a store while the weights on disk are those that it fingerprinted.

    The engine is another process, and tells LMCache only its model's name and its cache's layout.
    So the operator states the rest of what decides the bytes, as `engine_settings`.
    """

    def __init__(
        self,
        name: str,
        config: ConfigLike,
        *,
        engine_settings: str,
        weights_id: str | None = None,
        path: str | None = None,
        revision: str | None = None,
    ) -> None:
        given = {"weights_id": weights_id, "path": path, "revision": revision}
        texts = {key: value for key, value in given.items() if value is not None}
        for option, value in (texts | {"engine_settings": engine_settings}).items():
            if not isinstance(value, str) or not value.strip():
                raise ValueError(f"{option} must be a string that is not empty, not {value!r}")
        self._name = name
        self._settings = " ".join(engine_settings.split())
        self._weights_id = weights_id
        self._source = path or name, revision
        self._stamp: object = None
        self._checked_at = -_RECHECK_S
        self._changed = False
        self.connection = Connection(config, self._namespace)

    def store(self) -> kvtier.Store | None:
        """Returns the store, or None while there is none.

        Raises:
            UnsupportedError: The weights have changed, so nobody knows which an engine has.
        """
        store = self.connection.store
        if store and self._stamp and (now := time.monotonic()) - self._checked_at >= _RECHECK_S:
            try:
                self._changed |= checkpoint_stamp(self._checkpoint()) != self._stamp
            except (FileNotFoundError, UnsupportedError):
                self._changed = True
            self._checked_at = now
        if self._changed:
            raise UnsupportedError(
                f"the files of {self._name} have changed; restart its engines and LMCache"
            )
        return store

    def _checkpoint(self) -> Path:
        return find_checkpoint(*self._source)

    def _namespace(self) -> dict[str, str]:
        for pattern, reason in _UNKEYED.items():
            if re.search(pattern, self._settings):
                raise UnsupportedError(f"{self._name}: {reason}")
        return {
            "engine": f"lmcache {importlib.metadata.version('lmcache')}",
            "settings": self._settings,
            "weights": f"{self._name} {self._weights_id}" if self._weights_id else self._weights(),
        }

    def _weights(self) -> str:
        try:
            checkpoint = self._checkpoint()
            self._stamp = checkpoint_stamp(checkpoint)
            return fingerprint_checkpoint(checkpoint)
        except UnsupportedError as error:
            # Worth another try: LMCache starts first, and the engine may yet download them.
            raise FileNotFoundError(f"{error}; set the model's path or weights_id") from None

"""Hashes an engine's settings."""

import dataclasses
import enum
import hashlib
import json
from collections.abc import Mapping

_WHERE_IT_CAME_FROM = frozenset({"_name_or_path", "_commit_hash", "transformers_version"})


def digest(value: object) -> str:
    """A digest of a config, or of plain data, that is equal in every process."""
    return hashlib.sha256(json.dumps(_plain(value), sort_keys=True).encode()).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(k): _plain(v) for k, v in value.items() if k not in _WHERE_IT_CAME_FROM}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name, None)) for f in dataclasses.fields(value)}
    if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):
        return [type(value).__qualname__, _plain(vars(value))]
    return repr(value)  # At worst it holds an address, which costs hits and is never wrong.

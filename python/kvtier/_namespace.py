"""Turns a `namespace` into bytes that are the same in every process and release.

The encoding is part of the stored format: changing it orphans every block under a mapping.
"""

import enum
import json
import numbers
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from kvtier import _native

NamespaceLike: TypeAlias = str | Mapping[str, Any] | None

_DTYPE_CLASSES = {("torch", "dtype"), ("numpy", "dtype")}


def encode_namespace(namespace: NamespaceLike) -> _native.Namespace:
    parts = name_or_fields(namespace)
    if isinstance(parts, str):
        return _native.Namespace.from_name(parts.encode())
    return _native.Namespace.from_fields({name.encode(): text.encode() for name, text in parts})


def name_or_fields(namespace: NamespaceLike) -> str | list[tuple[str, str]]:
    if namespace is None or isinstance(namespace, str):
        return namespace or ""
    if not isinstance(namespace, Mapping):
        raise TypeError(
            f"namespace must be a str, a mapping or None, not {type(namespace).__name__}"
        )
    return _encode_fields(namespace, "namespace")


def _encode_fields(fields: Mapping[Any, object], where: str) -> list[tuple[str, str]]:
    for name in fields:
        if not isinstance(name, str):
            raise TypeError(f"the keys of {where} must be str, not {type(name).__name__}")
    return sorted((name, _encode(value, f"{where}[{name!r}]")) for name, value in fields.items())


def _encode(value: object, where: str) -> str:
    """Compact JSON with sorted keys. Other types are `tag(...)`, which no JSON value can be."""
    if value is None or isinstance(value, bool | float | str):
        return _json(value)
    if isinstance(value, numbers.Integral):
        return _json(int(value))
    if isinstance(value, Mapping):
        fields = _encode_fields(value, where)
        return "{" + ",".join(f"{_json(name)}:{text}" for name, text in fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_encode(item, f"{where}[{i}]") for i, item in enumerate(value)) + "]"
    tag, text = _describe(value, where)
    return f"{tag}({_json(text)})"


def _describe(value: object, where: str) -> tuple[str, str]:
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, os.PathLike):
        return "path", os.fsdecode(value)
    if isinstance(value, enum.Enum):
        return "enum", f"{type(value).__qualname__}.{value.name}"
    # By name, so that neither library has to be imported.
    if any((cls.__module__, cls.__name__) in _DTYPE_CLASSES for cls in type(value).__mro__):
        return "dtype", str(value)
    # An arbitrary repr() may hold an address, or leave out what tells two values apart.
    raise TypeError(
        f"{where} is a {type(value).__name__}, which has no stable encoding; pass a str or a number"
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

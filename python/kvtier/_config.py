"""Hands each form of `config` to the library's one parser."""

import json
import numbers
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from kvtier import _native

ConfigLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None

# In an editable install, built files are beside the native module and not beside this one.
PROGRAM = Path(_native.__file__).parent / "bin" / "kvtier"
# An embedded interpreter may not know its own program.
PYTHON = sys.executable or "python3"


def read_config(config: ConfigLike) -> _native.Config:
    programs = os.fsencode(PROGRAM), os.fsencode(PYTHON)
    if config is None:
        return _native.Config.default(*programs)
    if isinstance(config, str | os.PathLike):
        return _native.Config.load(os.fsencode(config), *programs)
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a path, a mapping or None, not {type(config).__name__}")
    try:
        text = json.dumps(config, default=_to_json, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise _native.ConfigError(f"config: {error}") from None
    return _native.Config.parse(text, *programs)


def _to_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"a {type(value).__name__} cannot be a setting")

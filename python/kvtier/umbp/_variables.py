"""The library's table of UMBP's variables, and its translation of them into a config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from kvtier import _native
from kvtier._config import PROGRAM, PYTHON

Settings: TypeAlias = Mapping[str, str]
"""By the variable's name: what the user chose, and no defaults."""


class Variable(NamedTuple):
    name: str
    alias: str
    kind: str
    choices: str
    default: str
    text: str
    section: str
    effective: bool


TABLE = {row[0]: Variable(*row) for row in _native.umbp_table()}


def read_environment() -> dict[str, str]:
    return {name: os.fsdecode(value) for name, value in _native.umbp_variables().items()}


def value_of(settings: Settings, name: str) -> str:
    return settings.get(name) or TABLE[name].default


def list_of(settings: Settings, name: str) -> list[str]:
    return [item for item in map(str.strip, value_of(settings, name).split(",")) if item]


def path_of(settings: Settings, name: str) -> str:
    return str(Path(settings[name]).expanduser()) if name in settings else ""


def translate(settings: Settings, *, server: bool = False) -> tuple[_native.Config, Path]:
    """Returns the config and its socket, or raises ConfigError."""
    encoded = {name.encode(): os.fsencode(value) for name, value in settings.items()}
    config, socket = _native.umbp_config(encoded, server, os.fsencode(PROGRAM), os.fsencode(PYTHON))
    return config, Path(os.fsdecode(socket))


def private_folder(*, make: bool = False) -> Path:
    return Path(os.fsdecode(_native.umbp_folder(make)))

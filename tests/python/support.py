"""Configs, payloads and child processes for the tests of the Python API."""

import os
import random
import subprocess
import sys
import textwrap

from kvtier import Status
from kvtier.umbp._variables import TABLE

MIB = 1 << 20
OK, MISS = Status.OK, Status.MISS


def clear_variables(patch):
    """Unsets what a config could come from."""
    for name in os.environ.keys() & {
        "KVTIER_CONFIG",
        *TABLE,
        *(one.alias for one in TABLE.values()),
    }:
        patch.delenv(name)


def memory_tier(mib=64):
    return {"name": "dram", "type": "memory", "enabled": True, "capacity_gb": mib / 1024}


def hbm_tier(mib=64):
    return {"name": "hbm", "type": "hbm", "enabled": True, "capacity_gb": mib / 1024}


def disk_tier(path, mib=256):
    return {
        "name": "disk",
        "type": "nvme",
        "enabled": True,
        "path": str(path),
        "capacity_gb": mib / 1024,
        "min_free_gb": 0,
    }


def config(*tiers, **settings):
    # A busy machine must not turn into a TIMEOUT.
    fixed = {"fallback_local": {"enabled": False}, "timeouts": {"call_s": 60}}
    return {"storage": {"tiers": list(tiers), **fixed, **settings}}


def payload(seed, size):
    return random.Random(seed).randbytes(size)


def read(store, key, size):
    """A block that must be there."""
    buffer = bytearray(size)
    assert store.get([key], [buffer]) == [OK]
    return bytes(buffer)


def top_tier(store):
    return store.stats()["tiers"][0]


def python_command(source, store_config):
    """Runs `source` with kvtier imported and `config` set."""
    return [
        sys.executable,
        "-c",
        f"import kvtier\nconfig = {store_config!r}\n{textwrap.dedent(source)}",
    ]


def run_python(source, store_config=None, **env):
    """The output of a new interpreter, which must end well."""
    done = subprocess.run(
        python_command(source, store_config),
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout

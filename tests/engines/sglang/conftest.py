import time

import pytest
import rig
from support import clear_variables

from kvtier.integrations.sglang import identity, weight_updates


@pytest.fixture(autouse=True)
def _new_process(tmp_path, monkeypatch):
    """Each test has its own cache folder, and engines that began after its files were written."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    clear_variables(monkeypatch)
    monkeypatch.setattr(identity, "process_start_time", lambda: time.time() + 1)
    weight_updates.begun.clear()


@pytest.fixture
def config(tmp_path):
    disk = {"type": "nvme", "path": str(tmp_path / "disk"), "min_free_gb": 0, "capacity_gb": 0.1}
    tiers = [{"name": "dram", "type": "memory", "capacity_gb": 0.02}, {"name": "disk", **disk}]
    return {
        "storage": {
            "tiers": [tier | {"enabled": True} for tier in tiers],
            "fallback_local": {"enabled": False},
            "timeouts": {"call_s": 30},
            "recovery_wait_s": 30,
        }
    }


@pytest.fixture
def model(tmp_path):
    return rig.write_checkpoint(tmp_path / "model")


@pytest.fixture
def start(config, model):
    """Starts engines on one store, and stops them after the test."""
    engines = []

    def start_engine(kind="mha", options=None, plug=rig.backend_flags, **flags):
        flags = {"model_path": model} | plug(**{"config": config} | (options or {})) | flags
        engines.append(rig.Engine(kind, **flags))
        return engines[-1]

    yield start_engine
    for engine in reversed(engines):
        engine.close()

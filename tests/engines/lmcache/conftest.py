import os

import pytest
from hosts import Host

os.environ.update(LMCACHE_TRACK_USAGE="false", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")


@pytest.fixture(autouse=True)
def _private_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("KVTIER_CONFIG", raising=False)


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as started:
        yield started


@pytest.fixture
def model(tmp_path):
    """The name of a checkpoint. Only its files' bytes matter, since no engine loads it."""
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(b"weights")
    return str(folder)

import os
from pathlib import Path

import hypothesis
import pytest
from hosts import ATTACHED, Host
from mounts import Machine, build_library
from nodes import Cluster
from s3_server import bucket, proxy, s3_server  # noqa: F401
from support import clear_variables, config, disk_tier, memory_tier
from umbp_support import site  # noqa: F401

import kvtier

pytest.register_assert_rewrite("gpu_tier_scenarios", "raw_scenarios")
hypothesis.settings.register_profile("kvtier", deadline=None, database=None, derandomize=True)
hypothesis.settings.load_profile("kvtier")


@pytest.fixture(scope="session", autouse=True)
def _private_defaults(tmp_path_factory):
    """Keeps every test, and every process that it starts, from the user's own config and cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        # Downloaded models stay where they are.
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        clear_variables(patch)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture
def host(tmp_path):
    """Starts processes, and ends those that are left after the test."""
    with Host(tmp_path) as started:
        yield started


@pytest.fixture
def cluster(host):
    """A master, and a way to start nodes."""
    return Cluster(host)


@pytest.fixture(params=["private", "attached"])
def store(request, host):
    """A store in memory alone."""
    settings = config(memory_tier())
    with kvtier.open(settings if request.param == "private" else host.served(settings)) as opened:
        assert opened.stats()["role"] == request.param
        yield opened


@pytest.fixture(params=["memory", "disk", "both", *ATTACHED])
def any_store(request, host, tmp_path):
    """A store on each stack of tiers, and attached to a server in each way."""
    memory, disk = memory_tier(), disk_tier(tmp_path)
    tiers = {"memory": [memory], "disk": [disk], "both": [memory, disk]}.get(request.param)
    with kvtier.open(config(*tiers) if tiers else host.attached(request.param)) as opened:
        assert (opened.stats()["role"] == "attached") == (request.param in ATTACHED)
        yield opened


@pytest.fixture
def persistent(tmp_path):
    """The config of memory over disk."""
    return config(memory_tier(), disk_tier(tmp_path / "disk"))


@pytest.fixture(scope="session")
def bad_mount_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("bad_mount"))


@pytest.fixture
def machine(host, bad_mount_library):
    """Starts an engine that has mounts of its own."""
    return lambda **env: Machine(host, bad_mount_library, **env)

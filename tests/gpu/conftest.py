"""These tests need a CUDA GPU, and torch built for it. `make test-gpu` runs them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

import pytest
import torch
from support import config, disk_tier, hbm_tier, memory_tier

import kvtier

pytest.register_assert_rewrite("gpu_tier_scenarios")


def pytest_sessionstart():
    if not torch.cuda.is_available():
        pytest.exit(f"torch {torch.__version__} sees no CUDA GPU", returncode=1)


@pytest.fixture
def store():
    with kvtier.open(config(memory_tier(512))) as opened:
        yield opened


@pytest.fixture(params=["dram", "disk", "hbm", "dram disk", "hbm dram disk"])
def any_store(request, tmp_path):
    """A store on each stack of tiers."""
    tiers = {"hbm": hbm_tier(256), "dram": memory_tier(256), "disk": disk_tier(tmp_path)}
    with kvtier.open(config(*map(tiers.get, request.param.split()))) as opened:
        yield opened

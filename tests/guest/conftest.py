"""These tests run as root in the guest of scripts/guest: see `make test-guest`."""

from pathlib import Path

import pytest
from hosts import Host


def pytest_configure():
    if not Path("/run/job/command").exists():
        raise pytest.UsageError("these tests format a drive, so only `make test-guest` runs them")


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as started:
        yield started

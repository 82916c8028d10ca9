"""These tests need a kvtier that was built with SPDK: see `make test-spdk`."""

import pytest
from hosts import Host


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as started:
        yield started

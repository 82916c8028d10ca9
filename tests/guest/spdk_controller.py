"""SPDK on the guest's second NVMe drive. Only `make test-spdk-guest` names this file."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from chains import chain, hits, put
from hosts import with_host
from raw_drives import RawStore, run
from support import top_tier

ADDRESS = "0000:00:10.0"
KEYS = chain("a", 40)


@pytest.fixture(scope="module", autouse=True)
def _given_to_spdk():
    Path("/proc/sys/vm/nr_hugepages").write_text("160")
    Path("/dev/hugepages").mkdir(exist_ok=True)
    run("mount", "-t", "hugetlbfs", "none", "/dev/hugepages")
    run("modprobe", "uio_pci_generic")
    Path(f"/sys/bus/pci/devices/{ADDRESS}/driver_override").write_text("uio_pci_generic")
    Path("/sys/bus/pci/drivers_probe").write_text(ADDRESS)


def test_the_common_device_tests():
    command = ["build/dev/tests/kvtier_spdk_tests", "--gtest_brief=1"]
    subprocess.run(command, env=os.environ | {"KVTIER_TEST_PCI": ADDRESS}, check=True)


def test_a_killed_daemon_restarts_warm(host):
    raw = RawStore(host, spdk={"pci": ADDRESS, "memory_mb": 128})
    joining = with_host(raw.settings, attach_only=True)
    raw.run("format", "--tier", "raw", "--force")
    server, store = host.serve(raw.settings), host.open(joining)
    assert all(put(store, KEYS) + store.remove(KEYS[30:]))
    store.flush()
    assert "cannot attach" in raw.complaint("format", "--tier", "raw", "--force")
    server.end()
    server, store = host.serve(raw.settings), host.open(joining)
    assert (hits(store, KEYS), top_tier(store)["access"]) == (30, "threads, SPDK nvme")
    assert server.end(signal.SIGTERM) == 0

"""SPDK on the guest's second NVMe drive. Only `make test-spdk-guest` names this file."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import umbp_support as umbp
from chains import chain, hits, put
from hosts import with_host
from raw_drives import RawStore, run
from support import MIB, top_tier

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


def test_umbps_variables_reach_the_drive(host, monkeypatch):
    site = umbp.Site(host, monkeypatch)
    RawStore(host, spdk={"pci": ADDRESS, "memory_mb": 128}).run(
        "format", "--tier", "raw", "--force"
    )
    site.set(UMBP_SPDK_NVME_PCI=ADDRESS, UMBP_SPDK_MEM_MB=128, UMBP_SSD_CAPACITY=32 * MIB)
    site.set(UMBP_SPDK_PROXY_TIMEOUT_MS=120_000, UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES=8 * MIB)
    site.set(KVTIER_NAMESPACE="model")
    ann, bob = (site.client(UMBP_SPDK_PROXY_TENANT_ID=tenant) for tenant in (1, 2))
    assert umbp.store(ann, "k")
    assert ann.flush()
    assert (umbp.fetch(ann, "k"), umbp.fetch(bob, "k")) == (b"k", None)
    drive = umbp.stats(ann)["tiers"][-1]
    assert (drive["access"], drive["blocks"]) == ("threads, SPDK nvme", 1)

"""The second NVMe drive, through its block device and its character device."""

import subprocess
from pathlib import Path

import pytest
from chains import chain, hits, put
from processes import eventually
from raw_drives import RawStore, format_devices, run
from raw_scenarios import *  # noqa: F403

import kvtier

BLOCK, CHARACTER = "/dev/nvme1n1", "/dev/ng1n1"


@pytest.fixture(autouse=True)
def _blank_drive():
    run("modprobe", "nvme")
    eventually(lambda: Path(BLOCK).exists() and Path(CHARACTER).exists())
    run("wipefs", "--all", BLOCK)


@pytest.fixture(params=[BLOCK, CHARACTER], ids=["block", "character"])
def device(request):
    format_devices("--force", request.param)
    return request.param


@pytest.fixture
def access(device):
    return "block device" if device == BLOCK else "NVMe passthrough"


def test_the_common_device_tests():
    subprocess.run(["build/dev/tests/kvtier_nvme_tests", "--gtest_brief=1"], check=True)


def test_a_store_keeps_everyone_from_both_devices(host, device):
    store = host.open(RawStore(host, device).settings)
    assert all(put(store, chain("a")))
    other = CHARACTER if device == BLOCK else BLOCK
    assert "is in use" in format_devices("--force", other, status=1)
    with pytest.raises(kvtier.StoreError, match="is in use"):
        RawStore(host, other).open()
    with pytest.raises(subprocess.CalledProcessError):
        run("mkfs.ext4", "-q", BLOCK, "8M")
    assert hits(store, chain("a")) == 8


def test_a_filesystem_is_seen_through_the_character_device(host):
    run("mkfs.ext4", "-q", "-E", "nodiscard", BLOCK, "8M")
    assert "holds ext4" in format_devices("--force", CHARACTER, status=1)
    run("mount", BLOCK, host.folder)
    host.callback(run, "umount", host.folder)
    assert "is in use" in format_devices("--force", CHARACTER, status=1)

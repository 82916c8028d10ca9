"""`kvtier format`, on loop devices."""

import os
import stat
import struct

import pytest
from raw_drives import RawStore, format_devices, loop_over, new_image, overwrite, run
from support import MIB

from kvtier._config import PROGRAM


def dos_table(device):
    entry = struct.pack("<B3sB3sII", 0, bytes(3), 0x83, bytes(3), 2048, 4096)
    overwrite(device, 446, entry.ljust(64, b"\0") + b"\x55\xaa")


@pytest.fixture
def image(host):
    return new_image(host, "drive", 32)


@pytest.fixture
def device(host, image):
    return loop_over(host, image)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda device: run("mkfs.ext4", "-q", device), "holds ext4"),
        (lambda device: run("mkswap", device), "holds swap"),
        (dos_table, "holds a dos partition table"),
    ],
    ids=["ext4", "swap", "partitions"],
)
@pytest.mark.parametrize("once_ours", [False, True])
def test_not_even_force_overwrites_a_signature(image, device, make, named, once_ours):
    if once_ours:
        format_devices(device)
    make(device)
    before = image.read_bytes()
    assert named in format_devices("--force", device, status=1)
    assert image.read_bytes() == before


def test_a_mounted_device_is_refused(host, device):
    run("mkfs.ext4", "-q", device)
    script = 'mount "$1" "$2" && "$3" format --force "$1" 2>&1; echo "status $?"'
    said = run("unshare", "--mount", "sh", "-c", script, "sh", device, host.folder, PROGRAM)
    assert "is in use" in said
    assert said.endswith("status 1")


def test_a_device_that_a_store_has_is_refused_under_any_name(host, image, device):
    format_devices(device)
    host.open(RawStore(host, device).settings)
    assert "is in use" in format_devices("--force", loop_over(host, image), status=1)


@pytest.mark.parametrize("offset", [0, 5 * MIB, 32 * MIB - 4])
def test_unknown_data_needs_force(image, device, offset):
    overwrite(device, offset, b"mine")
    assert "add --force" in format_devices(device, status=1)
    assert b"mine" in image.read_bytes()
    format_devices("--force", device)
    assert "was formatted already" in format_devices(device)


def test_one_refusal_leaves_every_device_untouched(host, image, device):
    taken = loop_over(host, new_image(host, "taken"))
    dos_table(taken)
    assert "Nothing was formatted" in format_devices(device, taken, status=1)
    assert image.stat().st_blocks == 0


def test_a_tier_is_formatted_by_its_name(host, device):
    raw = RawStore(host, device)
    assert "either the devices" in raw.complaint("format", status=2)
    assert "no tier" in raw.complaint("format", "--tier", "other", status=2)
    devices = raw.json("format", "--tier", "raw")["devices"]
    assert devices == [{"path": device, "bytes": 32 * MIB, "formatted": True}]


def test_what_is_no_drive_is_refused(host, image, device):
    assert "is not a device" in format_devices(image, status=1)
    assert "No such file" in format_devices(host.folder / "absent", status=1)
    assert "is named twice" in format_devices(device, device, status=2)
    tiny = loop_over(host, new_image(host, "tiny", 8))
    assert "needs at least 32 MiB" in format_devices(tiny, status=1)
    null = host.folder / "null"
    os.mknod(null, stat.S_IFCHR | 0o600, os.makedev(1, 3))
    assert "neither a block device nor an NVMe namespace" in format_devices(null, status=1)
    assert "cannot" in format_devices(loop_over(host, image, "--read-only"), status=1)

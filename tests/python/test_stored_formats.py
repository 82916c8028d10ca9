"""Folders that earlier builds wrote. They are never regenerated: every release must open them."""

import shutil
from pathlib import Path

from fleet import nfs_tier
from support import config, disk_tier, read

import kvtier

FIELDS = {"model": "m", "rank": 0}


def pattern(size):
    return bytes(i * 7 % 251 for i in range(size))


def test_format_1_opens_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "format1", tmp_path / "kvtier-store")
    settings = config(disk_tier(tmp_path), recovery_wait_s=60)
    with kvtier.open(settings, "named") as store:
        assert read(store, "head", 1) == pattern(1)
        assert read(store, b"\xff\x00tail", 70_001) == pattern(70_001)
        assert store.contains(["removed", "noted"]) == [False, False]
    with kvtier.open(settings, FIELDS) as store:
        assert read(store, "after-clear", 4096) == pattern(4096)
        assert store.contains(["cleared"]) == [False]
        assert store.stats()["tiers"][0]["blocks"] == 3


def test_the_objects_of_format_1_open_whole(tmp_path):
    shutil.copytree(Path(__file__).parent / "format1-objects", tmp_path / "kvtier-objects-1")
    with kvtier.open(config(nfs_tier(tmp_path)), "named") as store:
        assert read(store, "head", 1) == pattern(1)
        assert read(store, b"\xff\x00tail", 70_001) == bytes([1, 2, 3, 2] * 17_500) + b"\7"
        assert store.contains(["removed", "cleared"]) == [False, False]

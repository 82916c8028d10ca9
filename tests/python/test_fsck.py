"""`kvtier fsck`, on stores with real damage."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from chains import block, chain, hits, put
from commands import Command, files_under
from fleet import nfs_tier, objects_in, on_new_host
from hosts import with_host
from support import MIB, MISS, OK, config, disk_tier, payload, read

import kvtier
from kvtier._config import PROGRAM

KEYS = chain("a", 40)


class Disk(Command):
    def __init__(self, host, mib=256):
        self.settings = config(disk_tier(host.folder / "disk", mib), recovery_wait_s=60)
        self.folder = host.folder / "disk/kvtier-store"
        super().__init__(host, self.settings)

    def open(self, namespace=""):
        return kvtier.open(self.settings, namespace)

    def hits(self, keys=KEYS, namespace=""):
        with self.open(namespace) as store:
            return hits(store, keys)

    def fsck(self, *options, status=0):
        (place,) = self.json("fsck", *options, status=status)["places"]
        return place

    def lose_manifest(self):
        for file in self.folder.glob("manifest*"):
            file.unlink()


def flip(file, pattern, offset=0):
    data = bytearray(file.read_bytes())
    data[data.index(pattern) + offset] ^= 1
    file.write_bytes(data)


@pytest.fixture
def disk(host):
    made = Disk(host)
    with made.open() as store:
        assert all(put(store, KEYS))
    return made


def test_it_finds_damage_and_changes_nothing_until_it_is_asked_to_repair(disk):
    sound = disk.fsck()
    assert (sound["blocks"], sound["bytes"]) == (40, sum(len(block(key)) for key in KEYS))
    flip(disk.folder / "blocks", block("a/3")[-64:])
    flip(disk.folder / "blocks", b"na/17")  # The namespace and the key, in its header.
    before = files_under(disk.folder)
    assert "--repair" in disk.complaint("fsck")
    found = disk.fsck(status=1)
    assert (found["corrupt"], list(found["damaged_by_namespace"].values())) == (2, [2])
    assert files_under(disk.folder) == before

    assert "dropped 2 blocks" in disk.run("fsck", "--repair").stdout
    assert disk.fsck()["blocks"] == 38
    with disk.open() as store:
        assert hits(store, KEYS) == 38
        assert store.stats()["corrupt"] == 0


def test_a_file_that_was_cut_short_is_damage(disk):
    os.truncate(disk.folder / "blocks", MIB)
    assert disk.fsck(status=1)["corrupt"] == 40


def test_it_reads_the_log_that_a_killed_owner_left(host, disk):
    engine = host.engine().open(disk.settings)
    engine("put(store, chain('b')); store.flush()")
    engine.end()
    before = files_under(disk.folder)
    assert before[disk.folder / "manifest.sqlite3-wal"]
    assert disk.fsck()["blocks"] == 48
    assert files_under(disk.folder) == before
    flip(disk.folder / "blocks", block("a/3")[:64])
    disk.fsck("--repair")
    assert disk.hits(KEYS + chain("b")) == 47


def test_it_names_the_owner_of_a_pool_that_is_in_use(host, disk):
    server = host.serve(disk.settings)
    assert f"in use by process {server.pid}" in disk.complaint("fsck", "--rebuild")


def test_it_shows_its_progress_on_a_terminal(disk):
    ours, theirs = pty.openpty()
    subprocess.run([PROGRAM, "fsck", "--config", disk.file], stderr=theirs, check=True)
    assert b"% of " in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("harm", ["lost", "garbage", "one row"])
def test_a_rebuild_brings_back_what_the_manifest_lost(disk, harm):
    large = payload(0, 24 * MIB)  # Its frame takes more than a page.
    with disk.open() as store:
        assert store.put(["large"], [large]) == [OK]
    manifest = disk.folder / "manifest.sqlite3"
    if harm == "lost":
        disk.lose_manifest()
    elif harm == "garbage":
        manifest.write_bytes(payload(1, 65536))
    else:
        flip(manifest, len(large).to_bytes(8, "little"), 9)
    assert "--rebuild" in disk.complaint("fsck")
    assert disk.fsck("--rebuild")["recovered"] == (1 if harm == "one row" else 41)
    assert disk.fsck()["blocks"] == 41
    with disk.open() as store:
        assert hits(store, KEYS) == 40
        assert read(store, "large", len(large)) == large


def test_a_rebuild_revives_nothing_that_was_removed_or_cleared(disk):
    with disk.open() as store, disk.open("other") as other:
        assert all(put(other, chain("cleared")))
        store.remove([KEYS[0], KEYS[20]])
        other.clear()
        assert all(put(other, chain("later")))
    disk.lose_manifest()
    assert disk.fsck("--rebuild")["recovered"] == 38 + 8
    assert disk.hits([KEYS[0], KEYS[20]]) == disk.hits(chain("cleared"), "other") == 0
    assert (disk.hits(), disk.hits(chain("later"), "other")) == (38, 8)


@pytest.fixture
def unlisted(disk):
    """The store has forgotten KEYS, as after an eviction, and their records lie in free space."""
    disk.lose_manifest()
    return disk


def test_a_rebuild_revives_no_evicted_block_that_was_then_removed(host):
    disk = Disk(host, mib=1)
    disk.settings["storage"]["tiers"][0]["low_watermark"] = 0.25
    keys = chain("k", 17)
    with disk.open() as store:
        for key in keys:
            store.put([key], [payload(key, 65536)])
        evicted, removed, rewritten = chosen = keys[5:8]
        assert not any(store.contains(chosen))
        store.put([rewritten], [payload("again", 65536)])
        assert store.remove([removed, rewritten]) == [MISS, OK]
    data = (disk.folder / "blocks").read_bytes()
    assert all(f"n{key}".encode() in data and payload(key, 65536) in data for key in chosen)
    disk.lose_manifest()
    assert disk.fsck("--rebuild")["left_out_as_removed"] == 2
    with Disk(host).open() as store:
        assert read(store, evicted, 65536) == payload(evicted, 65536)
        assert store.contains([removed, rewritten]) == [False, False]


def test_an_old_manifest_loses_the_rows_of_removed_blocks_and_keeps_later_writes(disk):
    manifest = disk.folder / "manifest.sqlite3"
    old = manifest.read_bytes()
    disk.lose_manifest()  # So the removal finds no record to overwrite.
    with disk.open() as store:
        store.remove([KEYS[5]])
    manifest.write_bytes(old)
    assert "1 removed block" in disk.fsck(status=1)["manifest_damage"]
    disk.fsck("--rebuild")
    assert (disk.hits(), disk.hits([KEYS[5]])) == (39, 0)
    with disk.open() as store:
        assert all(put(store, [KEYS[5]]))
    assert disk.fsck("--rebuild")["blocks"] == disk.hits() == 40


@pytest.mark.parametrize("applied", [False, True])
def test_a_rebuild_heeds_the_removals_that_a_drive_missed(unlisted, tmp_path, applied):
    away = disk_tier(tmp_path / "disk") | {"enabled": False}
    with kvtier.open(config(away, disk_tier(tmp_path / "other") | {"name": "other"})) as store:
        store.remove([KEYS[5]])
    assert (unlisted.folder / "missed").exists()
    if applied:
        unlisted.open().close()
        assert not (unlisted.folder / "missed").exists()
    assert unlisted.fsck("--rebuild")["recovered"] == 39
    assert (unlisted.hits(), unlisted.hits([KEYS[5]])) == (39, 0)


@pytest.mark.parametrize("reopened", [False, True])
@pytest.mark.parametrize("harm", ["lost", "damaged", "no generations"])
def test_a_rebuild_leaves_out_what_the_drive_cannot_vouch_for(unlisted, harm, reopened):
    with unlisted.open() as store:
        store.remove([KEYS[5]])
    removed = unlisted.folder / "removed"
    if harm == "damaged":
        flip(removed, removed.read_bytes()[-32:], 10)
    for file in {"lost": [removed], "no generations": unlisted.folder.glob("gen*")}.get(harm, []):
        file.unlink()
    if reopened:
        unlisted.open().close()
    if harm == "no generations" and not reopened:
        assert "lost its generations" in unlisted.fsck("--rebuild", status=1)["error"]
    else:
        assert unlisted.fsck("--rebuild")["left_out_as_unknown"] == 40
    assert unlisted.hits() == 0


def test_a_list_of_removals_that_grows_too_long_starts_again(unlisted):
    with unlisted.open() as store:
        store.remove([*map(str, range(530_000)), KEYS[5]])
        assert all(put(store, chain("later")))
    assert (unlisted.folder / "removed").stat().st_size < 4096
    unlisted.lose_manifest()
    rebuilt = unlisted.fsck("--rebuild")
    assert (rebuilt["recovered"], unlisted.hits(), unlisted.hits(chain("later"))) == (8, 0, 8)


def test_a_rebuild_leaves_out_a_namespace_whose_removals_a_shared_log_has_lost(disk, tmp_path):
    (listed,) = disk.json("namespaces")["namespaces"]
    log = tmp_path / "nfs/kvtier-objects-1/log"
    records = (disk.folder / "blocks").read_bytes()
    log.mkdir(parents=True)
    (log / f"lost-{listed['scope_id']}-{1:016x}-{0:016x}").touch()
    kvtier.open(on_new_host(disk_tier(tmp_path / "disk"), nfs_tier(tmp_path / "nfs"))).close()
    (disk.folder / "blocks").write_bytes(records)  # As on a filesystem that cannot punch holes.
    assert disk.fsck("--rebuild")["left_out_as_unknown"] == 40
    assert disk.hits() == 0


def test_a_store_from_before_the_list_of_removals_keeps_what_its_manifest_has(host):
    disk = Disk(host)
    shutil.copytree(Path(__file__).parent / "format1", disk.folder)
    rebuilt = disk.fsck("--rebuild")
    assert (rebuilt["blocks"], rebuilt["recovered"]) == (3, 0)
    with disk.open("named") as store:
        assert store.contains(["head", "removed", "noted"]) == [True, False, False]


def test_a_block_whose_bytes_are_another_stores_records_stays_a_block(disk):
    earlier_list = (disk.folder / "removed").read_bytes()
    inner = (disk.folder / "blocks").read_bytes().rstrip(b"\0")
    shutil.rmtree(disk.folder)
    with disk.open() as store:
        assert store.put(["carrier"], [inner]) == [OK]
    assert (disk.folder / "blocks").read_bytes().startswith(inner)
    # As if the records inside were as recent as the carrier.
    (disk.folder / "removed").write_bytes(earlier_list)
    disk.lose_manifest()
    rebuilt = disk.fsck("--rebuild")
    assert (rebuilt["recovered"], rebuilt["left_out_as_unknown"]) == (1, 0)
    assert disk.hits() == 0


def test_a_rebuild_does_not_trust_other_users_bytes_unasked(host, disk):
    tenants = {"tenant_socket": "t", "tenants": [{"name": "t", "quota_gb": 0.01, "uids": 1}]}
    command = Command(host, with_host(disk.settings, **tenants))
    assert "--trust-tenants" in command.complaint("fsck", "--rebuild", status=2)
    command.run("fsck", "--rebuild", "--trust-tenants")


def test_an_interrupted_rebuild_loses_nothing(host, disk, tmp_path):
    engine = host.engine().open(disk.settings)
    engine("put(store, chain('b')); store.flush()")  # These rows are only in the log.
    engine.end()
    flip(disk.folder / "blocks", block("a/3")[:64])
    (disk.folder / "removed").unlink()  # So a scan could not bring them back.
    arm = tmp_path / "arm.c"
    arm.write_text(
        f'#include "{Path(__file__).with_name("tripwire.c")}"\n#include <stdlib.h>\n'
        '__attribute__((constructor)) void arm() { arm_tripwire(atoi(getenv("STEP")), SIGKILL); }'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "arm.so", arm], check=True)
    saved = {file: data for file, data in files_under(disk.folder).items() if file.name != "blocks"}
    for step in range(1, 100):
        disk.lose_manifest()
        for file, data in saved.items():
            file.write_bytes(data)
        env = os.environ | {"LD_PRELOAD": str(tmp_path / "arm.so"), "STEP": str(step)}
        status = disk.run("fsck", "--rebuild", status=None, env=env).returncode
        assert disk.hits(KEYS + chain("b")) == 47
        if status != -signal.SIGKILL:
            break
    assert status == 0
    assert step > 5


def test_it_checks_and_repairs_a_shared_tier_on_request(host, tmp_path):
    settings = on_new_host(nfs_tier(tmp_path / "nfs"))
    with kvtier.open(settings) as store:
        assert all(put(store, chain("a")))
    victim = objects_in(tmp_path / "nfs")[0]
    flip(victim, victim.read_bytes()[-32:])
    command = Command(host, settings)
    assert "--shared" in command.run("fsck").stdout
    (place,) = command.json("fsck", "--shared", status=1)["places"]
    assert (place["blocks"], place["corrupt"], victim.exists()) == (8, 1, True)
    command.run("fsck", "--shared", "--repair")
    assert (len(objects_in(tmp_path / "nfs")), victim.exists()) == (7, False)
    assert not objects_in(tmp_path / "nfs", "hosts")

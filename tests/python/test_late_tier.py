"""Disk tiers that cannot be opened at first: why they are skipped, and how they join later."""

import concurrent.futures
import os
import time

import pytest
from chains import chain, hits, put
from fleet import blocks_in, nfs_tier, on_new_host, tier_of
from hosts import role, with_storage
from processes import eventually
from support import OK, config, disk_tier, memory_tier

import kvtier

OLD, NEW = chain("old"), chain("new")
SOON = {"circuit_breaker": {"open_s": 0.05}}


class Drive:
    """A folder behind a link, which comes and goes in one step."""

    def __init__(self, folder):
        self.path, self.real = folder / "drive", folder / "real"
        self.real.mkdir()
        self.plug_in()

    def _point_at(self, target):
        self.path.with_suffix(".new").symlink_to(target)
        self.path.with_suffix(".new").rename(self.path)

    def plug_in(self):
        self._point_at(self.real)

    def unplug(self):
        self._point_at(os.devnull)


@pytest.fixture
def drive(tmp_path):
    return Drive(tmp_path)


@pytest.fixture
def fallback(tmp_path):
    return {"path": str(tmp_path / "fallback"), "min_free_gb": 0}


@pytest.fixture
def settings(drive, fallback):
    """For a drive that holds OLD, and is unplugged."""
    tiers = memory_tier(), disk_tier(drive.path)
    settings = config(*tiers, fallback_local=fallback, backpressure=SOON, recovery_wait_s=60)
    with kvtier.open(settings) as store:
        assert all(put(store, OLD))
    drive.unplug()
    return settings


def await_joining(store):
    eventually(lambda: tier_of(store, "disk")["state"] == "ready")


def test_it_takes_its_place_and_the_fallback_stays_readable(host, settings, drive):
    store = host.open(with_storage(settings, tiers=[disk_tier(drive.path)]))
    assert tier_of(store, "disk")["state"] == "skipped"
    assert "Not a directory" in tier_of(store, "disk")["reason"]
    assert all(put(store, NEW))
    assert hits(store, OLD) == 0
    drive.plug_in()
    await_joining(store)
    assert tier_of(store, "disk")["reason"] == ""
    assert all(put(store, chain("later")))
    assert blocks_in(store) == {"disk": 16, "fallback_local": 8}
    assert hits(store, OLD + NEW + chain("later")) == 24


def test_what_it_evicts_does_not_go_to_the_fallback(host, settings, drive):
    store = host.open(with_storage(settings, tiers=[disk_tier(drive.path, 2)]))
    drive.plug_in()
    await_joining(store)
    for number in range(12):
        assert all(put(store, chain(number)))
    assert tier_of(store, "disk")["evictions"] > 0
    assert blocks_in(store)["fallback_local"] == 0


def test_with_no_fallback_flush_fails_only_for_the_blocks_that_came_too_early(
    host, settings, drive
):
    store = host.open(with_storage(settings, fallback_local={"enabled": False}))
    assert all(put(store, chain("a")))
    with pytest.raises(kvtier.StoreError, match=r"in memory only.*Not a directory"):
        store.flush()
    assert all(put(store, chain("b")))
    eventually(lambda: store.stats()["lost_writes"] == 16)
    drive.plug_in()
    await_joining(store)
    with pytest.raises(kvtier.StoreError, match="8 acknowledged blocks"):
        store.flush()
    assert all(put(store, NEW))
    store.flush()
    assert role(host.engine().open(settings)) == "attached"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("how", ["remove", "clear"])
def test_it_first_applies_what_it_missed(host, settings, drive, how, restart):
    store = host.open(settings)
    store.clear() if how == "clear" else store.remove(OLD[3:])
    assert all(put(store, NEW))
    if restart:
        store.close()
        store = host.open(settings)
    drive.plug_in()
    await_joining(store)
    left = 0 if how == "clear" else 3
    assert (hits(store, OLD), hits(store, NEW)) == (left, 8)
    assert store.remove(OLD[:1]) == [OK] or how == "clear"
    store.close()
    alone = host.open(with_storage(settings, fallback_local={"enabled": False}))
    assert hits(alone, OLD) == max(left - 1, 0)


def test_it_brings_the_removals_that_the_other_drives_missed(host, drive, tmp_path):
    (tmp_path / "other").mkdir()
    other = Drive(tmp_path / "other")
    tiers = disk_tier(other.path) | {"name": "other"}, disk_tier(drive.path)
    settings = config(*tiers, backpressure=SOON, recovery_wait_s=60)
    with kvtier.open(settings) as store:
        assert all(put(store, OLD))
    other.unplug()
    with kvtier.open(settings) as store:
        store.remove(OLD[3:])
    other.plug_in()
    drive.unplug()
    store = host.open(settings)
    drive.plug_in()
    await_joining(store)
    assert hits(store, OLD) == 3


def test_no_removal_is_lost_while_it_joins(host, settings, drive):
    keys = chain("many", 400)
    drive.plug_in()
    with kvtier.open(settings) as store:
        assert all(store.put(keys, [b"x"] * len(keys)))
    drive.unplug()
    store = host.open(settings)

    def remove_until_joined(own):
        for count, key in enumerate(own, 1):
            assert store.remove([key])[0] in (OK, kvtier.Status.MISS)
            assert not any(store.contains(own[:count]))
            if tier_of(store, "disk")["state"] == "ready":
                break
        return own[:count]

    with concurrent.futures.ThreadPoolExecutor() as threads:
        removing = [threads.submit(remove_until_joined, keys[i::3]) for i in range(3)]
        drive.plug_in()
        gone = {key for each in removing for key in each.result()}
    await_joining(store)
    assert store.contains(keys) == [key not in gone for key in keys]


@pytest.mark.parametrize("how", ["remove", "clear"])
def test_it_first_applies_what_other_hosts_removed(host, drive, tmp_path, how):
    """With no drive to keep a note, only the shared tier's log can tell it."""
    export = tmp_path / "export"
    settings = on_new_host(
        memory_tier(), disk_tier(drive.path), nfs_tier(export), backpressure=SOON
    )
    with kvtier.open(settings) as store:
        assert all(put(store, OLD))
    drive.unplug()
    store, other = host.open(settings), host.open(on_new_host(nfs_tier(export)))
    other.clear() if how == "clear" else other.remove(OLD[3:])
    eventually(lambda: not any(store.contains(OLD[3:])))
    assert all(put(store, OLD[7:]))
    store.flush()
    drive.plug_in()
    await_joining(store)
    left = 0 if how == "clear" else 3
    assert blocks_in(store)["disk"] == left
    assert hits(store, OLD) == left + 1
    store.close()
    assert hits(host.open(settings), OLD) == left + 1


def test_it_serves_clients_that_attached_before_and_after(host, settings, drive):
    store = host.open(with_storage(settings, promote_on_read=False))
    early = host.engine().open(settings)
    drive.plug_in()
    await_joining(store)
    # This one knows of no meeting place but the drive.
    late = host.engine().open(with_storage(settings, fallback_local={"enabled": False}))
    for client in (early, late):
        assert role(client) == "attached"
        assert client("hits(store, keys)", keys=OLD) == 8
    eventually(lambda: tier_of(store, "disk")["hits"] == 16)


def test_a_process_that_finds_the_drive_before_the_owner_does_attaches(host, settings, drive):
    owner = host.engine().open(settings)
    owner.freeze()
    drive.plug_in()
    # It runs uncached, since the owner does not answer.
    store = host.open(with_storage(settings, recovery_wait_s=0, timeouts={"call_s": 0.2}))
    assert role(store) != "owner"
    owner.thaw()
    eventually(lambda: role(store) == "attached")
    await_joining(store)


def test_it_stays_out_while_another_process_has_the_drive(host, settings, drive):
    store = host.open(settings)
    rival = host.engine().open(config(disk_tier(drive.real)))
    drive.plug_in()
    eventually(lambda: "another process" in tier_of(store, "disk")["reason"])
    assert tier_of(store, "disk")["state"] == "skipped"
    assert all(rival("put(store, keys)", keys=NEW))
    rival("store.close()")
    await_joining(store)
    assert hits(store, OLD + NEW) == 16


def test_drives_that_hang_delay_opening_once_and_closing_not_at_all(host, tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path in paths[:2]:
        (path / "kvtier-store").mkdir(parents=True)
        os.mkfifo(path / "kvtier-store" / "generations")
    settings = config(*(disk_tier(path) | {"name": path.name} for path in paths))
    engine = host.engine()
    engine("None")
    start = time.monotonic()
    engine.open(settings)
    assert [tier["state"] for tier in engine.stats()["tiers"]] == ["skipped", "skipped", "ready"]
    assert "did not answer" in tier_of(engine, "a")["reason"]
    assert all(engine("put(store, keys)", keys=OLD))
    assert engine("store.remove(keys)", keys=OLD) == [OK] * 8
    engine("store.close()")
    assert time.monotonic() - start < 30


class Mounts:
    """An engine with mounts of its own."""

    def __init__(self, host, point):
        self.engine = host.engine(prefix=["unshare", "--map-root-user", "--mount"])
        self.point = point
        point.mkdir()

    def run(self, *words):
        self.engine(
            "import subprocess; subprocess.run(words, check=True)", words=[*map(str, words)]
        )

    def mount(self, options="size=32m"):
        self.run("mount", "-t", "tmpfs", "-o", options, "none", self.point)

    def open(self, **keys):
        tier = disk_tier(self.point / "kv") | keys
        self.engine.open(config(memory_tier(), tier, backpressure=SOON, recovery_wait_s=60))
        return tier_of(self.engine, "disk")


@pytest.fixture
def mounts(host, tmp_path):
    return Mounts(host, tmp_path / "mount point")


@pytest.mark.parametrize("told_by", ["mount", "fstab"])
def test_a_missing_mount_is_not_created_and_is_used_once_it_is_there(mounts, tmp_path, told_by):
    if told_by == "mount":
        tier = mounts.open(mount=str(mounts.point), path="kv")
    else:
        escaped = str(mounts.point).replace(" ", r"\040")
        (tmp_path / "fstab").write_text(f"none {escaped} tmpfs nofail 0 0\n")
        mounts.run("mount", "--bind", tmp_path / "fstab", "/etc/fstab")
        tier = mounts.open()
    assert tier["state"] == "skipped"
    assert f"{mounts.point} is " in tier["reason"]
    mounts.mount()
    await_joining(mounts.engine)
    assert all(mounts.engine("put(store, keys)", keys=NEW))
    mounts.engine("store.close()")
    assert not any(mounts.point.iterdir())

    mounts.run("umount", mounts.point)
    assert mounts.open(mount="/")["state"] == "ready"
    mounts.engine("store.close()")
    assert mounts.open()["state"] == "ready", "a store that exists stays in use"


def test_a_bad_drive_that_is_unmounted_does_not_give_way_to_the_disk_under_it(mounts):
    mounts.mount("ro")
    assert "Read-only" in mounts.open()["reason"]
    mounts.run("umount", "--lazy", mounts.point)
    eventually(lambda: "no longer mounted" in tier_of(mounts.engine, "disk")["reason"])
    assert not any(mounts.point.iterdir())


def test_a_full_drive_with_a_store_opens(mounts):
    mounts.mount("size=8m")
    mounts.open()
    assert all(mounts.engine("put(store, keys)", keys=OLD))
    mounts.engine("store.close()")
    mounts.run("sh", "-c", '! cat /dev/zero > "$0" 2>&-', mounts.point / "filler")
    assert mounts.open()["state"] == "ready"
    assert mounts.engine("hits(store, keys)", keys=OLD) == 8


def test_a_drive_that_takes_no_write_is_skipped(host, settings, drive):
    (drive.real / "kvtier-store" / "probe").mkdir()
    drive.plug_in()
    store = host.open(settings)
    assert "probe: Is a directory" in tier_of(store, "disk")["reason"]
    (drive.real / "kvtier-store" / "probe").rmdir()
    await_joining(store)
    assert not (drive.real / "kvtier-store" / "probe").exists()

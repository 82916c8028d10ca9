"""Stores on loop devices."""

import functools
import itertools
import os
import shutil
import signal
import time

import pytest
from chains import block, chain, hits, put
from hosts import with_host, with_storage
from processes import eventually, in_child
from raw_drives import RawStore, format_devices, loop_over, new_image, overwrite, run
from raw_scenarios import *  # noqa: F403
from support import MIB, MISS, OK, memory_tier, payload, read, top_tier

import kvtier
from kvtier._config import PROGRAM

KEYS = chain("a", 40)


def formatted(host, name, mib=64):
    device = loop_over(host, new_image(host, name, mib))
    format_devices(device)
    return device


@pytest.fixture
def device(host):
    return formatted(host, "drive")


@pytest.fixture
def access():
    return "block device"


@pytest.fixture
def raw(host, device):
    """It holds KEYS."""
    raw = RawStore(host, device)
    with raw.open() as store:
        assert all(put(store, KEYS))
    return raw


def refusal(raw):
    with pytest.raises(kvtier.StoreError) as error:
        raw.open()
    return str(error.value)


def test_a_device_that_is_not_formatted_is_left_alone(host):
    image = new_image(host, "drive")
    assert "has not been prepared with `kvtier format`" in refusal(
        RawStore(host, loop_over(host, image))
    )
    assert image.stat().st_blocks == 0


def test_a_device_that_was_put_to_another_use_is_left_alone(host, raw, device):
    # As RAID metadata would, this leaves the label whole.
    overwrite(device, 64 * MIB - 8192, b"superblock")
    before = (host.folder / "drive.img").read_bytes()
    assert "another program has written to" in refusal(raw)
    assert (host.folder / "drive.img").read_bytes() == before


def test_a_device_that_has_grown_needs_a_new_format(host, raw, device):
    run("truncate", "--size=80M", host.folder / "drive.img")
    run("losetup", "--set-capacity", device)
    assert "has changed its size" in refusal(raw)


def test_drives_of_unequal_size_fill_and_then_evict(host):
    raw = RawStore(host, formatted(host, "small", 32), formatted(host, "large", 48), stripe_kb=64)
    data = payload(0, MIB // 4 + 1)
    with raw.open() as store:
        for batch in range(30):
            keys = chain(f"c{batch}", 16)
            assert all(store.put(keys, [data] * 16))
        tier = top_tier(store)
        assert tier["evictions"] > 0
        assert 48 * MIB < tier["used_bytes"] <= tier["capacity_bytes"] < 56 * MIB
    with raw.open() as store:
        assert top_tier(store)["blocks"] == tier["blocks"]
        assert read(store, keys[-1], len(data)) == data
    assert all(place["blocks"] > 50 for place in raw.json("fsck")["places"])


@pytest.mark.parametrize("second_name", [False, True])
def test_two_owners_never_share_a_device(host, raw, device, second_name):
    store = host.open(raw.settings)
    name = loop_over(host, host.folder / "drive.img") if second_name else device
    assert "is in use" in refusal(RawStore(host, name, state="other"))
    assert hits(store, KEYS) == 40


def forget(raw, how):
    with raw.open() as store:
        if how == "clear":
            store.clear()
        else:
            assert all(store.remove(KEYS))


@pytest.mark.parametrize("how", ["remove", "clear"])
@pytest.mark.parametrize("stale", ["*", "manifest*", "generations*", "removed"])
def test_old_files_revive_nothing(raw, how, stale):
    restore = raw.back_up()
    forget(raw, how)
    restore(stale)
    raw.run("fsck", "--rebuild", status=None)
    assert raw.hits(KEYS) == 0
    restore(stale)
    assert raw.hits(KEYS) == 0


@pytest.mark.parametrize("stale", ["*", "manifest*"])
def test_old_files_do_not_revive_a_block_that_was_evicted_and_then_removed(
    host, raw, device, stale
):
    restore = raw.back_up()
    with RawStore(host, device, capacity_gb=1 / 1024).open() as store:
        assert store.get(KEYS[-1:], [bytearray(len(block(KEYS[-1])))]) == [MISS]
        assert store.remove(KEYS[-1:]) == [MISS]
    restore(stale)
    assert raw.hits(KEYS[-1:]) == 0


def test_files_that_lack_only_puts_still_serve(raw):
    restore = raw.back_up()
    with raw.open() as store:
        assert all(put(store, chain("b")))
    restore()
    assert raw.hits(KEYS) == 40


def test_a_removal_leaves_the_rest_warm(raw):
    for key in KEYS[:-4:-1]:
        with raw.open() as store:
            assert store.remove([key]) == [OK]
    assert raw.hits(KEYS) == 37


def test_a_kill_in_the_middle_of_a_removal_leaves_the_rest_warm(host, raw):
    def remove_for_ever(report):
        with raw.open() as store:
            for number in itertools.count():
                put(store, [f"doomed/{number}"])
                store.remove([f"doomed/{number}"])
                os.write(report, b".")

    for life in range(6):
        heard, report = os.pipe()
        child = in_child(functools.partial(remove_for_ever, report))
        os.close(report)
        with os.fdopen(heard, "rb") as reports:
            assert reports.read(1)
            time.sleep(life * 0.0013)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            removed = 1 + len(reports.read())
        assert (raw.hits(KEYS), raw.hits(chain("doomed", removed))) == (40, 0)


def test_lost_files_start_empty_and_stay_so(raw):
    forget(raw, "clear")
    raw.lose_state()
    assert raw.hits(KEYS) == 0
    assert raw.json("fsck", "--rebuild")["places"][0]["recovered"] == 0
    with raw.open() as store:
        assert all(put(store, chain("b")))
    assert (raw.hits(KEYS), raw.hits(chain("b"))) == (0, 8)


def test_a_removal_with_another_state_dir_holds_with_the_first(host, raw, device):
    with RawStore(host, device, state="other").open() as store:
        store.remove(KEYS)
    (warning,) = [one for one in findings(raw) if one["grade"] == "warning"]
    assert "will start empty" in warning["text"]
    assert "does not have the latest files" in raw.run("fsck", "--rebuild", status=1).stdout
    assert raw.hits(KEYS) == 0


def boot(host, **drives):
    """A store on these names, each of which now is that drive's, or no drive's."""
    for name, drive in drives.items():
        (host.folder / name).unlink(missing_ok=True)
        (host.folder / name).symlink_to(drive or "absent")
    paths = [host.folder / name for name in drives]
    return RawStore(host, *paths, raw=True, stripe_kb=64, above=[memory_tier()])


def test_a_drive_is_warm_under_another_name_without_what_it_missed(host, device):
    with boot(host, a=device).open() as store:
        assert all(put(store, KEYS))
    with boot(host, a=device).open("cleared") as store:
        assert all(put(store, KEYS))
    with boot(host, a=None).open("cleared") as store:
        store.clear()
    with boot(host, a=None).open() as store:
        store.remove(KEYS[30:])
    renamed = boot(host, b=device)
    assert [one["grade"] for one in findings(renamed)] == ["ok"]
    assert (renamed.hits(KEYS), renamed.hits(KEYS, "cleared")) == (30, 0)
    with renamed.open() as store:
        assert all(store.remove(KEYS[20:30]))
    assert boot(host, a=device).hits(KEYS) == 20
    disabled = boot(host, c=device)
    disabled.tier["enabled"] = False
    with disabled.open() as store:
        assert store.remove(KEYS[10:20]) == [MISS] * 10
    assert boot(host, c=device).hits(KEYS) == 10


def test_drives_that_exchange_names_are_warm_after_a_kill(host, device):
    second, new = formatted(host, "second"), formatted(host, "new")
    engine = host.engine().open(boot(host, a=device, b=second).settings)
    engine("put(store, keys); store.remove(keys[30:]); store.flush()", keys=KEYS)
    engine.end()
    swapped = boot(host, a=second, b=device)
    assert "had another path" in swapped.run("fsck", status=1).stdout
    assert swapped.hits(KEYS) == 30
    shifted = boot(host, a=new, b=second, c=device)
    assert shifted.hits(KEYS) == 30
    assert [place["blocks"] > 0 for place in shifted.json("fsck")["places"]] == [False, True, True]


def test_a_drive_whose_name_was_taken_while_it_was_out_revives_nothing(host, device):
    second = formatted(host, "second")
    with boot(host, a=device, b=second).open() as store:
        assert all(put(store, KEYS))
    with boot(host, a=second, b=None).open() as store:
        assert 0 < hits(store, KEYS) < 40
        store.remove(KEYS)
    assert boot(host, a=device, b=second).hits(KEYS) == 0


def test_a_drive_does_not_inherit_the_files_of_its_name(host, device):
    for drive, keys in ((device, KEYS), (formatted(host, "other"), chain("b")), (device, [])):
        with boot(host, a=drive).open() as store:
            assert store.stats()["tiers"][1]["blocks"] == 0
            assert all(put(store, keys))


def test_a_new_format_empties_it_for_good(raw, device):
    assert "keeps its blocks" in format_devices(device)
    assert raw.hits(KEYS) == 40
    format_devices("--force", device)
    assert raw.json("fsck", "--rebuild")["places"][0]["recovered"] == 0
    assert raw.hits(KEYS) == 0


def test_a_drive_that_was_out_joins_late_without_what_was_removed(host, device):
    name = host.folder / "name"
    name.symlink_to(device)
    raw = RawStore(host, name, raw=True, above=[memory_tier()])
    with raw.open() as store:
        assert all(put(store, KEYS))
    name.unlink()
    with raw.open() as store:
        assert store.stats()["tiers"][1]["state"] == "skipped"
        assert not name.exists()
        assert store.remove(KEYS[30:]) == [MISS] * 10
        name.symlink_to(device)
        eventually(lambda: store.stats()["tiers"][1]["state"] == "ready")
        assert hits(store, KEYS) == 30
    assert raw.hits(KEYS) == 30


def test_fsck_finds_damage_and_rebuilds_a_lost_manifest(host, raw, device):
    with raw.open() as store:
        assert store.remove(KEYS[-1:]) == [OK]
    overwrite(device, (host.folder / "drive.img").read_bytes().index(block(KEYS[-2])), b"damage")
    assert raw.json("fsck", status=1)["places"][0]["corrupt"] == 1
    for file in raw.folder().glob("manifest*"):
        file.unlink()
    assert raw.json("fsck", "--rebuild")["places"][0]["recovered"] == 38
    assert raw.hits(KEYS) == 38


def findings(raw, status=0):
    return [
        one for one in raw.json("doctor", status=status)["findings"] if one["subject"] == "tier raw"
    ]


def test_the_other_commands_work_on_it(host, raw, device):
    for _ in ("stopped", "running"):
        (finding,) = findings(raw)
        assert finding["text"].startswith(f"{device} is formatted, and has 52")
        assert "40 blocks" in raw.run("namespaces").stdout
        store = host.open(raw.settings)
    raw.run("clear", "--all")
    assert hits(store, KEYS) == 0
    blank = RawStore(host, loop_over(host, new_image(host, "blank")))
    assert "kvtier format" in findings(blank, status=1)[0]["text"]


def test_the_fallback_stands_in_for_a_missing_device(host):
    raw = RawStore(host, host.folder / "absent", raw=True)
    fallback = {"path": str(host.folder / "fallback"), "min_free_gb": 0}
    store = host.open(with_storage(raw.settings, fallback_local=fallback))
    assert all(put(store, KEYS))
    assert "No such file" in top_tier(store)["reason"]


def test_a_copy_of_a_drive_is_not_a_second_drive(host, raw, device):
    copy = shutil.copy(host.folder / "drive.img", host.folder / "copy.img")
    with RawStore(host, device, loop_over(host, copy)).open() as store:
        assert "a copy of it" in top_tier(store)["reason"]


def test_a_build_without_spdk_says_so(host):
    raw = RawStore(host, spdk={"bdev": "Malloc0", "ram_disk_mb": 32, "huge_pages": False})
    # Wherever the module was built, it is not beside this copy.
    program = shutil.copy(PROGRAM, host.folder)
    assert "built without SPDK" in raw.run("serve", status=2, program=[program]).stderr
    with pytest.raises(kvtier.ConfigError, match="exited with status 2"):
        kvtier.open(with_host(raw.settings, executable=program))

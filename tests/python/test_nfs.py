"""The directory store, as far as it can be tested without NFS. tests/guest has the rest."""

import errno
import os

import pytest
from chains import block, chain, hits, put
from fleet import nfs_tier, objects_in, on_new_host, tier_of
from mounts import DELETE_THEN_FAIL, DO_THEN_FAIL, HANG, REFUSE
from processes import PATIENCE_S, eventually
from support import MISS, OK, disk_tier, memory_tier

from kvtier import Status

KEYS = chain("a")
SHORT = {"call_s": 1, "per_gb_s": 0, "flush_s": 2}


@pytest.fixture
def export(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def point(tmp_path):
    (folder := tmp_path / "mount point").mkdir()
    return folder


def on_mount(point):
    return nfs_tier(point / "deep/kv", mount=str(point))


def drafts_in(export):
    return list(export.rglob(".draft-*"))


def test_a_missing_mount_is_never_written_and_is_used_once_it_is_there(machine, export, point):
    one = machine().open(memory_tier(), on_mount(point))
    assert one.tier()["state"] == "skipped"
    assert f"{point} is not a mount point" in one.tier()["reason"]
    one.mount(export, point)
    eventually(one.is_ready)
    one("put(store, chain('a')), store.flush()")
    assert len(objects_in(export / "deep/kv")) == 8
    assert not list(point.iterdir())


def test_a_mount_that_goes_away_uncovers_nothing_and_its_successor_is_used(
    machine, export, point, tmp_path
):
    one = machine()
    one.mount(export, point)
    one.open(on_mount(point))
    one.run("umount", "--lazy", point)
    one("put(store, chain('a'))")
    stale = one.spoil("open", "kvtier-objects-1", REFUSE, errno.ESTALE)
    eventually(lambda: not one.is_ready() and "not a mount point" in one.tier()["reason"])
    assert stale()
    one.mend()
    assert not one("any(put(store, chain('b')))")
    one.mount(tmp_path / "second", point)
    eventually(one.is_ready)
    assert one("all(put(store, chain('c')))")
    assert len(objects_in(tmp_path / "second/deep/kv")) == 8
    assert not list(point.iterdir())


def test_a_link_out_of_the_mount_is_refused(machine, export, point, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    one = machine()
    one.mount(export, point)
    (export / "deep").symlink_to(outside)
    one.open(memory_tier(), on_mount(point))
    assert "is not on the filesystem that is mounted at" in one.tier()["reason"]
    assert not list(outside.iterdir())


def test_a_path_with_no_mount_must_be_on_the_network(host, export):
    tier = {"name": "ontap", "type": "ontap", "enabled": True, "path": str(export)}
    store = host.open(on_new_host(memory_tier(), tier))
    assert "is not on a network filesystem" in tier_of(store, "ontap")["reason"]
    assert not export.exists()


def test_files_and_folders_are_private(machine, export):
    one = machine()
    one("os.umask(0)")
    one.open(nfs_tier(export))("put(store, chain('a'))")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [export, *export.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_refusal_names_the_users_and_root_squashing(machine, export):
    one = machine()
    one.spoil("open", "kvtier-objects-1", REFUSE, errno.EACCES)
    export.mkdir(0o700)
    reason = one.open(memory_tier(), nfs_tier(export)).tier()["reason"]
    assert "belongs to user 0 with mode 0700" in reason
    assert "root_squash" in reason


@pytest.mark.parametrize("kind", ["fifo", "link"])
def test_what_is_not_a_file_is_a_miss_and_gives_way_to_a_put(host, export, tmp_path, kind):
    store = host.open(on_new_host(nfs_tier(export)))
    put(store, ["key"])
    [file] = objects_in(export)
    aside = file.rename(tmp_path / "aside")
    before = aside.read_bytes()
    os.mkfifo(file) if kind == "fifo" else file.symlink_to(aside)
    assert store.get(["key"], [bytearray(len(block("key")))]) == [MISS]
    assert host.open(on_new_host(nfs_tier(export))).contains(["key"]) == [False]
    assert (put(store, ["key"]), hits(store, ["key"])) == ([OK], 1)
    assert aside.read_bytes() == before


def test_a_link_in_place_of_a_folder_is_not_followed(host, export, tmp_path):
    store = host.open(on_new_host(nfs_tier(export)))
    (outside := tmp_path / "outside").mkdir()
    (export / "kvtier-objects-1/blocks").symlink_to(outside)
    assert not any(put(store, KEYS))
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([], id="links"),
        pytest.param([("link", DO_THEN_FAIL, errno.EEXIST)], id="links that are sent twice"),
        pytest.param([("link", REFUSE, errno.EPERM)], id="no links"),
        pytest.param(
            [("link", REFUSE, errno.EOPNOTSUPP), ("rename", DO_THEN_FAIL, errno.ENOENT)],
            id="renames that are sent twice",
        ),
    ],
)
def test_the_first_write_wins_however_files_get_their_names(machine, host, export, faults):
    one = machine()
    faults = [("rename if new", REFUSE, errno.EINVAL), *faults]
    met = [one.spoil(call, export, effect, error) for call, effect, error in faults]
    one.open(nfs_tier(export), shared_lookup=False)
    other = host.open(on_new_host(nfs_tier(export)))
    put(other, KEYS[:1])
    assert one("all(store.put(chain('a')[:1], [b'late']) + put(store, chain('a')[1:]))")
    assert one.tier()["writes"] == 7
    assert hits(other, KEYS) == 8
    assert all(times() for times in met)
    assert not drafts_in(export)


@pytest.mark.parametrize(("call", "effect"), [("write", REFUSE), ("close", DO_THEN_FAIL)])
def test_a_write_that_fails_publishes_nothing(machine, export, call, effect):
    one = machine().open(nfs_tier(export))
    one.spoil(call, "/.draft-", effect, errno.EDQUOT)
    assert one("put(store, chain('a'))") == [Status.IO_ERROR] * 8
    assert not objects_in(export)


@pytest.mark.parametrize("error", [errno.ESTALE, errno.EIO])
def test_a_file_that_is_deleted_during_a_read_is_a_miss(machine, export, error):
    one = machine().open(nfs_tier(export))
    one("store.put(['key'], [b'data'])")
    deleted = one.spoil("read", "/blocks/", DELETE_THEN_FAIL, error)
    assert one("store.get(['key'], [bytearray(4)])") == [MISS]
    assert (deleted(), one.tier()["io_errors"]) == (1, 0)


def test_only_old_drafts_are_tidied_away(host, export):
    (folder := export / "kvtier-objects-1/blocks/3f").mkdir(parents=True)
    old, young = folder / f".draft-{'0' * 32}", folder / f".draft-{'1' * 32}"
    foreign = [folder / ".draft-notes", folder / ".nfs0001", export / old.name]
    young.touch()
    for file in [old, *foreign]:
        file.touch()
        os.utime(file, (0, 0))
    store = host.open(on_new_host(nfs_tier(export)))
    eventually(lambda: not old.exists())
    store.close()
    assert all(file.exists() for file in [young, *foreign])


def test_a_read_that_hangs_ends_in_time_and_never_touches_the_buffer(machine, export):
    one = machine().open(nfs_tier(export), timeouts=SHORT)
    eventually(lambda: one("all(store.put(['key'], [b'data' * 9999]))"))
    one.spoil("read", "/blocks/", HANG)
    one("buffer = bytearray(4 * 9999)")
    assert not one("any(store.get(['key'], [buffer]))")
    one.mend()
    eventually(lambda: one("all(store.get(['key'], [bytearray(4 * 9999)]))"))
    assert not one("any(buffer)")


def test_a_write_that_wakes_after_its_deadline_is_not_published(machine, export):
    one = machine().open(nfs_tier(export), timeouts=SHORT)
    one.spoil("write", "/blocks/", HANG)
    assert not one("any(put(store, ['key']))")
    one.mend()
    eventually(lambda: not drafts_in(export))
    assert not objects_in(export)


def test_a_process_can_close_and_exit_while_its_mount_hangs(machine, export):
    one = machine().open(memory_tier(), nfs_tier(export), timeouts=SHORT)
    hung = one.spoil("", export, HANG)
    eventually(hung)
    assert one("all(put(store, chain('a'))) and hits(store, chain('a'))") == 8
    one("import contextlib\nwith contextlib.suppress(kvtier.StoreError): store.close()")
    one.engine.stdin.close()
    assert one.engine.wait(PATIENCE_S) == 0


def test_a_disk_tier_is_shared_if_its_path_leads_to_the_network(machine, export, point, tmp_path):
    one = machine()
    one.mount(export, point, "/kv")
    (tmp_path / "inward").symlink_to(point)
    one.open(disk_tier(tmp_path / "inward/kv"))
    assert one.tier()["access"] == "nfs4, tcp, filer:/kv"
    assert [path.name for path in (export / "kv").iterdir()] == ["kvtier-objects-1"]

    (local := tmp_path / "local").mkdir()
    (export / "outward").symlink_to(local)
    one.open(disk_tier(point / "outward"))
    assert [path.name for path in local.iterdir()] == ["kvtier-store"]


def test_opening_does_not_hang_on_a_dead_home_or_tier(machine, export, point, tmp_path):
    one = machine(HOME=str(point), XDG_CACHE_HOME="")
    one.mount(export, point, "/home")
    one.spoil("", point, HANG)
    one.open(disk_tier(tmp_path / "local") | {"name": "local"}, disk_tier(point / "kv"))
    assert one.tier()["state"] == "skipped"
    assert one("all(put(store, chain('a')))")

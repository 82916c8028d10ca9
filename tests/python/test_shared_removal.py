"""remove and clear, across the hosts of a shared tier and across their restarts."""

import threading

import pytest
from chains import chain, hits, put
from fleet import blocks_in, nfs_tier, objects_in, on_new_host, tier_of
from processes import eventually
from support import MISS, OK, disk_tier, memory_tier, read

import kvtier
from kvtier import Status

KEYS = chain("a")


@pytest.fixture
def export(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def start(host, export, tmp_path):
    """Starts, or restarts, a host that has memory and a disk of its own."""

    def open_store(name, namespace="", **settings):
        tiers = memory_tier(), disk_tier(tmp_path / name), nfs_tier(export)
        return host.open(on_new_host(*tiers, **settings), namespace)

    return open_store


def fill(*stores):
    """Leaves the keys in every tier of each store."""
    put(stores[0], KEYS)
    stores[0].flush()
    for store in stores:
        assert hits(store, KEYS) == 8
        eventually(lambda store=store: blocks_in(store) == {"dram": 8, "disk": 8, "nfs": 8})


def take(store, how):
    """Returns how many of the keys are left."""
    if how == "clear":
        store.clear()
        return 0
    assert store.remove([*KEYS[3:], "absent"]) == [OK] * 5 + [MISS]
    return 3


HOW = pytest.mark.parametrize("how", ["remove", "clear"])


@HOW
def test_once_the_call_returns_no_running_host_serves_the_blocks(start, export, how):
    # A busy machine may hold the other's thread up, and a longer period allows for that.
    one, other = start("one"), start("other")
    start("slow", shared_poll_s=1)
    bystander = start("bystander", "another namespace")
    fill(one, other)
    put(bystander, KEYS)
    left = take(one, how)
    assert (other.lookup(KEYS), hits(other, KEYS), hits(one, KEYS)) == (left, left, left)
    assert hits(bystander, KEYS) == 8
    eventually(lambda: len(objects_in(export)) == 8 + left)

    assert other.put([KEYS[5]], [b"anew"]) == [OK]
    other.flush()
    assert read(one, KEYS[5], 4) == b"anew"


@HOW
def test_a_host_that_was_down_learns_of_it_before_it_serves(start, how):
    one, other = start("one"), start("other")
    fill(one, other)
    other.close()
    left = take(one, how)
    one.close()
    assert hits(start("other"), KEYS) == left
    assert hits(start("new"), KEYS) == left


@HOW
@pytest.mark.parametrize("who", ["one", "other"])
def test_a_key_that_was_stored_again_survives_a_restart_on_its_own_disk(start, export, how, who):
    stores = {"one": start("one"), "other": start("other")}
    fill(*stores.values())
    left = take(stores["one"], how)
    eventually(lambda: hits(stores["other"], KEYS) == left)
    put(stores[who], KEYS)
    for store in stores.values():
        store.close()
    for file in objects_in(export):
        file.unlink()
    assert hits(start(who), KEYS) == 8


def test_a_host_that_missed_more_removals_than_the_log_keeps_drops_that_namespace(
    host, start, export
):
    with start("other") as other, kvtier.open(on_new_host(nfs_tier(export))) as one:
        put(other, KEYS)
        other.flush()
        other.close()
        one.remove(KEYS[:1])
        for i in range(300):
            one.remove([f"filler-{i}"])
    assert len(objects_in(export, "log")) < 257
    other = start("other")
    assert blocks_in(other)["disk"] == 0
    assert hits(other, KEYS) == 7


def test_a_damaged_notice_drops_the_namespace_rather_than_keep_its_keys(start, export):
    one, other = start("one"), start("other")
    fill(one, other)
    other.close()
    take(one, "remove")
    (notice,) = objects_in(export, "log")
    notice.write_bytes(notice.read_bytes()[16:])
    assert hits(start("other"), KEYS) == 3


def test_what_a_host_uploads_before_it_hears_of_a_removal_is_taken_back(start, export):
    one, other = start("one"), start("other", shared_poll_s=2)
    removing = threading.Thread(target=one.remove, args=(KEYS,))
    removing.start()
    eventually(lambda: objects_in(export, "log"))
    put(other, KEYS)
    other.flush()
    removing.join()
    # If it had heard first, the put came after the removal, and stands everywhere.
    eventually(lambda: len(objects_in(export)) == hits(other, KEYS) == hits(one, KEYS))


def test_a_removal_beats_the_copies_that_are_on_their_way(start, export):
    store = start("one")
    for round_ in range(30):
        keys = chain(round_)
        put(store, keys)
        assert all(store.remove(keys))
    store.flush()
    assert objects_in(export) == []


def test_calls_that_cannot_reach_the_tier_say_so_and_a_clear_is_posted_later(start, export):
    hidden = export.with_name("hidden")
    with start("one") as one:
        fill(one)
    export.rename(hidden)
    export.touch()
    one = start("one")
    assert one.remove(KEYS[:1]) == [Status.IO_ERROR]
    with pytest.raises(kvtier.StoreError, match=r"not yet for others.*cannot be reached"):
        one.clear()
    export.unlink()
    hidden.rename(export)
    eventually(lambda: tier_of(one, "nfs")["state"] == "ready")
    assert (hits(one, KEYS), hits(start("other"), KEYS)) == (0, 0)


def test_a_host_that_has_closed_is_not_waited_for(start, export):
    start("other", shared_poll_s=60).close()
    one = start("one", timeouts={"flush_s": 20})
    assert one.remove(KEYS[:1]) == [MISS]
    start("other", shared_poll_s=60)
    assert one.remove(KEYS[:1]) == [Status.TIMEOUT]


def test_what_a_host_uploads_and_closes_without_hearing_is_removed_too(
    host, start, export, tmp_path
):
    with host.open(on_new_host(disk_tier(tmp_path / "other"))) as before:
        put(before, KEYS)
    one, other = start("one"), start("other", shared_poll_s=1.5)
    removing = threading.Thread(target=one.remove, args=(KEYS,))
    removing.start()
    eventually(lambda: objects_in(export, "log"))
    hits(other, KEYS)  # It finds that the shared tier lacks them.
    other.close()
    bystander = start("bystander")
    hits(one, KEYS), hits(bystander, KEYS)
    removing.join()
    assert (hits(one, KEYS), hits(bystander, KEYS), objects_in(export)) == (0, 0, [])

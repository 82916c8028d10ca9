"""What a pool records, and what `kvtier replay` makes of it."""

import os
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from hosts import ATTACHED
from mounts import HANG
from processes import eventually
from support import MIB, OK, config, memory_tier
from traces import BLOCK, conversations, printed, refusal, report, run, serve

import kvtier

MAGIC = b"\x89KVTCALL"
KINDS = ["lookup", "contains", "touch", "prefetch", "get", "ranges", "put", "remove", "clear"]


class Block(NamedTuple):
    kind: str
    id: int
    parent: int
    size: int
    ok: bool


def blocks_in(file):
    """Reads a recording as docs/format.md describes it."""
    data, at, blocks = file.read_bytes(), 0, []
    while at < len(data):
        if data.startswith(MAGIC, at):
            at += 24
            continue
        length, kind = struct.unpack_from("<II", data, at)
        end, at = at + length, at + 24
        if KINDS[kind] == "clear":
            blocks.append(Block("clear", 0, 0, 0, True))
        while at < end - 8:
            count, status, chained, size, parent = struct.unpack_from("<IHHQQ", data, at)
            for block in struct.unpack_from(f"<{count}Q", data, at + 24):
                blocks.append(Block(KINDS[kind], block, parent, size, status == 0))
                parent = block if chained else parent
            at += 24 + 8 * count
        at = end
    return blocks


def recorded(settings, file, **more):
    return settings | {"recording": {"path": str(file), **more}}


def record(file, chains, mib=64, **more):
    with kvtier.open(recorded(config(memory_tier(mib)), file, **more)) as store:
        return serve(store, chains)


def summary(file):
    return report("replay", file, "--dram", "1G")["trace"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "calls.rec"


@pytest.mark.parametrize("way", ["private", *ATTACHED])
def test_each_call_is_recorded_once_whoever_makes_it(host, file, way):
    if way == "private":
        server, settings = None, recorded(config(memory_tier()), file)
    else:
        owner, settings = host.way(way)
        server = host.serve(recorded(owner, file))
    with kvtier.open(settings) as store:
        store.put(["a", "b"], [b"1" * 10, b"2" * 20])
        (room,) = store.reserve(["c"], [30], parent="b")
        assert store.commit([room]) == [OK]
        assert store.lookup(["a", "b", "x", "c"]) == 2
        store.contains(["x", "a"])
        store.touch(["b"])
        store.get(["a", "x"], [bytearray(10), bytearray(5)])
        store.get_ranges(["b"], [[bytearray(4)]], [[8]])
        views = store.view(["c", "x"])
        del views
        store.remove(["a"])
        store.clear()
    if server:
        server.terminate()
        assert server.wait() == 0

    blocks = blocks_in(file)
    names = dict(zip(dict.fromkeys(block.id for block in blocks), "abcx-", strict=True)) | {0: ""}
    got = [(b.kind, names[b.id], names[b.parent], b.size, b.ok) for b in blocks]
    assert sorted(got) == sorted(
        [
            ("put", "a", "", 10, True),
            ("put", "b", "a", 20, True),
            ("put", "c", "b", 30, True),
            *[("lookup", key, "", 0, key in "ab") for key in "abxc"],
            *[("contains", key, "", 0, key == "a") for key in "xa"],
            ("touch", "b", "", 0, True),
            ("get", "a", "", 10, True),
            ("get", "x", "", 5, False),
            ("ranges", "b", "", 4, True),
            ("get", "c", "", 30, True),
            ("get", "x", "", 0, False),
            ("remove", "a", "", 0, True),
            ("clear", "", "", 0, True),
        ]
    )
    replayed = report("replay", file, "--dram", "1M", "--payloads")
    assert (replayed["hits"], replayed["verified_blocks"]) == (2, 3)
    assert replayed["tiers"][0]["used_bytes"] == 0


def test_the_calls_of_many_threads_are_all_there(file):
    chains = [[[f"{n}-{block}" for block in ids] for ids in conversations(150)] for n in range(4)]
    with kvtier.open(recorded(config(memory_tier()), file)) as store, ThreadPoolExecutor(4) as pool:
        hits = sum(pool.map(lambda own: serve(store, own, size=64), chains))
    found = summary(file)
    assert (found["recorded_hits"], found["dropped_calls"]) == (hits, 0)
    assert found["asked_blocks"] == 4 * sum(map(len, chains[0]))


def test_the_file_is_private_and_has_no_keys_or_payloads(file):
    file.touch(0o644)
    record(file, conversations(20))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert blocks_in(file)
    assert b"secret" not in file.read_bytes()


def test_a_replay_at_another_size_gives_the_hits_of_an_engine_at_that_size(tmp_path):
    chains, live = conversations(), {}
    for mib in (0.5, 2):
        settings = config(memory_tier(mib), eviction_policy="prefix_aware_lru")
        with kvtier.open(recorded(settings, tmp_path / str(mib))) as store:
            live[mib] = serve(store, chains), store.stats()["tiers"][0]["hits"]
    assert live[0.5][0] < 0.8 * live[2][0]
    for recorded_at in live:
        for mib, (hits, reads) in live.items():
            tiers = "--dram", int(mib * MIB), "--policy", "prefix_aware_lru"
            replayed = report("replay", tmp_path / str(recorded_at), *tiers)
            assert replayed["trace"]["recorded_hits"] == live[recorded_at][0]
            assert (replayed["hits"], replayed["tiers"][0]["reads"]) == (hits, reads)


def test_a_plan_needs_no_model_and_counts_gets_where_nothing_is_looked_up(file):
    with kvtier.open(recorded(config(memory_tier()), file)) as store:
        for key in "abcabc":
            if store.get([key], [bytearray(BLOCK)]) != [OK]:
                store.put([key], [bytes(BLOCK)])
    plan = report("plan", file)
    assert plan["possible_hit_ratio"] == plan["recommended"]["hit_ratio"] == 0.5
    assert plan["recommended"]["dram_bytes"] == 4 * BLOCK
    assert plan["recommended"]["tokens_saved"] is None
    sized = report("plan", file, "--bytes-per-token", BLOCK // 16)
    assert sized["recommended"]["tokens_saved"] == 3 * 16
    assert "below the engine's cache" in refusal("plan", file, "--engine-cache", "1G")


def test_a_new_owner_adds_to_what_a_killed_one_recorded(host, file):
    settings = recorded(host.way("attached-both")[0], file)
    server = host.serve(settings)
    store = host.open(settings)
    store.put(["a"], [b"1"])
    store.flush()
    eventually(lambda: file.exists() and file.stat().st_size > 24)
    server.end()
    eventually(lambda: store.lookup(["x"]) == 0 and store.stats()["role"] == "owner")
    store.put(["b"], [b"22"])
    store.close()
    assert [block.size for block in blocks_in(file) if block.kind == "put"] == [1, 2]


def test_a_file_that_is_cut_anywhere_reads_up_to_its_last_whole_record(file, tmp_path):
    record(file, [[1, 2]])  # A lookup of 72 bytes, and a put of 72.
    whole = file.read_bytes()
    assert len(whole) == 24 + 72 + 72
    for size in (12, 24, 25, 60, 95, 96, 97, 119, 140, 167):
        cut = int(size not in (24, 96))
        for zeros in (0, 4096) if size >= 24 else (0,):
            file.write_bytes(whole[:size] + bytes(zeros) + whole)
            found = summary(file)
            if whole[size : 96 if size < 96 else None].strip(b"\0") or not zeros:
                assert found["events"] == 2 + (size >= 96)
                assert found["cut_records"] == (cut or zeros > 0)
    file.write_bytes(whole[:-1])
    assert "cut short" in printed("replay", file, "--dram", "1M")
    record(file, [[1, 2]])
    assert summary(file)["events"] in (3, 4)  # 4 if the lost byte was the next one's first.


def test_damage_and_a_newer_format_are_named(file):
    record(file, [[1, 2], [3]])
    data = bytearray(file.read_bytes())
    data[24 + 72 + 50] ^= 1
    file.write_bytes(data)
    assert "damaged at byte 96" in refusal("replay", file, "--dram", "1M")
    data[8] = 2
    file.write_bytes(data)
    assert "format 2" in refusal("plan", file)
    record(file, [[1]])
    assert file.read_bytes() == data


def test_max_gb_holds_over_restarts(file, capfd):
    for _ in range(2):
        record(file, conversations(100), max_gb=8 / MIB)
        assert 7000 < file.stat().st_size <= 8192
        assert "reached recording.max_gb" in capfd.readouterr().err
    found = summary(file)
    assert found["reached_max_gb"]
    assert found["cut_records"] == 0


def test_a_bad_path_costs_a_warning_and_harms_nothing(tmp_path, capfd):
    notes = tmp_path / "notes"
    notes.write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(tmp_path / "pipe")
    for name in ("notes", "link", "pipe", "no/such/folder", "."):
        assert record(tmp_path / name, [[1], [1]]) == 1
        assert "calls are not recorded" in capfd.readouterr().err
    assert notes.read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()


def test_two_pools_never_mix_their_calls(file):
    with kvtier.open(recorded(config(memory_tier()), file)) as store:
        store.put(["a"], [b"1"])
        eventually(lambda: file.exists() and file.stat().st_size > 0)
        record(file, [[1]])
    assert [block.size for block in blocks_in(file)] == [1]


FLOOD = "all(store.lookup(keys) == 0 for _ in range(24))"


def test_a_hung_disk_holds_up_no_call_and_no_close_and_drops_are_counted(machine, file):
    engine = machine()
    engine("keys = [str(i) for i in range(100_000)]")
    met = engine.spoil("open", file, HANG)
    engine.engine.open(recorded(config(memory_tier()), file))
    eventually(met)
    assert engine(FLOOD)
    engine("store.close()")
    engine.mend()
    eventually(lambda: run("replay", file, "--dram", "1M").returncode == 0)
    eventually(lambda: summary(file)["events"] == 20)  # As many as fit in 16 MiB.
    assert summary(file)["dropped_calls"] == 4


def test_a_nearly_full_disk_is_left_alone(machine, tmp_path):
    engine, file = machine(), tmp_path / "small/calls.rec"
    file.parent.mkdir()
    engine.run("mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", file.parent)
    engine.engine.open(recorded(config(memory_tier()), file))
    assert engine("store.put(['a'], [b'1'])") == [OK]
    engine("store.close()")
    assert engine("os.path.getsize(file)", file=str(file)) == 0

"""`kvtier replay`, and the reading of traces."""

import bz2
import gzip
import json
import lzma
import math
import signal
import subprocess

import pytest
from processes import eventually
from support import MIB, config, disk_tier, memory_tier
from traces import BLOCK, conversations, lines, printed, refusal, report, save, serve

import kvtier
from kvtier._config import PROGRAM

CHAINS = conversations()
SMALL = "--block-size", BLOCK, "--dram", 64 * BLOCK
TEXT = "\n".join(lines(CHAINS[:60])) + "\n"


def outcome(*arguments, **options):
    return report("replay", *arguments, **options) | {"replay_seconds": None}


def zstd(data):
    """A frame of one raw block."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(data) << 3 | 1).to_bytes(3, "little") + data


def rewritten(change):
    return "\n".join(json.dumps(change(json.loads(line))) for line in TEXT.splitlines()).encode()


def test_every_form_of_a_trace_reads_the_same(tmp_path):
    data = TEXT.encode()
    forms = [compress(data) for compress in (gzip.compress, lzma.compress, bz2.compress, zstd)]
    forms += [
        gzip.compress(data[:999]) + gzip.compress(data[999:]),
        b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        b"\n \n" + data.replace(b"\n", b"\n\t\n"),
        "\n".join(reversed(TEXT.splitlines())).encode(),
        rewritten(lambda line: {"user": {"name": "é"}} | line),
        rewritten(lambda line: {"a": '"NaN\\', "b": [math.nan, -math.inf, math.inf]} | line),
        rewritten(lambda line: line | {"timestamp": line["timestamp"] + 2.0**30}),
        rewritten(lambda line: line | {"input_length": None}),
        rewritten(lambda line: line | {"hash_ids": [f"h{n}" for n in line["hash_ids"]]}),
        rewritten(lambda line: line | {"hash_ids": [2**64 - 1 - n for n in line["hash_ids"]]}),
    ]
    options = *SMALL, "--policy", "lru"
    expected = outcome("-", *options, input=data)
    assert 0 < expected["hits"] < expected["trace"]["asked_blocks"]
    assert outcome("-", *options, input=forms[0]) == expected
    for form in forms:
        (tmp_path / "trace").write_bytes(form)
        assert outcome(tmp_path / "trace", *options) == expected


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"timestamp": 1, "hash_ids": [1,', "ends too early"),
        ('{"timestamp": 1, "hash_ids": [1]},', "not valid JSON at byte 34"),
        ('{"timestamp": 1e999, "hash_ids": [1]}', "too large"),
        ("[" * 100_000 + "]" * 100_000, "a JSON array, and not an object"),
        ('{"timestamp": 1, "hash_ids": [1]}\0 rest', "not UTF-8"),
        ('{"hash_ids": [1]}', 'no "timestamp"'),
        ('{"timestamp": 1}', 'no "hash_ids"'),
        ('{"timestamp": "noon", "hash_ids": [1]}', '"timestamp" is "noon"'),
        ('{"timestamp": NaN, "hash_ids": [1]}', '"timestamp" is "NaN"'),
        ('{"timestamp": 1, "hash_ids": [NaN]}', 'holds "NaN"'),
        ('{"timestamp": -1, "hash_ids": [1]}', '"timestamp" is -1'),
        ('{"timestamp": 1, "hash_ids": 1}', "must be a list"),
        ('{"timestamp": 1, "hash_ids": [1.5]}', "holds 1.5"),
        ('{"timestamp": 1, "hash_ids": [100000000000000000000]}', "64-bit"),
        ('{"timestamp": 1, "hash_ids": [1], "input_length": []}', '"input_length" is an array'),
        ("x" * 17 * MIB, "longer than 16 MiB"),
    ],
    ids=range(16),
)
def test_a_broken_line_is_named_by_its_number(line, complaint):
    said = refusal("replay", "-", *SMALL, input=f"{TEXT}\n{line}\n{TEXT}".encode())
    assert "standard input, line 62: " in said
    assert complaint in said


def test_what_cannot_be_replayed_is_refused_with_its_cause(tmp_path):
    trace = save(tmp_path, CHAINS[:60])
    assert "No such file" in refusal("replay", tmp_path / "none", *SMALL)
    assert "Is a directory" in refusal("replay", tmp_path, *SMALL)
    assert "names no blocks" in refusal("replay", "-", *SMALL, input=b"")
    assert "all blank" in refusal("replay", "-", *SMALL, input=gzip.compress(b"\n" * 2_000_000))
    for compress in (gzip.compress, lzma.compress, bz2.compress, zstd):
        assert "cut short" in refusal("replay", "-", *SMALL, input=compress(TEXT.encode())[:-30])
    assert "give --model" in refusal("replay", trace, "--dram", "1G")
    assert "every 512 tokens" in refusal("replay", trace, *SMALL, "--block-tokens", 16)
    assert "needs a disk" in refusal("replay", trace, *SMALL, "--write-budget", 1)
    assert "above 0" in refusal("replay", trace, *SMALL, "--speed", "nan")
    huge = "--block-size", "4G", "--disk", "1P", "--payloads", "--path", tmp_path
    assert "to spare" in refusal("replay", save(tmp_path, [list(range(100_000))]), *huge)


@pytest.mark.parametrize("policy", ["lru", "prefix_aware_lru", "adaptive"])
def test_it_gives_the_hits_that_the_api_gives(tmp_path, policy):
    with kvtier.open(config(memory_tier(0.5), eviction_policy=policy)) as store:
        hits = serve(store, CHAINS)
    options = save(tmp_path, CHAINS), *SMALL, "--policy", policy
    real = outcome(*options, "--payloads")
    assert real["hits"] == real["verified_blocks"] == hits
    assert real["tokens_saved"] == 512 * hits
    assert outcome(*options)["hits"] == pytest.approx(hits, rel=0.02 * (policy == "adaptive"))


def test_without_payloads_terabytes_scale_exactly(tmp_path):
    trace = save(tmp_path, CHAINS)

    def tiers(block, *more):
        sizes = "--dram", 65 * block - 1, "--disk", 200 * block, "--policy", "prefix_aware_lru"
        found = outcome(trace, "--block-size", block, *sizes, *more)["tiers"]
        return [(t["reads"], t["evictions"], t["written_bytes"] / block) for t in found]

    real = tiers(BLOCK, "--payloads", "--path", tmp_path)
    assert all(min(tier) > 0 for tier in real)
    assert tiers(BLOCK) == tiers(4096 * MIB - 1) == real


def test_a_live_config_gives_its_rules_and_nothing_of_it_is_touched(host, tmp_path):
    live, scratch = tmp_path / "live", tmp_path / "scratch"
    scratch.mkdir()
    memory = memory_tier(0.5) | {"offload_trigger": "on_evict"}
    shared = {"name": "far", "type": "nfs", "enabled": True, "mount": str(live)}
    shared["path"] = str(live / "far")
    settings = config(memory, disk_tier(live / "disk", 1), shared, eviction_policy="lru")
    settings |= {"recording": {"path": str(live / "calls")}, "host": {"socket": str(live / "s")}}
    options = save(tmp_path, CHAINS[:150]), "--block-size", BLOCK, "--config", host.save(settings)
    for more in ([], ["--payloads", "--path", scratch]):
        found = outcome(*options, *more)
        dram, disk, far = found["tiers"]
        assert (found["policy"], disk["capacity_bytes"]) == ("lru", MIB)
        assert 0 < disk["written_bytes"] <= dram["evictions"] * BLOCK
        assert far["written_bytes"] > 0
        assert not live.exists()
        assert not list(scratch.iterdir())


def test_the_write_budget_goes_by_the_traces_time(tmp_path):
    def written(gap_ms, *budget):
        trace = save(tmp_path, conversations(2000), gap_ms=gap_ms)
        options = "--block-size", "64M", "--dram", "8G", "--disk", "100G", *budget
        return outcome(trace, *options)["tiers"][1]

    free = written(10_000)
    budget = "--write-budget", free["written_tb_per_day"] / 2
    held = written(10_000, *budget)
    assert 0.3 < held["written_bytes"] / free["written_bytes"] < 0.55
    assert held["over_budget"] > 0 == free["over_budget"]
    assert written(100_000, *budget)["written_bytes"] > 0.9 * free["written_bytes"]


def test_speed_paces_it_and_an_interrupt_leaves_nothing(tmp_path):
    trace = save(tmp_path, [[1], [1]], gap_ms=60_000)
    assert report("replay", trace, *SMALL, "--speed", 300)["replay_seconds"] >= 0.2
    options = *SMALL, "--disk", "1M", "--speed", 0.1, "--payloads", "--path", tmp_path
    with subprocess.Popen([PROGRAM, "replay", trace, *map(str, options)]) as process:
        eventually(lambda: list(tmp_path.glob("kvtier-replay-*/*")))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert list(tmp_path.iterdir()) == [trace]


def test_the_table_has_the_figures(tmp_path):
    trace = save(tmp_path, [[1, 2], [1, 2, 3]], gap_ms=86_400)
    text = printed("replay", trace, "--block-size", 10**9, "--disk", "1T", "--policy", "lru")
    assert "Hit ratio with lru: 40.0% (2 of 5 blocks)\nPrefill tokens saved: 1,024" in text
    assert "disk 1 TiB 2.79 GiB 2 1.86 GiB 2.79 GiB 3 0" in " ".join(text.split())

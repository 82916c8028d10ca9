"""UMBP's workload traces. Google's protobuf library makes the fixtures and reads what we write."""

import gzip
import os
import stat
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from processes import eventually
from support import MIB
from traces import BLOCK, printed, refusal, report

import kvtier
from kvtier._native import UmbpTrace

ENVELOPE = b"UMBPTRCE" + struct.pack("<I", 1)
PUT, GET = 1, 2


def message(name, fields):
    """A class whose fields are numbered from 1. Enums are integers and maps lists, on the wire."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    described = file.message_type.add(name=name)
    for number, text in enumerate(fields.split(), 1):
        field = described.field.add(name=text.split(":")[0], number=number)
        field.type = getattr(field, "TYPE_" + text.split(":")[1].upper())
        field.label = field.LABEL_REPEATED if text.endswith(":many") else field.LABEL_OPTIONAL
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


Header = message("Header", "schema:uint32 unit:int32 seed:uint64 metadata:bytes:many")
Entry = message("Entry", "name:string value:string")
Event = message(
    "Event",
    "time:uint64 client:uint32 id:uint64 operation:int32 key:string size:uint64 batch:uint64 "
    "outcome:int32 later_a:double later_b:float later_c:string later_d:int64",
)


def framed(*records):
    coded = [r if isinstance(r, bytes) else r.SerializeToString() for r in records]
    return b"".join(struct.pack("<I", len(record)) + record for record in coded)


def event(operation, key, **more):
    return Event(**{"operation": operation, "key": key, "size": BLOCK} | more)


def read(file):
    data, at, records = file.read_bytes(), len(ENVELOPE), []
    assert data.startswith(ENVELOPE)
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at)
        records.append(data[at + 4 : at + 4 + size])
        at += 4 + size
    assert at == len(data)
    return Header.FromString(records[0]), [Event.FromString(record) for record in records[1:]]


def replay(data, *options):
    return report("replay", "-", *(options or ("--dram", "1M")), input=data)


START = ENVELOPE + framed(
    Header(schema=1, unit=1, seed=7, metadata=[Entry(name="a", value="b").SerializeToString()])
)
SOUND = START + framed(event(PUT, "a"), event(GET, "a"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "workload.trace"


def test_replay_and_plan_take_it():
    later = {"later_a": 1.5, "later_b": 2.5, "later_c": "x", "later_d": -1}
    data = START + framed(
        *(event(PUT, key, batch=1, time=10**9, **later) for key in "abé"),
        *(event(GET, key, batch=2, time=2 * 10**9) for key in "ab"),
        event(GET, "é", batch=2, client=1, time=4 * 10**9),
        *(event(GET, "from before", time=time * 10**9) for time in (3, 5)),
    )
    for form in (data, gzip.compress(data)):
        found = replay(form, "--dram", "1M", "--payloads")
        assert (found["hits"], found["verified_blocks"]) == (4, 4)
        expected = {"format": "umbp", "events": 5, "seconds": 4, "asked_blocks": 5}
        expected |= {"working_set_bytes": 4 * BLOCK, "dropped_calls": 0}
        assert found["trace"].items() >= expected.items()
    assert replay(data, "--dram", 2 * BLOCK)["hits"] < 4
    assert report("plan", "-", input=data)["recommended"]["hit_ratio"] == 0.8
    assert "only the calls that succeeded" in printed("plan", "-", input=data)


def test_a_get_that_is_marked_as_a_miss_stores_nothing():
    data = START + framed(*(event(GET, "a", outcome=2),) * 2, event(PUT, "a"), event(GET, "a"))
    found = replay(data)
    assert (found["hits"], found["trace"]["recorded_hits"]) == (1, 1)
    assert "only the calls that succeeded" not in printed("plan", "-", input=data)


@pytest.mark.parametrize(
    ("tail", "complaint"),
    [
        (b"\x05\x00", "cut short"),
        (framed(event(GET, "a"))[:-1], "cut short"),
        (struct.pack("<I", 2 * MIB + 1), "claims 2097153 bytes"),
        (b"\xff" * 64, "claims 4294967295 bytes"),
        (bytes(4096), "neither a put nor a get"),
        (framed(event(3, "a")), "neither a put nor a get"),
        (framed(b"\x2a\x05ab"), "not a protobuf message"),
        (framed(b"\x08" + b"\xff" * 11), "not a protobuf message"),
        (framed(b"\x0b"), "not a protobuf message"),
        (framed(event(PUT, "")), "key has 0 bytes"),
        (framed(event(PUT, "k" * (MIB + 1))), "key has 1048577 bytes"),
        (framed(event(PUT, "a", size=2**40)), "over 4 GiB"),
        (framed(event(PUT, "a", time=2**64 - 1)), "over a century"),
    ],
    ids=range(13),
)
def test_damage_is_named_by_its_offset(tail, complaint):
    said = refusal("replay", "-", "--dram", "1M", input=SOUND + tail)
    assert f"standard input, byte {len(SOUND)}: " in said
    assert complaint in said
    assert f"head -c {len(SOUND)}" in said


def test_a_header_that_cannot_be_used_is_refused():
    for data, complaint in [
        (ENVELOPE[:10], "byte 0: the header is cut short"),
        (START[:-1], "byte 0: the header is cut short"),
        (b"UMBPTRCE" + struct.pack("<I", 2) + SOUND[12:], "envelope has version 2"),
        (ENVELOPE + framed(Header(schema=2, unit=1)), "schema has version 2"),
        (ENVELOPE + framed(Header(schema=1)), "not the nanosecond"),
        (ENVELOPE + framed(b"\x08"), "header is damaged"),
        (ENVELOPE + struct.pack("<I", MIB + 1), "claims 1048577 bytes"),
        (START, "names no blocks"),
    ]:
        assert complaint in refusal("plan", "-", input=data)


def test_the_writer_keeps_each_success_in_umbps_form(file):
    file.write_bytes(SOUND * 100)
    trace = UmbpTrace(bytes(file), 2**32 - 1, 2**64 - 1)
    trace.puts(["é" * 100, "b", "", "c"], [2**32, 1, 1, 300], [True, False, True, kvtier.Status.OK])
    trace.gets(["x"], [5], [kvtier.Status.MISS])
    trace.gets(["c"], [300], [True])
    with pytest.raises(ValueError, match="sizes"):
        trace.gets(["c"], [], [True])
    for _ in range(2):
        trace.close()
        trace.gets(["c"], [300], [True])

    header, events = read(file)
    assert (header.schema, header.unit, header.seed) == (1, 1, 2**64 - 1)
    metadata = {entry.name: entry.value for entry in map(Entry.FromString, header.metadata)}
    assert (metadata["source"], metadata["payload_mode"]) == ("production", "external")
    assert [(e.id, e.batch, e.operation, e.key, e.size) for e in events] == [
        (1, 1, PUT, "é" * 100, 2**32),
        (2, 1, PUT, "c", 300),
        (3, 2, GET, "c", 300),
    ]
    assert {e.client for e in events} == {2**32 - 1}
    assert 0 < events[0].time == events[1].time < events[2].time
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_the_calls_of_many_threads_are_in_order_of_time(file):
    trace = UmbpTrace(bytes(file), 0, 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: trace.puts([f"{n}", f"{n}'"], [1, 1], [1, 1]), range(400)))
    trace.close()
    times = [e.time for e in read(file)[1]]
    assert (len(times), times) == (800, sorted(times))


def test_clients_with_one_path_get_a_file_each_and_replay_merges_them(file):
    first = UmbpTrace(bytes(file), 0, 0)
    eventually(lambda: file.exists() and file.stat().st_size > 0)
    first.puts(["a"], [BLOCK], [True])
    second = UmbpTrace(bytes(file), 0, 0)
    second.gets(["a"], [BLOCK], [True])
    second.close()
    first.close()
    own, other = file.read_bytes(), file.with_name(file.name + ".1").read_bytes()
    assert replay(other)["hits"] == 0
    assert replay(own + other)["hits"] == replay(other + own)["hits"] == 1
    assert "cannot be aligned" in refusal("plan", "-", input=own + SOUND)


def test_a_call_that_is_too_large_is_dropped_and_counted(file, capfd):
    trace = UmbpTrace(bytes(file), 0, 0)
    trace.puts(["k" * MIB] * 20, [1] * 20, [True] * 20)
    trace.puts(["a"], [1], [True])
    trace.close()
    assert "calls are missing" in capfd.readouterr().err
    found = replay(file.read_bytes())["trace"]
    assert (found["events"], found["dropped_calls"]) == (1, 1)


def test_a_bad_path_costs_a_warning_and_harms_nothing(tmp_path, capfd):
    (tmp_path / "notes").write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    for name in ("notes", "pipe", "no/such/folder"):
        trace = UmbpTrace(bytes(tmp_path / name), 0, 0)
        trace.puts(["a"], [1], [True])
        trace.close()
        assert "no workload trace is recorded" in capfd.readouterr().err
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_forked_child_adds_nothing_and_an_exit_loses_nothing(file):
    program = """
import os, sys
from kvtier._native import UmbpTrace
trace = UmbpTrace(os.fsencode(sys.argv[1]), 0, 0)
child = os.fork()
trace.puts(["parent" if child else "child"], [1], [True])
sys.exit(os.wait()[1] != 0 if child else 0)
"""
    subprocess.run([sys.executable, "-c", program, file], check=True, timeout=60)
    assert [e.key for e in read(file)[1]] == ["parent"]

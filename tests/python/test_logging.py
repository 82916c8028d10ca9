"""Log levels, the limit on repeats, and the timing of batches."""

import re

import pytest
from chains import chain, hits, put
from fleet import nfs_tier
from nodes import Node
from support import config, disk_tier, memory_tier, run_python


def timings(text):
    """The last line of each call, as numbers by name."""
    lines = re.findall(r"timing call=(\w+) (.*)", text)
    return {
        call: {name: float(value) for name, value in re.findall(r"(\w+?)(?:_us)?=(\S+)", rest)}
        for call, rest in lines
    }


@pytest.mark.parametrize(
    ("way", "stages"),
    [
        ("memory", {"index", "checksum"}),
        ("disk", {"index", "device", "checksum"}),
        ("shared", {"index", "network"}),
        ("attached", {"socket", "checksum"}),
    ],
)
def test_timing_names_the_stages_that_a_get_went_through(host, tmp_path, capfd, way, stages):
    tiers = {"disk": disk_tier(tmp_path), "shared": nfs_tier(tmp_path)}
    settings = config(tiers.get(way, memory_tier()))
    settings = host.served(settings) if way == "attached" else settings
    store = host.open(settings | {"telemetry": {"timing": True}})
    put(store, chain("a"))
    assert hits(store, chain("a")) == 8
    get = timings(capfd.readouterr().err)["get"]
    keys, total = get.pop("keys"), get.pop("total")
    assert (keys, total) == (8, pytest.approx(sum(get.values()), abs=1))
    assert {stage for stage, time in get.items() if time > 0} - {"other"} == stages

    put(host.open(config(memory_tier())), chain("a"))
    assert timings(capfd.readouterr().err) == {}


def test_a_node_times_its_waits_for_the_master_and_for_peers(cluster, capfd):
    a = cluster.node("a")
    timed = {"telemetry": {"listen": "off", "timing": True}}
    b = Node(cluster.host, cluster.settings("b") | timed)
    b.await_state("joined")
    put(a.store, chain("a"))
    a.store.flush()
    assert (b.store.lookup(chain("a")), hits(b.store, chain("a"))) == (8, 8)
    b.stop()
    calls = timings(capfd.readouterr().err)
    assert calls["serve_lookup"]["network"] > 0 < calls["serve_get"]["network"]


@pytest.mark.parametrize(
    ("level", "logged"), [(None, {"warning"}), ("info", {"info", "warning"}), ("error", set())]
)
def test_the_level_chooses_the_lines(host, tmp_path, capfd, level, logged):
    (tmp_path / "file").touch()
    settings = config(memory_tier(), disk_tier(tmp_path / "file/disk"))
    host.engine().open(settings | ({"telemetry": {"log_level": level}} if level else {}))
    assert set(re.findall(r"\] kvtier (\w+):", capfd.readouterr().err)) == logged


def test_repeats_are_dropped_and_counted(tmp_path):
    source = """
        import os
        os.dup2(1, 2)
        for _ in range(14):
            store = kvtier.open(config)
            dropped = store.stats()["dropped_log_lines"]
            store.close()
        print(dropped)
    """
    missing = {"listen": "127.0.0.1:0", "token_file": str(tmp_path / "a\nb")}
    *lines, dropped = run_python(
        source, config(memory_tier()) | {"telemetry": missing}
    ).splitlines()
    assert (len(lines), dropped) == (10, "4")
    assert "no more like this" in lines[-1]

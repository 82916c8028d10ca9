"""`kvtier status`."""

import json
import os
import re
import subprocess

import pytest
from chains import chain, hits, put
from hosts import Process, with_host
from sites import HOSTILE, SHOWN, Site, watched
from support import config, disk_tier, memory_tier

from kvtier._config import PROGRAM


def run(host, settings, *arguments):
    command = [PROGRAM, *arguments, "--config", host.save(settings)]
    return subprocess.run(command, capture_output=True, text=True)


def verdict(host, settings):
    return json.loads(run(host, settings, "status", "--json").stdout)["verdict"]


def test_it_shows_the_owners_figures_and_escapes_their_texts(host, tmp_path):
    (tmp_path / HOSTILE).touch()
    tiers = memory_tier(), disk_tier(tmp_path / HOSTILE / "disk")
    settings = with_host(config(*tiers), socket=str(tmp_path / "socket"))
    host.open(settings)
    engine = host.engine().open(settings, HOSTILE)
    engine("put(store, chain('a', 6)), store.lookup(chain('a'))")
    text = run(host, settings, "status").stdout
    assert text.startswith("The cache is helping: 75% of the blocks looked up were there.\n")
    assert re.search(rf"^Owner +process {os.getpid()}, .* with 1 client$", text, re.MULTILINE)
    assert re.search(r"^dram +ready +\S+ KiB of 64.0 MiB", text, re.MULTILINE)
    assert 'bad:  Tier "disk" is skipped' in text
    assert text.count(SHOWN) == 2
    assert text.replace("\n", "").isprintable()


def test_without_an_owner_it_starts_none_and_makes_nothing(host, persistent, tmp_path):
    done = run(host, with_host(persistent, auto_start=True), "status")
    assert (done.returncode, done.stderr) == (1, "kvtier: no process has this config's pool open\n")
    assert not (tmp_path / "disk").exists()


def test_a_tenant_sees_only_its_own(host):
    owners, tenants = host.way("tenant")
    put(host.open(owners), chain("a"))
    put(host.open(tenants), chain("b", 3))
    stats = json.loads(run(host, tenants, "status", "--json").stdout)
    assert (stats["puts"], stats["tiers"], stats["attached"]) == (3, [], [])


def test_a_watch_follows_the_pool_from_before_it_has_an_owner(host, persistent):
    with Process(
        [PROGRAM, "status", "--watch", "--json", "--config", host.save(persistent)]
    ) as watch:
        assert json.loads(watch.read_line())["role"] == "detached"
        put(host.open(persistent), chain("a"))
        assert any(json.loads(watch.read_line())["puts"] == 8 for _ in range(60))
        watch.kill()


def test_a_cache_that_never_hits_is_pointed_to_its_namespaces(host, persistent):
    store = host.open(persistent)
    store.lookup(chain("a"))
    assert verdict(host, persistent)["level"] == "idle"
    store.lookup(chain("a", 1000))
    found = verdict(host, persistent)
    assert found["level"] == "warn"
    assert "`kvtier namespaces`" in found["findings"][0]["advice"]


@pytest.mark.parametrize(
    ("command", "advice"), [("bypass on", "bypass off"), ("tier disable dram", "tier enable")]
)
def test_a_store_that_is_switched_off_is_alive_and_says_how_to_undo_it(host, command, advice):
    settings = watched(with_host(config(memory_tier()), socket=str(host.folder / "socket")))
    store = host.open(settings)
    assert run(host, settings, *command.split()).returncode == 0
    assert hits(store, chain("a")) == 0
    assert advice in verdict(host, settings)["findings"][0]["advice"]
    site = Site.of(store)
    assert site.ask("/healthz").status == 200
    # A bypass is meant, and must not have an orchestrator take the process away.
    assert site.ask("/readyz").status == (200 if command == "bypass on" else 503)

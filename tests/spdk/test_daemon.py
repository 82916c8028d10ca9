"""Stores whose daemon has a real SPDK, with bdevs in memory and on files."""

import json
import os
import signal
from pathlib import Path

import pytest
from chains import chain, hits, put
from hosts import as_tenant, role, with_host
from processes import eventually, is_running
from raw_drives import RawStore, new_image, run
from support import MIB, memory_tier, payload, read, top_tier

KEYS = chain("a", 40)
SMALL = {"memory_mb": 128, "huge_pages": False}


def on_files(host, *names, spdk=(), **keys):
    calls = [
        {
            "method": "bdev_aio_create",
            "params": {"name": name, "filename": str(new_image(host, name)), "block_size": 512},
        }
        for name in names
    ]
    file = host.folder / "spdk.json"
    text = json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}, indent=1)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    settings = SMALL | {"bdev": list(names), "json_config": str(file)} | dict(spdk)
    return RawStore(host, spdk=settings, **keys)


def attach(host, raw):
    return host.open(with_host(raw.settings, attach_only=True))


def libraries(pid):
    return Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("above", [[], [memory_tier(4)]], ids=["alone", "under-memory"])
def test_a_killed_daemon_restarts_warm_without_what_was_removed(host, above):
    raw = on_files(host, "a", "b", above=above, stripe_kb=128)
    raw.run("format", "--tier", "raw")
    server, store = host.serve(raw.settings), attach(host, raw)
    large = payload(0, 5 * MIB + 1)
    assert all(put(store, KEYS) + store.put(["large"], [large]) + store.remove(KEYS[30:]))
    store.flush()
    assert "libkvtier_spdk" in libraries(server.pid)
    assert "libkvtier_spdk" not in libraries("self")
    server.end()

    server, store = host.serve(raw.settings), attach(host, raw)
    assert (hits(store, KEYS[:30]), hits(store, KEYS[30:])) == (30, 0)
    assert read(store, "large", len(large)) == large
    assert store.stats()["tiers"][-1]["access"] == "threads, SPDK aio"
    assert "the owner has it" in raw.run("doctor").stdout
    assert server.end(signal.SIGTERM) == 0
    blocks = [place["blocks"] for place in raw.json("fsck")["places"]]
    assert (sum(blocks), min(blocks) > 5) == (31, True)


def test_an_engine_starts_the_daemon_for_a_ram_disk(host):
    raw = RawStore(host, spdk=SMALL | {"bdev": "Malloc0", "ram_disk_mb": 32})
    store = host.open(with_host(raw.settings, idle_exit_s=5) | {"telemetry": {"listen": "off"}})
    eventually(lambda: role(store) == "attached")
    daemon = store.stats()["owner_pid"]
    host.callback(eventually, lambda: not is_running(daemon))
    host.callback(os.kill, daemon, signal.SIGTERM)
    data = payload(0, MIB)
    for batch in range(8):
        assert all(store.put(chain(f"c{batch}"), [data] * 8))
    assert read(store, "c7/7", MIB) == data
    assert top_tier(store)["evictions"] > 0


def test_tenants_have_their_own_blocks_and_quotas(host):
    raw = RawStore(host, spdk=SMALL | {"bdev": "Malloc0", "ram_disk_mb": 64})
    socket = str(host.folder / "tenants")
    tenants = [{"name": name, "quota_gb": 8 / 1024, "uids": os.getuid()} for name in "ab"]
    host.serve(with_host(raw.settings, tenant_socket=socket, tenants=tenants))
    first, second = (host.open(as_tenant(socket, name)) for name in "ab")
    assert all(put(first, KEYS))
    keys = [f"k{i}" for i in range(80)]
    for key in keys:
        assert all(second.put([key], [bytes(MIB)]))
    assert (hits(first, KEYS), hits(second, KEYS), sum(second.contains(keys))) == (40, 0, 8)


def test_a_bdev_needs_a_format_which_spares_a_filesystem(host):
    raw = on_files(host, "a")
    assert "has not been prepared" in raw.complaint("serve", "--telemetry", "off")
    image = host.folder / "a.img"
    run("mkfs.ext4", "-q", image)
    before = image.read_bytes()
    assert "holds ext4" in raw.complaint("format", "--tier", "raw", "--force")
    assert image.read_bytes() == before


def test_two_daemons_never_share_a_bdev(host):
    raw = on_files(host, "a")
    raw.run("format", "--tier", "raw")
    assert "is formatted" in raw.run("doctor").stdout
    host.serve(raw.settings)
    other = RawStore(host, state="other", spdk=raw.tier["spdk"])
    assert "is in use" in other.complaint("serve", "--telemetry", "off")
    assert "is in use" in raw.complaint("format", "--tier", "raw", "--force")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"bdev": "other"}, "no bdev named other"),
        ({"reactor_mask": "8" + "0" * 31}, "has core 127"),
        ({"json_config": "absent.json"}, "absent.json cannot be read"),
    ],
)
def test_a_mistake_is_named(host, settings, said):
    assert said in on_files(host, "a", spdk=settings).complaint("serve", "--telemetry", "off")


@pytest.mark.parametrize(
    ("old", "new", "said"), [("}", "", "parse error"), ("_aio_", "_", "refuses")]
)
def test_a_bad_json_config_is_named(host, old, new, said):
    raw = on_files(host, "a")
    file = host.folder / "spdk.json"
    file.write_text(file.read_text().replace(old, new))
    assert said in raw.complaint("serve", "--telemetry", "off")

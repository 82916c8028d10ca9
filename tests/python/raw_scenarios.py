"""What a store must do on any raw drive. A module that imports these gives them `device`, the
path of a formatted one, and `access`, how the tier reaches it."""

import os
from pathlib import Path

import pytest
from chains import block, chain, hits, put
from hosts import as_tenant, role, with_host
from processes import descriptors, eventually
from raw_drives import RawStore
from support import MIB, OK, memory_tier, payload, read, top_tier

import kvtier

KEYS = chain("a", 40)


@pytest.mark.parametrize("engine", ["auto", "threads"])
def test_blocks_of_any_size_and_alignment_come_back(host, device, access, engine):
    blocks = {f"k{size}": payload(size, size) for size in (1, 4096, 70_001, 3 * MIB + 5)}
    with RawStore(host, device, io_engine=engine).open() as store:
        assert all(store.put(list(blocks), list(blocks.values())))
        assert {key: read(store, key, len(data)) for key, data in blocks.items()} == blocks
        queue = {"auto": "io_uring", "threads": "threads"}[engine]
        assert top_tier(store)["access"] == f"{queue}, {access}"


def test_a_killed_store_restarts_warm_without_what_it_removed(host, device):
    raw = RawStore(host, device)
    engine = host.engine().open(raw.settings)
    engine("put(store, keys); store.remove(keys[30:]); store.flush()", keys=KEYS)
    engine("other = kvtier.open(settings, 'other'); put(other, keys); other.flush(); other.clear()")
    engine.end()
    assert (raw.hits(KEYS[:30]), raw.hits(KEYS[30:]), raw.hits(KEYS, "other")) == (30, 0, 0)
    (place,) = raw.json("fsck")["places"]
    assert (place["blocks"], place["corrupt"], place["path"]) == (30, 0, device)


def test_an_attached_store_reads_the_drive_itself_and_takes_it_over(host, device):
    raw, before = RawStore(host, device), block_descriptors()
    server = host.serve(raw.settings)
    store = host.open(raw.settings)
    assert all(put(store, KEYS))
    store.flush()
    assert (role(store), hits(store, KEYS)) == ("attached", 40)
    assert block_descriptors() > before
    server.end()
    eventually(lambda: role(store) == "owner")
    assert hits(store, KEYS) == 40


def test_a_tenant_reaches_only_its_own_blocks(host, device):
    raw, before = RawStore(host, device, above=[memory_tier(8)]), block_descriptors()
    socket = str(host.folder / "tenants")
    tenants = [{"name": "t", "quota_gb": 4 / 1024, "uids": os.getuid()}]
    owner = with_host(raw.settings, tenant_socket=socket, tenants=tenants)
    server = host.serve(owner)
    with kvtier.open(as_tenant(socket, "t")) as store:
        assert store.put(["k"], [block("k")]) == [OK]
    server.end()
    host.serve(owner)
    assert hits(host.open(as_tenant(socket, "t")), ["k"]) == 1
    assert block_descriptors() == before
    assert hits(host.open(owner), ["k"]) == 0


def block_descriptors():
    return sum(Path(name).is_block_device() for name in descriptors("self"))

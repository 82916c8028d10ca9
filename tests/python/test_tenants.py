"""Tenants that are other users, and come through the tenants' socket."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
from chains import chain, hits, put
from hosts import as_tenant, with_host, with_storage
from processes import descriptors, eventually, shared_memory
from support import MIB, MISS, OK, config, disk_tier, memory_tier

import kvtier
from kvtier import Status

# Without root, every tenant runs as this user, whom the tenants' socket trusts no more for that.
ROOT = os.geteuid() == 0
needs_root = pytest.mark.skipif(not ROOT, reason="only root can become other users")

ANN, BOB, STRANGER = (60001, 60002, 60003) if ROOT else [os.geteuid()] * 3
TOKEN = "0123456789abcdef" * 4
STACKS = {"memory": ["dram"], "disk": ["disk"], "both": ["dram", "disk"]}


class Site:
    """A pool of 16 MiB a tier. Ann is known by her user id, and Bob by his token."""

    def __init__(self, host):
        self.host = host
        self.public = Path(host.enter_context(tempfile.TemporaryDirectory()))
        self.public.chmod(0o755)
        self.socket = self.public / "tenants"
        (host.folder / "token").write_text(TOKEN + "\n")

    def serve(self, stack="both", borrow=False, **storage):
        tiers = {"dram": memory_tier(16), "disk": disk_tier(self.host.folder / "disk", 16)}
        share = {"quota_gb": 4 / 1024, "borrow": borrow}
        self.config = with_host(
            config(*(tiers[name] for name in STACKS[stack]), recovery_wait_s=60, **storage),
            socket=str(self.public / "own"),
            tenant_socket=str(self.socket),
            tenants=[
                share | {"name": "ann", "uids": ANN},
                share | {"name": "bob", "token_file": str(self.host.folder / "token")},
            ],
        )
        return self.host.serve(self.config)

    def user(self, uid):
        engine = self.host.engine()
        if ROOT:
            engine(f"import sandbox; sandbox.become_user({uid})")
        return engine

    def with_token(self, name, token):
        (file := self.public / "token").write_bytes(token)
        file.chmod(0o644)
        return as_tenant(self.socket, name, token_file=str(file))

    def ann(self):
        return self.user(ANN).open(as_tenant(self.socket, "ann"))

    def bob(self):
        return self.user(BOB).open(self.with_token("bob", TOKEN.encode()))


@pytest.fixture
def site(host):
    return Site(host)


def flood(tenant, mebibytes):
    tenant(f"for i in range({4 * mebibytes}): store.put([f'flood-{{i}}'], [bytes(256 << 10)])")
    tenant("store.flush()")


def test_a_token_may_be_saved_by_any_editor(site):
    site.serve()
    bob = site.bob()
    assert bob("all(put(store, chain('a')))")
    for encoding in ("utf-8", "utf-8-sig"):
        bob.open(site.with_token("bob", f"{TOKEN}\r\n".encode(encoding)))
        assert bob("hits(store, chain('a'))") == 8


@needs_root
def test_without_proof_nobody_is_a_tenant(site):
    site.serve()
    stranger = site.user(STRANGER)
    for name in ("ann", "bob", "nobody"):
        with pytest.raises(kvtier.ConfigError, match=f"does not accept user {STRANGER}"):
            stranger.open(as_tenant(site.socket, name))
    for name, token in [("bob", TOKEN[:-1]), ("bob", TOKEN[:-1] + "0"), ("ann", TOKEN)]:
        with pytest.raises(kvtier.ConfigError, match="does not accept"):
            stranger.open(site.with_token(name, token.encode()))
    with pytest.raises(kvtier.ConfigError, match="does not accept"):
        site.user(ANN).open(as_tenant(site.socket, "bob"))
    with pytest.raises(kvtier.ConfigError, match=r"belongs to user 0.*host\.tenant"):
        stranger.open({"host": {"socket": str(site.socket), "attach_only": True}})


@needs_root
def test_a_bad_token_file_is_named(site):
    stranger = site.user(STRANGER)
    for token in (b"", b"short", b"x" * 5000):
        with pytest.raises(kvtier.ConfigError, match=r"token_file .*token: a token has 16 to"):
            stranger.open(site.with_token("bob", token))
    with pytest.raises(kvtier.ConfigError, match=r"token_file .*Permission denied"):
        stranger.open(as_tenant(site.socket, "bob", token_file=str(site.host.folder / "token")))


@needs_root
def test_the_owners_own_socket_is_closed_to_other_users(site):
    site.serve()
    stats = site.user(ANN).open(as_tenant(site.public / "own", "ann")).stats()
    assert (stats["role"], "Permission denied" in stats["notice"]) == ("detached", True)


def test_a_tenant_is_given_neither_the_pool_nor_the_drives(site):
    server = site.serve()
    pool = shared_memory(server.pid)
    assert pool
    ann = site.ann()
    assert ann("all(put(store, chain('a'))) and hits(store, chain('a'))") == 8
    ann("view, = store.view(['a/0']); room, = store.reserve(['b'], [100])")
    assert ann("bool(view and room), view.zero_copy, room.zero_copy") == (True, False, False)
    assert not shared_memory(ann.pid) & pool
    assert not {link.stat().st_ino for link in Path(f"/proc/{ann.pid}/fd").iterdir()} & pool
    assert not any("kvtier-store" in name for name in descriptors(ann.pid))


@pytest.mark.parametrize("stack", STACKS)
def test_a_tenant_cannot_reach_anothers_blocks(site, stack):
    server = site.serve(stack)
    ann, bob = site.ann(), site.bob()
    own = site.host.open(with_host(site.config, attach_only=True))
    assert ann("all(put(store, chain('ann')))")
    assert all(put(own, chain("own")))
    for restarted in (False, True)[: 1 if stack == "memory" else 2]:
        if restarted:
            assert server.end(signal.SIGTERM) == 0
            site.serve(stack)
            eventually(lambda: "detached" not in {s.stats()["role"] for s in (ann, bob, own)})
        bob("keys = chain('ann') + chain('own')")
        assert bob("store.lookup(keys), store.touch(keys), store.prefetch(keys)") == (0, 0, 0)
        assert bob("any(store.contains(keys)), hits(store, keys)") == (False, 0)
        assert bob("store.get_ranges(keys, [bytearray(1) for _ in keys], [0] * 16)") == [MISS] * 16
        assert bob("[view.status for view in store.view(keys)]") == [MISS] * 16
        assert bob("store.remove(keys)") == [MISS] * 16
        assert bob("store.put(keys, [b'forged'] * 16)") == [OK] * 16
        assert bob("bytes(store.view(keys)[0].data)") == b"forged"
        flood(bob, 20)
        bob("store.clear()")
        assert ann("hits(store, chain('ann')), hits(store, chain('own'))") == (8, 0)
        assert (hits(own, chain("ann")), hits(own, chain("own"))) == (0, 8)


def test_a_borrower_uses_idle_room_and_gives_it_back(site):
    site.serve("memory", borrow=True)
    ann, bob = site.ann(), site.bob()

    def used(tenant):
        return tenant.stats()["tenants"][0]["tiers"][0]["used_bytes"]

    flood(bob, 20)
    assert used(bob) > 12 * MIB
    flood(ann, 4)
    bob("store.clear()")
    flood(bob, 20)
    assert (used(ann), used(bob) <= 12 * MIB) == (4 * MIB, True)
    assert ann("store.lookup(f'flood-{i}' for i in range(16))") == 16


def test_a_tenant_sees_its_own_figures_and_the_owners_user_sees_all(site):
    site.serve()
    ann, bob = site.ann(), site.bob()
    ann("store.put(['a', 'b'], [b'123', b'45']); store.flush(); store.lookup(['a', 'x', 'b'])")
    ann("store.get(['a', 'x', 'y'], [bytearray(3) for _ in range(3)])")
    flood(bob, 6)
    stats = ann.stats()
    (figures,) = stats["tenants"]
    counts = {"lookup_keys": 3, "lookup_hits": 1, "hits": 1, "misses": 2, "puts": 2, "rejected": 0}
    counts |= {"read_bytes": 3, "written_bytes": 5}
    tier = {"quota_bytes": 4 * MIB, "used_bytes": 5, "blocks": 2, "evictions": 0}
    tiers = [tier | {"name": name} for name in ("dram", "disk")]
    assert figures == counts | {"name": "ann", "tiers": tiers}
    assert (stats | counts, stats["tiers"], stats["clients"]) == (stats, [], 0)

    everyone = site.host.open(site.config).stats()
    default, anns, bobs = everyone["tenants"]
    assert (default["name"], default["tiers"][0]["quota_bytes"], anns) == ("", 8 * MIB, figures)
    assert (bobs["puts"], everyone["puts"]) == (24, 26)
    assert [(t["used_bytes"], t["evictions"]) for t in bobs["tiers"]] == [(4 * MIB, 8)] * 2


def test_the_owners_user_may_be_a_tenant_and_map_the_pool(site):
    site.serve()
    assert site.ann()("all(put(store, chain('a')))")
    store = site.host.open(with_host(site.config, tenant="ann"))
    assert (hits(store, chain("a")), store.view(["a/0"])[0].zero_copy) == (8, True)


def test_a_tenant_follows_the_pool_from_owner_to_owner(site):
    owner = site.serve()
    ann = site.ann()
    assert ann("all(put(store, chain('a')))")
    for _ in range(3):
        successor = site.host.engine().open(site.config)
        ann("store.flush()")
        owner.end()
        owner = successor
        eventually(lambda: ann.stats()["owner_pid"] == successor.pid)  # noqa: B023
        assert ann("hits(store, chain('a'))") == 8


def test_a_strict_tenant_is_refused_by_a_relaxed_owner(site):
    site.serve()
    with pytest.raises(kvtier.ConfigError, match="strict here"):
        site.user(ANN).open(with_storage(as_tenant(site.socket, "ann"), durability="strict"))


@pytest.mark.parametrize("stack", ["memory", "disk"])
@pytest.mark.parametrize("grace_s", [0, 3600])
def test_a_lookup_protects_blocks_only_for_the_grace_period(site, stack, grace_s):
    site.serve(stack, shared_evict_grace_s=grace_s)
    scheduler, worker = site.ann(), site.ann()
    assert worker("all(put(store, chain('wanted') + chain('other')))")
    assert scheduler("store.lookup(chain('wanted'))") == 8
    flood(worker, 12)
    found = worker("hits(store, chain('wanted')), hits(store, chain('other'))")
    assert found == (8 if grace_s else 0, 0)


def test_protected_blocks_give_way_when_the_grace_period_ends(site):
    site.serve("memory", shared_evict_grace_s=0.2)
    ann = site.ann()
    flood(ann, 4)
    assert ann("store.lookup(f'flood-{i}' for i in range(16))") == 16
    eventually(lambda: ann("store.put(['new'], [bytes(1 << 20)])") != [Status.REJECTED])
    assert ann("store.lookup(['new'])") == 1

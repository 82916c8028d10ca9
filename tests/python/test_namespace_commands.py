"""`kvtier namespaces` and `kvtier clear`."""

import pytest
from chains import block, chain, hits, put
from commands import Command, files_under
from fleet import nfs_tier, on_new_host
from hosts import with_host
from support import config, disk_tier, memory_tier

import kvtier

KEYS = chain("a")
HOLDING = {"blocks": 8, "bytes": sum(len(block(key)) for key in KEYS)}
MODEL = {"model": "m", "dtype": "bf16", "rank": 0, "rope": {"theta": 1, "kind": "yarn"}}
NAMESPACES = [("", "plain"), ("", MODEL), ("t", "plain"), ("t", "second")]


class Pool(Command):
    def __init__(self, host, persistent):
        self.settings = with_host(persistent, tenants=[{"name": "t", "quota_gb": 0.01}])
        super().__init__(host, self.settings)
        for tenant, namespace in NAMESPACES:
            with self.open(tenant, namespace) as store:
                assert all(put(store, KEYS))

    def open(self, tenant, namespace):
        return kvtier.open(
            with_host(self.settings, tenant=tenant) if tenant else self.settings, namespace
        )

    def survivors(self):
        found = []
        for tenant, namespace in NAMESPACES:
            with self.open(tenant, namespace) as store:
                found.append(hits(store, KEYS))
        return found

    def listed(self):
        return {(one["tenant"], one["name"]): one for one in self.json("namespaces")["namespaces"]}


@pytest.fixture(params=["stopped", "running"])
def pool(request, host, persistent):
    made = Pool(host, persistent)
    if request.param == "running":
        host.serve(made.settings)
    return made


def test_names_that_only_a_disk_knows_come_from_its_records(pool):
    listed = pool.listed()
    assert set(listed) == {("", "plain"), ("", None), ("t", "plain"), ("t", "second")}
    assert all(one["tiers"] == {"disk": HOLDING} for one in listed.values())
    assert listed["", None]["fields"]["rope.kind"] == '"yarn"'
    assert 'rope.kind   "yarn"' in pool.run("namespaces", listed["", None]["id"]).stdout
    assert pool.json("namespaces", listed["t", "plain"]["id"], "second") == {
        "(name)": ['"plain"', '"second"']
    }
    assert "may mean" in pool.complaint("namespaces", "plain", status=2)


def test_listing_a_stopped_store_changes_nothing(host, persistent, tmp_path):
    pool = Pool(host, persistent)
    before = files_under(tmp_path / "disk")
    assert "No owner is running" in pool.run("namespaces").stdout
    assert files_under(tmp_path / "disk") == before


def test_it_counts_calls_and_explains_a_namespace_that_never_hits(host, persistent):
    pool = Pool(host, persistent)
    host.serve(pool.settings)
    changed = MODEL | {"rope": {"theta": 2, "kind": "yarn"}}
    with pool.open("", "plain") as store:
        assert (store.lookup([*KEYS, "more"]), hits(store, [*KEYS[:3], "more"])) == (8, 3)
    for rank in range(2):
        with pool.open("", changed | {"rank": rank}) as store:
            assert store.lookup(KEYS[rank:]) == 0
            assert all(put(store, KEYS))
    calls = {"lookup_keys": 9, "lookup_hits": 8, "hits": 3, "misses": 1, "puts": 0}
    assert pool.listed()["", "plain"]["calls"] == calls
    first, _ = pool.json("namespaces")["never_hit"]
    assert first["differences"] == {"rope.theta": ["2", "1"]}
    assert f"{first['id']} has never hit. The nearest" in pool.run("namespaces").stdout


def test_counting_is_bounded_and_keeps_the_namespaces_that_are_open(host, tmp_path):
    settings = with_host(config(memory_tier()), socket=str(tmp_path / "socket"))
    host.open(settings, "kept")
    for number in range(1100):
        kvtier.open(settings, str(number)).close()
    names = {one["name"] for one in Command(host, settings).json("namespaces")["namespaces"]}
    assert len(names) == 1024
    assert {"kept", "1099"} <= names


def test_names_stay_text(host, persistent):
    name, command = "\x1b]0;x\x07\n\u202e", Command(host, persistent)
    assert all(put(host.open(persistent, name), KEYS))
    assert command.json("namespaces")["namespaces"][0]["name"] == name
    for arguments in [["namespaces"], ["namespaces", name], ["clear", "--all"]]:
        assert r"\x1b]0;x\x07\x0a\xe2\x80\xae" in command.run(*arguments).stdout


def test_clear_takes_only_what_was_chosen(pool):
    said = pool.run("clear", "--namespace", "plain").stdout
    assert '"plain", which had 8 blocks' in said
    assert pool.survivors() == [0, 8, 8, 8]
    pool.run("clear", "--id", pool.listed()["", None]["id"])
    pool.run("clear", "--tenant", "t", "--namespace", "second")
    assert pool.survivors() == [0, 0, 8, 0]


def test_clear_takes_a_tenants_or_all(pool):
    assert len(pool.json("clear", "--tenant", "t")["cleared"]) == 2
    assert pool.survivors() == [8, 8, 0, 0]
    pool.run("clear", "--all")
    assert pool.survivors() == [0, 0, 0, 0]


def test_clear_needs_a_choice_that_exists(pool):
    for arguments, complaint in [
        ([], "choose what to clear"),
        (["--all", "--namespace", "plain"], "choose what to clear"),
        (["--tenant", ""], "needs a name"),
        (["--tenant", "u"], 'no tenant "u"'),
        (["--namespace", "plian"], 'no namespace "plian"'),
        (["--id", "plain"], "no namespace has the id"),
    ]:
        assert complaint in pool.complaint("clear", *arguments, status=2)
    assert pool.survivors() == [8, 8, 8, 8]


def test_clearing_all_says_when_a_tier_could_not_be_listed(host, tmp_path):
    (tmp_path / "file").touch()
    absent = disk_tier(tmp_path / "file") | {"name": "absent"}
    command = Command(host, config(disk_tier(tmp_path / "disk"), absent))
    assert 'may remain, since tier "absent" is skipped' in command.complaint("clear", "--all")


def test_a_stopped_hosts_clear_reaches_the_other_hosts_of_a_shared_tier(host, tmp_path):
    other = host.open(on_new_host(memory_tier(), nfs_tier(tmp_path / "nfs")), "shared")
    assert all(put(other, KEYS))
    other.flush()
    command = Command(host, on_new_host(nfs_tier(tmp_path / "nfs")))
    (listed,) = command.json("namespaces")["namespaces"]
    assert (listed["name"], listed["tiers"]["nfs"]["blocks"]) == ("shared", 8)
    command.run("clear", "--all")
    assert hits(other, KEYS) == 0
    assert command.json("namespaces")["namespaces"] == []

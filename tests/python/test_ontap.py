"""The ONTAP tier, on mounts that pass for NFS and against a mock of the management API."""

import errno
import shutil
from contextlib import closing

import pytest
from mounts import DELAY, HANG, REFUSE
from ontap_api import OTHER_SVM, PASSWORD, SVM, TOKEN, USER, Api
from processes import eventually
from support import memory_tier
from tls import self_signed

FAIL_SAFE = "continuing with plain NFS/file I/O (fail-safe)"


@pytest.fixture
def api(tmp_path):
    tls, certificate = self_signed(tmp_path)
    with closing(Api(tls)) as started:
        started.settings = {
            "host": started.host,
            "ca_file": str(certificate),
            "credentials_env": "ONTAP_LOGIN",
        }
        yield started


@pytest.fixture
def logged(tmp_path):
    """Says whether a text has been logged so far."""
    (log := tmp_path / "log").touch()

    def has(text):
        return text in log.read_text()

    yield has
    assert not has(PASSWORD)
    assert not has(TOKEN)


@pytest.fixture
def one(machine, tmp_path, logged):
    """A host that has the volume at /data/kv mounted."""
    started = machine(ONTAP_LOGIN=f"{USER}:{PASSWORD}", WRONG_LOGIN=f"nobody:{PASSWORD}")
    started("os.dup2(os.open(log, os.O_WRONLY), 2)", log=tmp_path / "log")
    started.mount(tmp_path / "volume", tmp_path / "mnt", "/data/kv")
    return started


def ontap_tier(point, **settings):
    return {"name": "ontap", "type": "ontap", "enabled": True, "mount": str(point), **settings}


def works(one):
    return one.is_ready() and one("all(put(store, chain('a'))) and hits(store, chain('a'))") == 8


def test_the_protocol_is_checked_against_the_mounts_options(one, tmp_path):
    cases = [
        ("pnfs", "nfs4", "vers=4.1,proto=tcp", ""),
        ("pnfs", "nfs4", "vers=4.2,proto=rdma", ""),
        ("pnfs_rdma", "nfs4", "vers=4.1,proto=rdma6", ""),
        ("any", "nfs", "vers=3,proto=tcp", ""),
        ("pnfs", "nfs4", "vers=4.0,proto=tcp", "has vers=4.0"),
        ("pnfs", "nfs", "mountvers=4.1,vers=3,proto=tcp", "has vers=3"),
        ("pnfs_rdma", "nfs4", "vers=4.1,mountproto=rdma,proto=tcp", "has proto=tcp"),
        ("pnfs", "cifs", "vers=4.1", "is cifs, not NFS"),
    ]
    for number, (protocol, kind, options, reason) in enumerate(cases):
        volume, point = tmp_path / f"volume{number}", tmp_path / f"mnt{number}"
        one.mount(volume, point, "/kv", options, kind)
        one.open(memory_tier(), ontap_tier(point, protocol=protocol, strict_protocol=True))
        assert reason in one.tier()["reason"]
        assert one.is_ready() == any(volume.iterdir()) == (not reason)
        one("store.close()")


def test_a_mount_that_lacks_the_protocol_costs_a_warning(one, tmp_path, logged):
    assert works(one.open(ontap_tier(tmp_path / "mnt", protocol="pnfs_rdma")))
    assert logged("pnfs_rdma requested but mount is not pNFS-capable (")
    assert logged(FAIL_SAFE)


def test_what_needs_the_api_costs_a_warning_without_it(one, tmp_path, logged):
    assert works(one.open(ontap_tier(tmp_path / "mnt", prefer_nearest_flexcache=True)))
    assert logged("no effect without rest")


def test_the_policy_goes_to_the_mounted_volume_alone_and_once(one, api, tmp_path, logged):
    api.policies = {policy := 'go"ld*'}
    tier = ontap_tier(tmp_path / "mnt", rest=api.settings, qos_policy=policy)
    assert works(one.open(tier))
    eventually(lambda: sum("/jobs/" in target for _, target in api.requests) == 2)
    assert api.policy_by_volume() == {"kv": policy}
    one("store.close()")
    api.requests.clear()
    one.open(tier)
    eventually(lambda: any("qos" in target for _, target in api.requests))
    assert works(one)
    one("store.close()")
    assert {method for method, _ in api.requests} == {"GET"}


@pytest.mark.parametrize(
    ("case", "warning"),
    [
        ("taken", "volume kv has the policy silver"),
        ("unknown policy", "Policy group gold does not exist"),
        ("another svm", "127.0.0.9, is not an interface of svm*"),
        ("two svms", "set rest.svm"),
        ("root volume", "no data volume holds"),
        ("wrong login", "answered 401"),
        ("unknown signer", "certificate"),
        ("down", "qos_policy gold was not applied"),
        ("echo", "answered 500"),
        ("not json", "it is not ONTAP's JSON"),
        ("odd json", "is not an interface"),
        ("link elsewhere", "cannot be followed"),
    ],
)
def test_a_policy_that_cannot_be_applied_costs_a_warning(one, api, tmp_path, logged, case, warning):
    rest = api.settings | {
        "another svm": {"svm": "svm*"},
        "wrong login": {"credentials_env": "WRONG_LOGIN"},
    }.get(case, {})
    api.canned = {
        "echo": (500, {"error": {"message": f"no luck with {USER}:{PASSWORD}"}}),
        "not json": (200, b"<html>"),
        "odd json": (200, {"records": [1, [], {"svm": "x"}, {"svm": {"uuid": 5}}], "_links": 3}),
        "link elsewhere": (200, {"_links": {"next": {"href": f"@{api.host}/api/more"}}}),
    }.get(case)
    if case == "taken":
        api.volumes[3]["qos"] = {"policy": {"name": "silver"}}
    elif case == "unknown policy":
        api.policies = set()
    elif case == "two svms":
        api.interfaces.append({"ip": {"address": "127.0.0.9"}, "svm": OTHER_SVM})
    elif case == "root volume":
        del api.volumes[3:]
    elif case == "unknown signer":
        del rest["ca_file"]
    elif case == "down":
        api.close()
    before = api.policy_by_volume()
    assert works(one.open(ontap_tier(tmp_path / "mnt", rest=rest, qos_policy="gold")))
    eventually(lambda: logged(warning))
    assert api.policy_by_volume() == before


def test_verification_can_be_turned_off(one, api, tmp_path):
    rest = {"host": api.host, "svm": "svm1", "credentials_env": "ONTAP_LOGIN", "verify_tls": False}
    one.open(ontap_tier(tmp_path / "mnt", rest=rest, qos_policy="gold"))
    eventually(lambda: api.policy_by_volume() == {"kv": "gold"})


def test_a_silent_api_holds_up_neither_the_probe_nor_closing(one, api, tmp_path, logged):
    api.silent = True
    both = {"qos_policy": "gold", "prefer_nearest_flexcache": True}
    assert works(one.open(ontap_tier(tmp_path / "mnt", rest=api.settings, **both)))
    assert logged("prefer_nearest_flexcache has no effect")
    one("store.close()")
    eventually(lambda: logged("the store closed before the array answered"))


@pytest.fixture
def cached(one, api, tmp_path):
    """Mounts FlexCaches, and opens the tier. The configured mount is a distant one."""
    one.spoil("stat", tmp_path / "mnt", DELAY)

    def add(name, shows="volume", **how):
        api.flexcaches.append({"name": name, "path": f"/{name}", "svm": SVM})
        one.mount(tmp_path / shows, tmp_path / name, f"/{name}", **how)

    def source(**settings):
        settings |= {"path": "team/kv", "rest": api.settings, "prefer_nearest_flexcache": True}
        assert works(one.open(ontap_tier(tmp_path / "mnt", **settings)))
        return one.tier()["access"].split()[-1]

    return add, source


def test_the_quickest_flexcache_is_used_until_it_fails(one, cached, tmp_path):
    add, source = cached
    for name in ["far", "near", "farther"]:
        add(name)
    one.spoil("stat", tmp_path / "far", DELAY)
    assert source() == "filer:/near"
    assert not list((tmp_path / "volume").rglob(".draft-*"))
    one.spoil("open", tmp_path / "near", REFUSE, errno.EIO)
    eventually(lambda: one.is_ready() and "filer:/far" in one.tier()["access"])
    assert one("hits(store, chain('a'))") == 8


def test_a_mount_that_shows_other_files_or_cannot_serve_is_passed_over(
    one, cached, tmp_path, logged
):
    add, source = cached
    (tmp_path / "volume/team/kv/kvtier-objects-1").mkdir(parents=True)
    shutil.copytree(tmp_path / "volume", tmp_path / "copy")
    add("clone", shows="copy")
    add("old", options="vers=3,proto=tcp", kind="nfs")
    add("frozen")
    one.run("mount", "-o", "remount,bind,ro", tmp_path / "frozen")
    add("dead")
    one.spoil("", tmp_path / "dead", HANG)
    one.mount(tmp_path / "volume", tmp_path / "unlisted", "/unlisted")
    assert source(protocol="pnfs") == "filer:/data/kv"
    assert logged("no FlexCache that is mounted on this host shows")
    assert not list((tmp_path / "copy/team/kv/kvtier-objects-1").iterdir())


def test_a_flexcache_that_is_further_than_the_origin_is_not_used(one, cached, tmp_path):
    add, source = cached
    add("far")
    one.mend()
    one.spoil("stat", tmp_path / "far", DELAY)
    assert source() == "filer:/data/kv"

"""Masters and Redis servers that die or freeze, and who may call a master."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import grpc
import pytest
from masters import GAP, IN_STEP, UNKNOWN, Master, Node, Redis, command, digests, on_redis
from processes import eventually
from tls import self_signed

from kvtier import ConfigError, StoreError
from kvtier.cluster import PROTO_DIR, Client, Tier, _channel

PATIENT = "--silence", 60, "--expiry", 60
BLOCKS = digests(*range(100))


def found(node):
    return Node(node.client, "reader").locate(BLOCKS).count([node.name])


def standing(node):
    with contextlib.suppress(StoreError):
        return node.report()


def test_two_masters_serve_one_redis_and_callers_fail_over(host):
    flags = *on_redis(Redis(host)), *PATIENT
    first, second = Master(host, *flags), Master(host, *flags)
    both = first.address, second.address
    node = Node(host.enter_context(Client(both, timeout_s=30)), "a")
    node.join()
    node.resync()
    node.report(BLOCKS[:50])
    assert second.node("b").locate(BLOCKS[:1]) == [["a"]]
    first.freeze()
    listing = command("nodes", "--master", ",".join(both))
    assert [line.split()[0] for line in listing.stdout.splitlines()] == ["NODE", "a", "b"]
    assert (node.report(BLOCKS[50:]), found(node)) == (IN_STEP, 100)
    first.thaw()
    second.end()
    assert (node.report(), found(node)) == (IN_STEP, 100)
    assert command("nodes", "--master", ",".join(both)).returncode == 0


def test_a_master_does_not_serve_without_its_redis_and_nodes_rejoin_an_empty_one(host):
    redis = Redis(host)
    master = Master(host, *on_redis(redis), *PATIENT)
    node = master.node("a")
    epoch = node.receipt(BLOCKS).last_removal.epoch
    assert master.serving()
    redis.process.end()
    eventually(lambda: not master.serving())
    assert not Master(host, *on_redis(redis)).serving()
    with pytest.raises(StoreError, match=f"Redis at 127.0.0.1:{redis.port}"):
        node.report()
    assert redis.start()
    eventually(master.serving)
    assert node.report() == UNKNOWN
    node.join()
    assert (node.resync(), found(node)) == (IN_STEP, 100)
    assert node.receipt().last_removal.epoch != epoch
    redis.run("FLUSHALL")
    eventually(lambda: standing(node) == UNKNOWN)


@pytest.mark.parametrize("fault", ["empty", "older", "frozen"])
def test_a_dead_shard_reads_as_misses_and_is_refilled(host, fault):
    shards = Redis(host), Redis(host)
    timeout_s = 0.5 if fault == "frozen" else 10
    master = Master(host, *on_redis(*shards), *PATIENT, redis_timeout_s=timeout_s)
    node = master.node("a")
    if fault == "older":
        shards[1].run("SAVE")
    if fault == "frozen":
        shards[1].process.freeze()
    assert node.report(BLOCKS) == IN_STEP
    if fault != "frozen":
        shards[1].process.end()
    assert 25 < found(node) < 75
    assert master.serving()
    shards[1].process.thaw() if fault == "frozen" else shards[1].start()
    eventually(lambda: standing(node) == GAP)
    assert (node.resync(), node.report(), found(node)) == (IN_STEP, IN_STEP, 100)


def test_an_engine_hears_that_a_shard_went_back_and_its_revoked_blocks_stay_gone(host):
    shards = Redis(host), Redis(host)
    router = Master(host, *on_redis(*shards), "--engine-expiry", 2).client()
    lost = threading.Event()
    router.register("engine", on_lost=lost.set)
    router.report("engine", BLOCKS, Tier.GPU)
    shards[1].run("SAVE")
    router.revoke("engine", BLOCKS, Tier.GPU)
    shards[1].process.end()
    assert shards[1].start()
    assert lost.wait(30)
    assert router.match(BLOCKS) == []


def test_idle_connections_that_redis_closed_cost_no_resync(host):
    shards = Redis(host), Redis(host)
    master = Master(host, *on_redis(*shards), *PATIENT, reaper_interval_s=60)
    node = master.node("a")
    for shard in shards:
        assert shard.run("CLIENT KILL TYPE normal") != ":0"
    assert (node.report(BLOCKS), node.report(), found(node)) == (IN_STEP, IN_STEP, 100)


def test_a_full_redis_is_named_and_serves_again_once_it_has_room(host):
    redis = Redis(host)
    master = Master(host, *on_redis(redis), *PATIENT)
    node = master.node("a")
    redis.run("CONFIG SET maxmemory 1")
    with pytest.raises(StoreError, match="raise its maxmemory"):
        node.report(BLOCKS)
    eventually(lambda: not master.serving())
    redis.run("CONFIG SET maxmemory 0")
    eventually(master.serving)
    assert (node.report(), node.resync(), found(node)) == (GAP, IN_STEP, 100)


def test_the_documented_redis_user_is_enough(host, tmp_path):
    redis = Redis(host)
    rights = "~kvtier:* +@read +@write +eval +info +time +select"
    assert redis.run(f"ACL SETUSER kv on >s3cret {rights}") == "+OK"
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    url = redis.url.replace("//", "//kv:@") + "/1"
    master = Master(host, "--redis", url, "--redis-password-file", tmp_path / "password", *PATIENT)
    node = master.node("a")
    assert (node.report(BLOCKS), found(node), node.listed()) == (IN_STEP, 100, {"a": 100})
    node.client.report("a", ["h"], Tier.GPU)
    node.client.match(["h"], count_hits=True)
    assert (node.client.hit_counts(["h"]), node.call("PostRemoval").number) == ([1], 1)
    assert redis.run("ACL LOG") == "*0"


def test_redis_is_swept_of_nodes_that_left(host):
    redis = Redis(host)
    master = Master(host, *on_redis(redis), *PATIENT)
    staying, leaving = master.node("a"), master.node("b")
    staying.report(BLOCKS)
    leaving.report(digests(*range(50, 5000)))
    leaving.leave()
    eventually(lambda: redis.run("HLEN kvtier:v1:census") == ":1")
    assert (redis.run("HLEN kvtier:v1:blocks"), found(staying)) == (":100", 100)


def test_redis_settings_are_checked_and_the_password_is_never_shown(host, tmp_path):
    redis, other = Redis(host, "--requirepass", "s3cret/@"), Redis(host)
    (tmp_path / "password").write_text("s3cret/@\n")
    url = redis.url.replace("//", "//:s3cret%2F%40@")
    assert Master(host, "--redis", f"{url}/3").serving()
    flags = "--redis-password-file", tmp_path / "password"
    assert Master(host, *on_redis(redis), *flags).serving()
    evicting = Redis(host, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    for urls, cause in [
        ([evicting.url], "set maxmemory-policy to noeviction"),
        ([redis.url], "it needs a password"),
        ([redis.url.replace("//", "//:s3cret@")], "refused the password"),
        ([other.url, url], "was shard 1 of 1, and is now given as 2 of 2"),
        (["redis://:s3cret@127.0.0.1:x"], "a Redis URL is"),
        (["rediss://:s3cret@127.0.0.1"], "TLS to Redis is not supported"),
    ]:
        done = command("master", "--listen", "127.0.0.1:0", *(f"--redis={one}" for one in urls))
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
        assert "s3cret" not in done.stdout + done.stderr


def test_a_master_prints_its_timings_keeps_its_port_and_stops_when_asked(host):
    master = Master(host, "--heartbeat", 0.5)
    assert b"heartbeat 0.5 s, silence 3 s, expiry 10 s" in master.read_line()
    second = command("master", "--listen", master.address)
    assert (second.returncode, "the port is in use" in second.stderr) == (1, True)
    master.node("idle")
    assert master.end(signal.SIGTERM) == 0
    assert "Connection refused" in command("nodes", "--master", master.address).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--listen 0.0.0.0:0", "beyond loopback"),
        ("--listen 15558", "not HOST:PORT"),
        ("--listen 127.0.0.1:0 --heartbeat 5", "must be above heartbeat"),
        ("--listen 127.0.0.1:0 --expiry nan", "not 0.001 seconds or more"),
        ("--listen 127.0.0.1:0 --index-shards 0", "from 1 to 4096"),
        ("--listen 127.0.0.1:0 --tls-mutual", "TLS needs --tls-cert"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    done = command("master", *flags.split())
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_calls_need_the_token_and_two_are_valid_in_a_rotation(host, tmp_path):
    file, old, new = (tmp_path / name for name in ("token", "old", "new"))
    master = Master(host, "--token-file", file)
    assert file.stat().st_mode & 0o777 == 0o600
    old.write_text(file.read_text())
    new.write_text("a new and longer tokén")

    def accepted(token_file):
        done = command("nodes", "--master", master.address, "--token-file", token_file)
        assert done.returncode == 0 or "the token is not the cluster's" in done.stderr
        return done.returncode == 0

    assert (accepted(old), accepted(new)) == (True, False)
    with pytest.raises(ConfigError, match="the token is not the cluster's"):
        master.client(token_file=new).match([])
    file.write_text(old.read_text() + new.read_text())
    eventually(lambda: accepted(new))
    assert (accepted(old), master.client(token_file=new).match([])) == (True, [])
    assert master.serving()


def test_every_published_method_needs_the_token(host):
    pool, master = _channel._descriptors(), Master(host)
    services = [pool.FindServiceByName(f"kvtier.cluster.v1.{one}") for one in ("Master", "Router")]
    with grpc.insecure_channel(master.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for service in services:
            for method in service.methods:
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    channel.unary_unary(f"/{service.full_name}/{method.name}")(b"", 30)
                with contextlib.suppress(ValueError):  # Only one that is not served is refused.
                    master.client()._channel.call(f"{service.name}/{method.name}")


def test_a_clients_paths_may_start_with_a_tilde(host, tmp_path, monkeypatch):
    _, cert = self_signed(tmp_path)
    shown = "--tls-cert", cert, "--tls-key", tmp_path / "key.pem"
    master = Master(host, "--token-file", tmp_path / "token", *shown)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert master.client(token_file="~/token", tls={"ca_file": f"~/{cert.name}"}).nodes() == []


def test_versions_unknown_methods_and_garbage_are_refused(host, tmp_path, monkeypatch):
    master = Master(host, "--token-file", tmp_path / "token")
    token = "kvtier-token-bin", (tmp_path / "token").read_bytes().strip()
    version = "kvtier-version", "1"
    with grpc.insecure_channel(master.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for method, metadata, code in [
            ("Locate", [version], "UNAUTHENTICATED"),
            ("Locate", [token], "FAILED_PRECONDITION"),
            ("Locate", [token, version], "INVALID_ARGUMENT"),
            ("Newer", [token, version], "UNIMPLEMENTED"),
        ]:
            with pytest.raises(grpc.RpcError) as failure:
                channel.unary_unary(f"/kvtier.cluster.v1.Master/{method}")(b"\xff", 30, metadata)
            assert failure.value.code().name == code
        for way in grpc.Compression.Gzip, grpc.Compression.Deflate:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            with pytest.raises(grpc.RpcError, match="is disabled"):
                check(b"\x12\x64" + bytes(100), 30, compression=way)
    monkeypatch.setattr(_channel, "_VERSION", "2")
    with pytest.raises(ConfigError, match=r"versions 1 to 1 .* is 2; upgrade the master"):
        master.client(token_file=tmp_path / "token").match([])


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(host, tmp_path, mutual):
    (tmp_path / "other").mkdir()
    (_, cert), (_, stranger) = self_signed(tmp_path), self_signed(tmp_path / "other")
    own = {"cert_file": cert, "key_file": tmp_path / "key.pem"}
    shown = "--tls-cert", cert, "--tls-key", own["key_file"]
    master = Master(host, *shown, *(["--tls-ca", cert, "--tls-mutual"] if mutual else []))

    def lists(*flags):
        return command("nodes", "--master", master.address, *flags).returncode == 0

    assert lists("--tls-ca", cert, *shown)
    assert lists("--tls-ca", cert) != mutual
    assert not lists()
    assert not lists("--tls-ca", stranger, *shown)
    assert not lists("--tls-ca", cert, *shown, "--tls-server-name", "other.example")
    assert master.client(tls={"ca_file": cert} | own).match([]) == []
    with pytest.raises(StoreError):
        master.client(tls={"ca_file": stranger} | own).match([])


def test_a_proxy_in_the_environment_is_not_used(host):
    master, proxy = Master(host), Master(host)
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    env["grpc_proxy"] = f"http://{proxy.address}"
    assert command("nodes", "--master", master.address, env=env).returncode == 0


def test_the_protos_are_installed_and_grpc_stays_out_of_an_engine():
    assert "service Router" in (PROTO_DIR / "kvtier/cluster/v1/router.proto").read_text()
    check = "import kvtier; maps = open('/proc/self/maps').read(); print('grpc' in maps)"
    assert subprocess.check_output([sys.executable, "-c", check]) == b"False\n"

"""Embedded, behind umbp_standalone_server and with umbp_master: who shares, and for how long."""

import os
import shutil
import signal
import socket
import subprocess
import urllib.request

import pytest
from hosts import at_once
from masters import Redis
from processes import eventually
from tls import self_signed
from umbp_support import command, fetch, leave, stats, store

from kvtier import umbp
from kvtier.umbp import UMBPDeploymentMode as Mode
from kvtier.umbp import UMBPTierType as Tier
from kvtier.umbp import _pool, _session, _variables


@pytest.fixture(params=["embedded", "standalone", "cluster"])
def deployment(request, site):
    """Gives the variables of the engine that has a name. In a cluster, each has a node."""
    site.set(UMBP_SSD_DIR=site.folder / "ssd")
    if request.param == "embedded":
        site.set(LOCAL_RANK=0)
    if request.param == "standalone":
        site.server()
    if request.param != "cluster":
        return lambda name: {}
    site.master()
    return lambda name: {"UMBP_NODE_ID": name, "UMBP_SSD_DIR": site.folder / name}


def blocks(client):
    return sum(tier["blocks"] for tier in stats(client)["tiers"])


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def test_unnamed_blocks_are_shared_until_the_last_engine_is_killed(site, deployment):
    first = site.engine(**deployment("a"))
    assert first("store('old')")
    second = site.client(**deployment("b"))
    assert fetch(second, "old") == b"old"
    leave(second)
    assert first("client.exists('old')")
    # A child that it forked does not count.
    child = first("os.fork() or ctypes.CDLL(None).pause()")
    site.host.callback(os.kill, child, signal.SIGKILL)
    first.end()

    successor = site.client(**deployment("b"))
    assert not successor.exists("old")
    assert store(successor, "old", b"new")
    assert successor.flush()
    assert fetch(site.client(**deployment("a")), "old") == b"new"


def test_ranks_that_start_at_once_share(site, deployment):
    variables = ({name: str(value) for name, value in deployment(node).items()} for node in "aab")
    ranks = [site.host.engine(**each) for each in variables]
    at_once(ranks, "from kvtier.umbp import *")
    at_once(ranks, "client = UMBPClient(UMBPConfig.from_environment())")
    assert ranks[0]("client.put_from_ptr('k', id(client), 1) and client.flush()")
    assert at_once(ranks, "client.exists('k')") == [True] * 3


def test_named_blocks_outlive_their_engines(site, deployment):
    first = site.client(KVTIER_NAMESPACE="llama/bf16", **deployment("a"))
    assert store(first, "old")
    leave(first)
    assert not site.client(KVTIER_NAMESPACE="llama/fp8", **deployment("a")).exists("old")
    assert fetch(site.client(KVTIER_NAMESPACE="llama/bf16", **deployment("a")), "old") == b"old"


def test_the_last_engine_to_exit_takes_its_blocks(site):
    site.server()
    watcher, engine = site.client(KVTIER_NAMESPACE="watcher"), site.engine()
    assert engine("store('a')")
    assert blocks(watcher) == 1
    engine.stdin.close()
    assert engine.wait() == 0
    eventually(lambda: blocks(watcher) == 0)


def test_two_embedded_engines_share_no_keys_but_the_ranks_of_one_do(site):
    plain = site.client()
    assert store(plain, "plain")
    (site.folder / "rank.py").write_text(
        "from kvtier.umbp import *\n"
        "def has(key): return UMBPClient(UMBPConfig.from_environment()).exists(key)\n"
    )
    engine = site.engine(PYTHONPATH=site.folder)
    engine("""
        import multiprocessing, rank
        assert store("ours")
        with multiprocessing.get_context("spawn").Pool(1) as ranks:
            seen = ranks.map(rank.has, ["ours", "plain"])
    """)
    assert engine("seen") == [True, False]
    assert not plain.exists("ours")
    assert blocks(plain) == 2  # They do share the pool.


def test_ranks_with_roles_share_keys_within_their_job(site):
    assert site.engine(SLURM_JOB_ID=1, SLURM_LOCALID=0)("store('a')")
    assert site.client(SLURM_JOB_ID=1, SLURM_LOCALID=1).exists("a")
    assert not site.client(SLURM_JOB_ID=2, SLURM_LOCALID=1).exists("a")


def test_tenant_ids_have_keys_of_their_own(site):
    for identity in "", "named":
        site.set(KVTIER_NAMESPACE=identity)
        assert store(site.client(UMBP_SPDK_PROXY_TENANT_ID=1), "a")
        assert [
            site.client(UMBP_SPDK_PROXY_TENANT_ID=tenant).exists("a") for tenant in (0, 1, 2)
        ] == [False, True, False]


def test_a_standalone_server_is_started_or_waited_for(site):
    site.set(UMBP_STANDALONE_ADDRESS=f"unix://{site.folder}/run/pool.sock")
    with pytest.raises(RuntimeError, match="the server is not ready"):
        site.client(UMBP_STANDALONE_STARTUP_TIMEOUT_MS=1)
    client = site.client(UMBP_STANDALONE_AUTO_START=1)
    assert (client.get_deployment_mode(), client.get_backend_mode()) == (
        Mode.StandaloneProcess,
        Mode.Local,
    )
    assert not client.is_distributed()
    assert store(client, "a")
    assert fetch(site.client(), "a") == b"a"


def test_an_spdk_server_is_waited_for(site):
    with pytest.raises(RuntimeError, match="the server is not ready"):
        site.client(
            UMBP_SSD_BACKEND="spdk",
            UMBP_SPDK_BDEV="Malloc0",
            UMBP_SPDK_PROXY_AUTO_START=0,
            UMBP_SPDK_PROXY_TIMEOUT_MS=1,
        )


def test_the_commands_serve_metrics_and_stop_cleanly(site):
    site.set(KVTIER_TELEMETRY="", UMBP_STANDALONE_METRICS_PORT=0, UMBP_HEARTBEAT_TTL_SEC=2)
    master = site.master("127.0.0.1:0", 0)
    assert b"heartbeat 1 s, silence 2 s, expiry 6 s" in master.read_line()
    server = site.server(UMBP_NODE_ID="n")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for process, metric in (server, b"kvtier_tier_used_bytes"), (master, b"kvtier_master_nodes"):
        url = process.read_line().split()[-1].decode()
        assert metric in direct.open(f"{url.rstrip('/')}/metrics").read()
    assert (server.end(signal.SIGINT), master.end(signal.SIGTERM)) == (0, 0)

    site.set(UMBP_DISTRIBUTED_MEDIUM="tape")
    refused = subprocess.run(command("standalone_server"), capture_output=True, text=True)
    assert refused.returncode == 2
    assert "UMBP_DISTRIBUTED_MEDIUM" in refused.stderr


def test_a_master_keeps_its_state_in_redis(site):
    redis = Redis(site.host, "--requirepass", "secret")
    site.set(
        UMBP_METADATA_BACKEND="redis",
        UMBP_REDIS_URI=f"tcp://127.0.0.1:{redis.port}",
        UMBP_REDIS_PASSWORD="secret",
    )
    first, second = site.master(), site.master()
    holder = umbp.UMBPMasterClient(first.address, "a")
    holder.register_self()
    holder.report_external_kv_blocks("a", ["h"], Tier.DRAM)
    assert umbp.UMBPMasterClient(second.address).match_external_kv(["h"])[0].node_id == "a"
    assert b"secret" not in subprocess.check_output(["cat", f"/proc/{first.pid}/cmdline"])


def test_a_cluster_needs_only_a_token_and_tls(site):
    _, certificate = self_signed(site.folder)
    site.set(
        KVTIER_TLS_CA=certificate,
        KVTIER_TLS_CERT=certificate,
        KVTIER_TLS_KEY=site.folder / "key.pem",
    )
    site.set(
        KVTIER_TLS="mutual", KVTIER_TOKEN_FILE=site.folder / "token", UMBP_NODE_ADDRESS="127.0.0.1"
    )
    site.master()
    a, b = site.client(UMBP_NODE_ID="a"), site.client(UMBP_NODE_ID="b")
    assert (a.is_distributed(), a.get_deployment_mode()) == (True, Mode.Distributed)
    assert store(a, "k")
    assert a.flush()
    assert fetch(b, "k") == b"k"
    assert stats(b)["cluster"]["transport"] == "tls"
    assert b.clear()
    assert not a.exists("k")


def test_spdk_is_refused_by_a_build_without_it(site, monkeypatch):
    # Wherever the module was built, it is not beside this copy.
    monkeypatch.setattr(_variables, "PROGRAM", shutil.copy(_variables.PROGRAM, site.folder))
    with pytest.raises(RuntimeError, match=r"which ends: .*built without SPDK"):
        site.client(UMBP_SSD_BACKEND="spdk", UMBP_SPDK_BDEV="Malloc0")


def test_a_node_that_cannot_start_says_why(site):
    site.master()
    absent = site.folder / "absent.pem"
    with pytest.raises(RuntimeError, match=r"which ends: .*absent\.pem"):
        site.client(KVTIER_TLS_CA=absent, KVTIER_TLS_CERT=absent, KVTIER_TLS_KEY=absent)


def test_a_master_is_started_if_asked(site, monkeypatch):
    site.set(UMBP_MASTER_ADDRESS=unused_address())
    with monkeypatch.context() as patch:
        patch.setattr(_pool, "JOIN_PATIENCE_S", 0)
        with pytest.raises(RuntimeError, match="cannot register with its master"):
            site.client(UMBP_NODE_ID="early")
    with pytest.raises(
        RuntimeError, match=f"starting one gave: {os.environ['UMBP_MASTER_ADDRESS']}"
    ):
        site.client(UMBP_MASTER_AUTO_START=1, UMBP_MASTER_BIN="echo")
    a, b = (site.client(UMBP_MASTER_AUTO_START="true", UMBP_NODE_ID=name) for name in "ab")
    assert store(a, "k")
    assert a.flush()
    assert fetch(b, "k") == b"k"


def test_sessions_that_began_apart_become_one(site, monkeypatch):
    site.set(UMBP_HEARTBEAT_INTERVAL_DIVISOR=50)
    master = site.master()
    a = site.engine(UMBP_NODE_ID="a")
    a.freeze()
    with monkeypatch.context() as patch:
        patch.setattr(_session, "SILENCE_S", 0)
        patch.setattr(_session, "_TENTATIVE_S", 0)
        b = site.client(UMBP_NODE_ID="b")
    a.thaw()
    assert store(b, "k")
    eventually(lambda: a("client.exists('k')"))
    # And they stay so when the master loses its state.
    master.end()
    site.master(master.address)
    eventually(
        lambda: (
            a("client.report_external_kv_blocks(['h'], UMBPTierType.HBM)")
            and b.match_external_kv(["h"])
        )
    )
    eventually(lambda: site.client(UMBP_NODE_ID="c").exists("k"))


def test_a_newcomer_at_a_restarted_master_joins_the_running_session(site):
    site.set(UMBP_HEARTBEAT_INTERVAL_DIVISOR=50)
    master = site.master()
    old = site.engine(UMBP_NODE_ID="old")
    old("client._pool._session._tentative_until = 0")  # As if it had run for a while.
    assert old("store('k')")
    old.freeze()
    master.end()
    site.master(master.address)
    new = site.client(UMBP_NODE_ID="new")
    assert not new.exists("k")
    old.thaw()
    eventually(lambda: new.exists("k"))


def test_workers_report_their_own_blocks_through_a_server(site):
    master = site.master()
    site.server(UMBP_NODE_ID="node")
    site.set(UMBP_MASTER_ADDRESS="")
    config = umbp.UMBPConfig()
    config.standalone_process = worker = umbp.UMBPStandaloneProcessConfig()
    worker.address = os.environ["UMBP_STANDALONE_ADDRESS"]
    worker.worker_node_id, worker.worker_node_address = "node:dp0:pp0:tp1", "127.0.0.1"
    worker.tags.append("role=prefill")
    named, plain = site.client(config), site.client()
    assert (named.is_distributed(), named.get_backend_mode()) == (False, Mode.Distributed)
    assert named.report_external_kv_blocks(["a", "b"], Tier.HBM)
    assert named.report_external_kv_blocks(["b", "c"], Tier.DRAM)
    assert plain.report_external_kv_blocks(["a"], Tier.SSD)
    assert not plain.report_external_kv_blocks(["a"], Tier.Unknown)
    matches = {match.node_id: match for match in plain.match_external_kv(["a", "b", "x"], True)}
    assert matches["node"].hashes_by_tier == {Tier.SSD: ["a"]}
    match = matches[worker.worker_node_id]
    assert match.hashes_by_tier == {Tier.HBM: ["a", "b"], Tier.DRAM: ["b"]}
    assert (match.matched_hash_count(), match.peer_address) == (2, "127.0.0.1")
    counts = plain.get_external_kv_hit_counts(["x", "b", "b", "c"])
    assert [(entry.hash, entry.hit_count_total) for entry in counts] == [("b", 1)]
    assert named.revoke_external_kv_blocks(["b"], Tier.DRAM)
    assert named.revoke_all_external_kv_blocks_at_tier(Tier.HBM)
    assert [match.hashes_by_tier for match in plain.match_external_kv(["b", "c"])] == [
        {Tier.DRAM: ["c"]}
    ]

    survivor = site.client()
    leave(named)
    leave(plain)
    assert survivor.match_external_kv(["a", "c"]) == []
    master.end()
    assert survivor.match_external_kv(["a"]) == survivor.get_external_kv_hit_counts(["a"]) == []
    assert not survivor.report_external_kv_blocks(["a"], Tier.HBM)
    assert store(survivor, "local")


def test_the_master_client(site):
    site.set(UMBP_HIT_QUERY_MAX_BATCH=2)
    master = site.master()
    client = umbp.UMBPMasterClient(
        master_address=master.address, node_id="a", node_address="here:1"
    )
    client.report_external_kv_blocks(node_id="a", hashes=["early"], tier=Tier.HBM)
    assert not client.is_registered()
    client.register_self(tier_capacities={Tier.DRAM: (9, 9)})
    assert client.is_registered()
    client.report_external_kv_blocks("a", ["h", "i"], Tier.DRAM)
    client.revoke_external_kv_blocks("a", ["i"], Tier.DRAM)
    (match,) = client.match_external_kv(hashes=["early", "h", "i"], count_as_hit=True)
    assert match == umbp.UMBPExternalKvNodeMatch("a", "here:1", {Tier.DRAM: ["h"]})
    assert client.get_external_kv_hit_counts(["h", "i"]) == [
        umbp.UMBPExternalKvHitCountEntry("h", 1)
    ]
    with pytest.raises(RuntimeError, match=r"RegisterSelf failed: .* is in use"):
        umbp.UMBPMasterClient(master.address, "a").register_self()
    with pytest.raises(RuntimeError, match="GetExternalKvHitCounts failed"):
        client.get_external_kv_hit_counts(["h", "i", "j"])
    with pytest.raises(RuntimeError, match="ReportExternalKvBlocks failed"):
        client.report_external_kv_blocks("a", [], Tier.DRAM)
    client.revoke_all_external_kv_blocks_at_tier("a", Tier.DRAM)
    assert client.match_external_kv(["h"]) == []
    client.unregister_self()
    assert not client.is_registered()
    master.end()
    with pytest.raises(RuntimeError, match="MatchExternalKv failed"):
        client.match_external_kv(["h"])

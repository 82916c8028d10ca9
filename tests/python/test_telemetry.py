"""The telemetry server: what it serves, to whom, and what it leaves alone."""

import base64
import contextlib
import os
import signal
import socket
import subprocess
import time

import pytest
from chains import block, chain, hits, put
from hosts import with_host
from processes import descriptors, eventually, in_child
from sites import (
    HOSTILE,
    SHOWN,
    TOKEN,
    Master,
    Site,
    conversations,
    serve_prompt,
    token_file,
    watched,
)
from support import MIB, config, disk_tier, memory_tier, run_python

import kvtier
from kvtier._config import PROGRAM

PAGES = ["/", "/metrics", "/api/stats", "/api/overview", "/dashboard.js"]


@pytest.fixture
def owner(host, persistent):
    return host.open(watched(persistent))


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        yield other


def broken_disk(folder, name="file"):
    (folder / name).touch()
    return disk_tier(folder / name / "disk")


def test_metrics_and_json_are_the_counters_of_stats(owner):
    keys = chain("a")
    put(owner, keys)
    assert (owner.lookup(keys + chain("b", 2)), hits(owner, [*keys, "absent"])) == (8, 8)
    owner.flush()
    size = sum(len(block(key)) for key in keys)
    site = Site.of(owner)
    metrics = site.metrics()
    expected = {
        "kvtier_lookup_keys_total": 10,
        "kvtier_lookup_hits_total": 8,
        "kvtier_misses_total": 1,
        "kvtier_read_bytes_total": size,
        "kvtier_written_bytes_total": size,
        "kvtier_get_latency_seconds_count": 1,
        'kvtier_tier_hits_total{tier="dram"}': 8,
        'kvtier_tier_used_bytes{tier="disk"}': size,
        'kvtier_tier_read_latency_seconds_bucket{tier="dram",le="+Inf"}': 1,
        'kvtier_tier_read_latency_seconds_count{tier="disk"}': 0,
        'kvtier_tier_queue_depth{tier="disk"}': 0,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert size < metrics['kvtier_tier_device_written_bytes_total{tier="disk"}'] < size + MIB
    timeless = {"uptime_seconds": 0}
    assert site.json("/api/stats") | timeless == owner.stats() | timeless


@pytest.mark.parametrize("way", ["attached-memory", "attached-disk", "tenant"])
def test_an_attached_stores_bytes_and_times_reach_the_owner(host, way):
    owners, clients = host.way(way)
    owner = host.open(owners)
    engine = host.engine().open(clients, {"model": "m", "dtype": "bf16"})
    assert engine("put(store, chain('a')) and hits(store, chain('a'))") == 8
    eventually(lambda: any(owner.stats()["get_latency"]["buckets"]))
    stats = owner.stats()
    (client,) = stats["attached"]
    assert (client["pid"], client["name_space"]) == (engine.pid, 'dtype="bf16", model="m"')
    size = sum(len(block(key)) for key in chain("a"))
    for figures in [stats, client, *stats["tenants"][1:]]:
        assert (figures["read_bytes"], figures["written_bytes"]) == (size, size)
    tier = stats["tiers"][0]
    for latency in [stats["put_latency"], tier["read_latency"], tier["write_latency"]]:
        assert sum(latency["buckets"]) > 0 < latency["total_ns"]
    if way == "tenant":
        assert engine.stats()["attached"] == []


def test_rejections_are_counted_by_reason(host):
    store = host.open(watched(config(memory_tier(4))))
    store.put(["huge"], [bytes(5 * MIB)])
    store.put(chain("long", 7), [bytes(MIB)] * 7)
    stats = store.stats()
    assert {why: n for why, n in stats["rejections"].items() if n} == {
        "no_room": 1,
        "long_chain": 3,
    }
    assert stats["rejected"] == 4
    verdict = Site.of(store).json("/api/overview")["verdict"]
    assert verdict["level"] == "warn"
    assert "3 blocks were cut from prompts that are longer" in verdict["findings"][1]["problem"]


def test_hostile_texts_stay_text_and_no_key_or_secret_is_shown(host, tmp_path):
    tiers = memory_tier(), broken_disk(tmp_path, HOSTILE)
    settings = with_host(config(*tiers), socket=str(tmp_path / "socket"))
    store = host.open(watched(settings, token_file=token_file(tmp_path)))
    host.engine().open(settings, HOSTILE)("store.put(['secret-key'], [b'secret-payload'])")
    pages = [Site.of(store).ask(path, Authorization=f"Bearer {TOKEN}").text for path in PAGES]
    for text in pages:
        assert not any(part in text for part in ["secret-", TOKEN, "\x1b", "\u202e"])
    assert SHOWN.replace("\\", "\\\\").replace('"', '\\"') in pages[1]
    subprocess.run(["promtool", "check", "metrics"], input=pages[1], text=True, check=True)


def test_a_failed_tier_fails_neither_health_check_while_another_serves(host, tmp_path):
    site = Site.of(host.open(watched(config(memory_tier(), broken_disk(tmp_path)))))
    assert (site.ask("/healthz").status, site.ask("/readyz").status) == (200, 200)
    (finding,) = site.json("/api/overview")["verdict"]["findings"]
    assert finding["level"] == "bad"
    assert finding["problem"].startswith('Tier "disk" is skipped: ')


def test_a_token_guards_all_but_the_health_checks(host, tmp_path):
    site = Site.of(host.open(watched(config(memory_tier()), token_file=token_file(tmp_path))))
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    wrong = [
        "",
        "Bearer",
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        TOKEN,
        "Basic !",
        "Basic Og==",
    ]
    for path in PAGES:
        assert {site.ask(path, Authorization=header).status for header in wrong} == {401}
        assert site.ask(f"{path}?token={TOKEN}").status == 401
        assert site.ask(path, Authorization=f"bearer {TOKEN}").status == 200
        assert site.ask(path, Authorization=f"Basic {basic}").status == 200
    assert (site.ask("/healthz").text, site.ask("/readyz").text) == ("ok\n", "ready\n")


def test_beyond_loopback_it_needs_a_token_and_takes_any_host(host, tmp_path):
    with pytest.raises(kvtier.ConfigError, match="needs a token_file"):
        kvtier.open(watched(config(memory_tier()), "0.0.0.0:0"))
    engine = host.engine(prefix=["unshare", "--map-root-user", "--net"])
    engine("import subprocess; subprocess.check_call(['ip', 'link', 'set', 'lo', 'up'])")
    engine.open(watched(config(memory_tier()), "0.0.0.0:9400", token_file=token_file(tmp_path)))
    engine("""
        import http.client
        def ask(path, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", 9400)
            connection.request("GET", path, headers={"Host": "node.example", **headers})
            return connection.getresponse().status
    """)
    assert engine("ask('/healthz'), ask('/metrics')") == (200, 401)
    assert engine(f"ask('/metrics', Authorization='Bearer {TOKEN}')") == 200


def test_on_loopback_a_foreign_host_is_refused(owner):
    site = Site.of(owner)
    for name in ["localhost", "localhost:8080", "127.0.0.1:1", "[::1]:9400", "[::1]"]:
        assert site.ask("/api/stats", Host=name).status == 200, name
    for name in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", ""]:
        assert site.ask("/api/stats", Host=name).status == 403, name


def test_bad_requests_get_an_error_and_change_nothing(owner):
    site = Site.of(owner)
    for request, status in [
        (b"POST /metrics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n", 405),
        (b"DELETE / HTTP/1.1\r\nHost: localhost\r\n\r\n", 405),
        (b"GET /../../etc/passwd HTTP/1.1\r\nHost: localhost\r\n\r\n", 404),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\nHost: evil.example\r\n\r\n", 403),
        (b"GET / HTTP/1.1\r\nCookie: " + b"x" * 40_000, 431),
        (b"\x16\x03\x01\xff\x00\r\n\r\n", 400),
    ]:
        with site.connect() as connection:
            connection.sendall(request)
            assert connection.recv(12) == b"HTTP/1.1 %d" % status
    head = site.ask("/", "HEAD")
    assert (head.status, head.text) == (200, "")
    assert head.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_idle_clients_hold_up_neither_others_nor_closing(owner):
    site = Site.of(owner)
    before = len(descriptors(os.getpid()))
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(site.connect()).sendall(b"GET / HT")
        assert site.ask("/healthz").status == 200
        assert len(descriptors(os.getpid())) <= before + 200 + 64
        start = time.monotonic()
        owner.close()
        assert time.monotonic() - start < 4, "it waited for them to time out"


def test_the_process_keeps_its_signals_and_outlives_a_client_that_leaves():
    source = """
        import signal, socket, struct, urllib.request
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        ignored = lambda: [line for line in open("/proc/self/status") if "SigIgn" in line]
        before = ignored()
        store = kvtier.open(config)
        url = store.stats()["dashboard"]
        for _ in range(20):
            with socket.create_connection(("127.0.0.1", int(url.split(":")[2][:-1]))) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.sendall(b"GET /metrics HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        print(opener.open(url + "healthz").status, ignored() == before)
    """
    assert run_python(source, watched(config(memory_tier()))) == "200 True\n"


def test_children_do_not_keep_the_port(owner, tmp_path):
    port = Site.of(owner).port
    forked = in_child(lambda: ((tmp_path / "forked").touch(), signal.pause()))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, close_fds=False):
        try:
            eventually((tmp_path / "forked").exists)
            owner.close()
            socket.create_server(("127.0.0.1", port)).close()
        finally:
            os.kill(forked, signal.SIGKILL)
            os.waitpid(forked, 0)


def test_a_port_in_use_stops_nothing_and_is_taken_once_free(host, persistent, taken_port, capfd):
    port = taken_port.getsockname()[1]
    store = host.open(watched(persistent, f"127.0.0.1:{port}"))
    assert all(put(store, chain("a")))
    assert store.stats()["dashboard"] == ""
    assert f"127.0.0.1:{port}: Address already in use" in capfd.readouterr().err
    taken_port.close()
    eventually(lambda: store.stats()["dashboard"])
    assert Site.of(store).metrics()["kvtier_puts_total"] == 8


def test_whoever_takes_the_pool_over_serves_it(host, persistent):
    first = host.engine().open(watched(persistent))
    site = Site.of(first)
    host.open(watched(persistent, f"127.0.0.1:{site.port}"))
    assert site.json("/api/stats")["owner_pid"] == first.pid
    first.end()

    def owner_pid():
        with contextlib.suppress(ConnectionError):
            return site.json("/api/stats")["owner_pid"]

    eventually(lambda: owner_pid() == os.getpid())


@pytest.mark.parametrize("way", ["attached-memory", "tenant"])
def test_serve_listens_on_loopback_by_default_unless_tenants_could_look(host, way):
    command = [
        PROGRAM,
        "serve",
        "--config",
        host.save(with_host(host.way(way)[0], idle_exit_s=0.1)),
    ]
    alone = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    output = subprocess.check_output([*alone, *command], text=True)
    assert ("the dashboard is at http://127.0.0.1:9400/" in output) == (way != "tenant")


def test_a_missing_token_stops_serve_but_not_an_engine(host, persistent, capfd):
    settings = watched(persistent, token_file=str(host.folder / "absent"))
    assert host.start_server(settings).wait() == 2
    assert host.open(settings).stats()["dashboard"] == ""
    assert capfd.readouterr().err.count("absent: No such file") == 2


def test_the_master_follows_a_node_through_silence_expiry_and_a_restart(host):
    master = Master(host, "--silence", "0.5", "--expiry", "3")
    settings = watched(config(memory_tier()), "off")
    epoch = master.node("a", settings).stats()["epoch"]

    def reported(*names):
        stats = [node["stats"] for node in master.json("/api/stats")["nodes"]]
        return [one[name] for one in stats if one for name in names]

    def problems():
        return [one["problem"] for one in master.json("/api/overview")["verdict"]["findings"]]

    eventually(lambda: reported("epoch", "clients") == [epoch, 1])
    master.servers["a"].end()
    eventually(lambda: any("On a: It has stopped reporting" in text for text in problems()))
    eventually(lambda: problems() == ["Node a has left the cluster."])
    assert master.metrics()["kvtier_master_expiries_total"] == 1
    again = master.node("a", settings).stats()["epoch"]
    eventually(lambda: reported("epoch") == [again] and problems() == [])


def test_a_node_is_promised_no_gain_from_blocks_that_a_peer_gives_it(host):
    master = Master(host)
    small = master.node("small", config(memory_tier(1)))
    large = master.node("large", config(memory_tier()))
    prompts = [chain(number, 32) for number in range(16)]
    for keys in prompts:
        serve_prompt(large, keys, bytes(4096))
    large.flush()
    assert small.put(["first"], [bytes(4096)])[0]
    for keys in [*prompts, *prompts, *([f"new/{i}"] for i in range(64))]:
        serve_prompt(small, keys, bytes(4096))
    assert [size["lookup_hits"] for size in small.stats()["estimates"][1:]] == [1024] * 3


@pytest.mark.parametrize("policy", ["adaptive", "lru"])
def test_the_estimates_are_close_to_what_stores_of_those_sizes_get(policy):
    data = bytes(1024)
    prompts = list(conversations(6000, live=600))

    def run(mib):
        with kvtier.open(watched(config(memory_tier(mib), eviction_policy=policy))) as store:
            for keys in prompts:
                serve_prompt(store, keys, data)
            return store.stats()

    def ratio(figures):
        return figures["lookup_hits"] / figures["lookup_keys"]

    stats = run(10)
    assert stats["estimates"][0]["lookup_keys"] < stats["lookup_keys"] / 2, "it takes a sample"
    estimated = [ratio(size) for size in stats["estimates"]]
    real = [ratio(run(5)), ratio(stats), ratio(run(20)), ratio(run(40))]
    assert real[3] - real[0] > 0.3
    assert estimated[1] == pytest.approx(real[1], abs=0.001)
    assert estimated == pytest.approx(real, abs=0.02)

"""A server that fails costs only misses."""

import threading
import time

import pytest
from chains import chain, hits, put
from fleet import on_new_host, tier_of
from processes import eventually
from s3_proxy import Response
from support import MIB, OK, memory_tier, payload, read, run_python

from kvtier import Status

CALL_S = 0.5
SLACK_S = 3  # For a busy machine. A call that waited for the server would take a minute.
DATA = payload(1, 200_000)
OUTAGES = ["refuse", "silent", "late", "trickle", "reset", "403", "500", "503", "short body"]


@pytest.fixture
def join(host, bucket, proxy):
    def open_store(*above, call_s=CALL_S):
        timeouts = {"call_s": call_s, "flush_s": call_s}
        settings = on_new_host(*above, bucket.tier(proxy), timeouts=timeouts)
        settings["storage"]["backpressure"] = {"circuit_breaker": {"open_s": 0.2}}
        store = host.open(settings)
        eventually(lambda: tier_of(store, "s3")["state"] == "ready")
        return store

    return open_store


def timed(call, *arguments):
    start = time.monotonic()
    result = call(*arguments)
    assert time.monotonic() - start < CALL_S + SLACK_S
    return result


def gives(store, key, data):
    buffer = bytearray(len(data))
    return store.get([key], [buffer]) == [OK] and buffer == data


@pytest.mark.parametrize("fault", OUTAGES)
def test_calls_end_in_time_buffers_are_left_alone_and_the_tier_returns(join, bucket, proxy, fault):
    store, keys = join(), chain("before")
    eventually(lambda: all(store.put(keys, [DATA] * len(keys))))
    # The polling of the log is spared, so that it is the calls that meet the fault.
    proxy.fail(fault, when=lambda request: request.is_for_block)

    buffers = [bytearray(len(DATA)) for _ in keys]
    assert not any(timed(store.get, keys, buffers))
    for buffer in buffers:
        buffer[:] = b"\xaa" * len(DATA)
    source = bytearray(DATA)
    (status,) = timed(store.put, ["during"], [source])
    source[:] = bytes(len(DATA))
    assert not status or len(bucket.blocks()) == len(keys) + 1
    assert timed(store.lookup, chain("absent", 500)) == 0

    proxy.heal()
    eventually(lambda: all(gives(store, key, DATA) for key in keys))
    assert all(buffer == b"\xaa" * len(DATA) for buffer in buffers)
    eventually(lambda: all(store.put(["during"], [DATA])))
    eventually(lambda: gives(store, "during", DATA))
    assert store.stats()["corrupt"] == 0

    proxy.fail(fault)
    timed(store.close)


def test_passing_faults_cost_no_misses(join, proxy):
    store = join(call_s=60)
    for fault in ["reset", "429", "500", "503", "short body"]:
        proxy.fail(fault, when=lambda request: request.is_for_block, times=3)
        assert store.put([fault], [DATA]) == [OK]
        proxy.fail(fault, when=lambda request: request.is_for_block, times=3)
        assert read(store, fault, len(DATA)) == DATA
    assert tier_of(store, "s3")["io_errors"] == 0


def test_tries_are_few_and_a_refusal_is_not_repeated(join, proxy):
    store = join(call_s=60)
    for fault, tries in [("503", 6), ("403", 1)]:
        proxy.fail(fault, when=lambda request: request.is_for_block)
        proxy.requests.clear()
        assert store.get(["key"], [bytearray(1)]) == [Status.IO_ERROR]
        assert len(proxy.block_requests()) == tries


def test_wrong_bodies_are_never_hits(join, bucket, proxy):
    store = join(call_s=60)
    assert all(store.put(["flipped", "swapped"], [DATA, DATA[::-1]]))
    proxy.fail("wrong body", when=lambda request: request.is_for_block)
    assert store.get(["flipped"], [bytearray(len(DATA))]) == [Status.CORRUPT]

    flipped = proxy.block_requests("GET")[-1].target
    proxy.fail(lambda exchange: exchange.forward(target=flipped), when=lambda r: r.is_for_block)
    assert store.get(["swapped"], [bytearray(len(DATA))]) == [Status.CORRUPT]

    page = Response(200, body=b"<html>Please sign in</html>")
    proxy.fail(lambda _: page, when=lambda request: request.is_for_block)
    assert not store.put(["swallowed"], [DATA])[0]
    assert not store.get(["swallowed"], [bytearray(len(page.body))])[0]

    proxy.heal()
    eventually(lambda: all(store.put(["flipped"], [DATA])) and gives(store, "flipped", DATA))


def test_memory_serves_at_once_while_the_server_is_silent(join, proxy):
    store, keys = join(memory_tier(), call_s=30), chain("near")
    assert all(put(store, keys))
    store.flush()
    proxy.fail("silent")
    proxy.requests.clear()
    waiting = threading.Thread(target=store.get, args=(["far"], [bytearray(MIB)]))
    waiting.start()
    eventually(proxy.block_requests)
    for index in range(20):
        assert timed(store.lookup, keys) == timed(hits, store, keys) == len(keys)
        assert all(timed(put, store, chain(f"new-{index}", 2)))
    assert waiting.is_alive()
    proxy.heal()
    waiting.join()


def test_a_server_that_is_down_at_the_start_joins_later(host, bucket, proxy):
    proxy.fail("refuse")
    store = host.open(on_new_host(memory_tier(), bucket.tier(proxy)))
    assert tier_of(store, "s3")["state"] == "skipped"
    assert proxy.url in tier_of(store, "s3")["reason"]
    proxy.heal()
    eventually(lambda: tier_of(store, "s3")["state"] == "ready")
    assert all(put(store, chain("after")))
    store.flush()
    assert len(bucket.blocks()) == 8


def test_a_server_that_hangs_up_raises_no_sigpipe_and_holds_up_no_exit(bucket, proxy):
    proxy.fail("reset", when=lambda request: request.is_for_block)
    source = """
        import signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        store = kvtier.open(config)
        print(bool(store.put(["key"], [bytes(range(256)) * 4096])[0]))
        store.submit_get(["key"], [bytearray(1)])
    """
    assert run_python(source, on_new_host(bucket.tier(proxy))) == "False\n"


def test_a_tier_that_passes_its_probe_and_stalls_again_stays_out_longer(host, bucket, proxy):
    store = host.open(on_new_host(bucket.tier(proxy), timeouts={"call_s": CALL_S}))
    proxy.fail("silent", when=lambda request: request.is_for_block)
    for _ in range(2):
        eventually(lambda: tier_of(store, "s3")["state"] == "ready")
        start = time.monotonic()
        assert store.lookup(["new"]) == 0
    proxy.heal()
    eventually(lambda: tier_of(store, "s3")["state"] == "ready")
    assert time.monotonic() - start > 3 * CALL_S


def test_a_host_whose_breaker_is_open_still_hears_of_removals(host, bucket, proxy):
    breaker = {"circuit_breaker": {"open_s": 600}}
    store = host.open(on_new_host(memory_tier(), bucket.tier(proxy), backpressure=breaker))
    other, keys = host.open(on_new_host(bucket.tier())), chain("a")
    put(store, keys)
    store.flush()
    proxy.fail("403", when=lambda request: request.is_for_block)
    assert hits(store, chain("absent", 64)) == 0
    assert tier_of(store, "s3")["state"] == "degraded"
    assert all(other.remove(keys))
    eventually(lambda: tier_of(store, "dram")["blocks"] == 0)
    assert tier_of(store, "s3")["state"] == "degraded"


def test_the_password_of_a_malformed_proxy_is_not_shown(host, bucket, proxy, monkeypatch, capfd):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "htp://me:hunter2@"))
    tier = tier_of(host.open(on_new_host(memory_tier(), bucket.tier())), "s3")
    assert tier["state"] == "skipped"
    assert "proxy" in tier["reason"]
    assert "hunter2" not in tier["reason"] + capfd.readouterr().err

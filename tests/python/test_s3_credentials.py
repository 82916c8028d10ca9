"""Where the S3 tier's credentials come from, how they are renewed, and where they must not go."""

import contextlib
import datetime
import http.server
import json
import os
import shlex
import sys
import threading
import time
from pathlib import Path

import pytest
from chains import chain, hits, put
from fleet import on_new_host, tier_of
from processes import eventually, is_running
from s3_proxy import error
from s3_server import KEY_ID
from support import memory_tier, run_python


@pytest.fixture
def join(host, bucket, proxy):
    def open_store(*above, **tier):
        settings = on_new_host(*above, bucket.tier(proxy) | tier)
        settings["storage"]["backpressure"] = {"circuit_breaker": {"open_s": 0.2}}
        return host.open(settings)

    return open_store


@pytest.fixture
def profile(bucket, monkeypatch):
    """Takes the keys out of the environment, and writes the default profile."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def write(**settings):
        file = Path(os.environ["AWS_CONFIG_FILE"])
        lines = [f"{name} = {value}" for name, value in settings.items()]
        file.with_suffix(".new").write_text("\n".join(["[default]", *lines]))
        file.with_suffix(".new").replace(file)

    return write


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return str(path)


class Role(http.server.BaseHTTPRequestHandler):
    """A container's credentials endpoint, which hands out sessions of the S3 server's own."""

    def do_GET(self):
        self.server.asked += 1
        self.server.open.wait(60)
        session = self.server.session
        answer = {
            "AccessKeyId": session["AccessKeyId"],
            "SecretAccessKey": session["SecretAccessKey"],
            "Token": session["SessionToken"],
            "Expiration": self.server.expiry().isoformat(),
        }
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def role(s3_server, profile, monkeypatch):
    sts = s3_server.connect("sts")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Role)

    def rotate():
        answer = sts.assume_role(RoleArn="arn:aws:iam::0:role/test", RoleSessionName="test")
        server.session = answer["Credentials"]
        return server.session["SessionToken"]

    server.rotate, server.asked, server.life_s, server.open = rotate, 0, 3600, threading.Event()
    server.expiry = lambda: (
        datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=server.life_s)
    )
    server.open.set()
    monkeypatch.setenv(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.0.0.1:{server.server_port}/"
    )
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    yield server
    server.open.set()
    server.shutdown()
    server.server_close()


def token_of(request):
    return request.headers.get("x-amz-security-token")


def test_the_profile_gives_keys_and_place_and_its_rotation_is_seen(host, bucket, proxy, profile):
    place = {"endpoint_url": proxy.url, "aws_access_key_id": KEY_ID, "region": "us-east-1"}
    profile(**place, aws_secret_access_key="outdated")
    tier = bucket.tier()
    del tier["endpoint_url"]
    store = host.open(on_new_host(memory_tier(), tier))
    assert "SignatureDoesNotMatch" in tier_of(store, "s3")["reason"]

    profile(**place, aws_secret_access_key=bucket.server.secret)
    eventually(lambda: tier_of(store, "s3")["state"] == "ready")
    assert all(put(store, chain("rotated")))
    store.flush()
    assert len(proxy.block_requests("PUT")) == len(bucket.blocks()) == 8


def test_aws_region_comes_before_the_profile(join, bucket, proxy, profile, monkeypatch):
    profile(aws_access_key_id=KEY_ID, aws_secret_access_key="any", region="eu-west-1")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    join(memory_tier())
    assert "/eu-north-1/s3/" in proxy.requests[0].headers["authorization"]


def test_a_session_is_renewed_before_it_expires_and_no_call_waits(join, proxy, role):
    first, role.life_s = role.rotate(), 8
    store, keys = join(), chain("role")
    role.open.clear()
    asked, second, role.life_s = role.asked, role.rotate(), 3600
    assert all(put(store, keys))
    eventually(lambda: hits(store, keys[:1]) == 1 and role.asked > asked)

    assert hits(store, keys) == len(keys)
    assert {token_of(request) for request in proxy.requests} == {first}
    role.open.set()
    eventually(lambda: hits(store, keys[:1]) == 1 and token_of(proxy.requests[-1]) == second)
    assert tier_of(store, "s3")["io_errors"] == 0


def test_an_expired_session_is_replaced_within_the_call_and_never_logged(join, proxy, role, capfd):
    first = role.rotate()
    store, keys = join(), chain("role")
    assert all(put(store, keys))
    time.sleep(1)  # The shortest time between two runs of botocore.

    def expired(exchange):
        return error(400, "ExpiredToken", f"Expired: {token_of(exchange.asked)}")

    second = role.rotate()
    proxy.fail(expired, when=lambda request: token_of(request) == first)
    assert hits(store, keys) == len(keys)
    assert role.asked == 2

    # With no better session to be had, botocore is asked ever more rarely.
    proxy.fail(expired)
    start = time.monotonic()
    eventually(lambda: hits(store, keys) == 0 and "ExpiredToken" in tier_of(store, "s3")["reason"])
    assert role.asked - 2 <= 1 + time.monotonic() - start
    said = repr(store.stats()) + capfd.readouterr().err
    assert "Expired: ***" in said
    for secret in (first[-40:], second[:80], second[-40:], role.session["SecretAccessKey"]):
        assert secret not in said

    proxy.heal()
    eventually(lambda: hits(store, keys) == len(keys))


def test_what_is_missing_is_named(join, profile, tmp_path):
    def reason(**tier):
        with join(memory_tier(), **tier) as store:
            return tier_of(store, "s3")["reason"]

    bare = script(tmp_path / "bare", f'exec {shlex.quote(sys.executable)} -I -S "$@"')
    assert "install kvtier's s3 extra" in reason(python=bare)
    assert "cannot run /absent/python: No such file" in reason(python="/absent/python")
    assert "ended without an answer" in reason(python="/bin/true")
    assert "none in the environment, the AWS profile or a role" in reason()


def test_what_a_failing_credential_process_prints_is_not_repeated(join, profile, tmp_path, capfd):
    profile(credential_process=script(tmp_path / "leaky", "echo hunter2 | tee /dev/stderr; exit 1"))
    store = join(memory_tier())
    assert "custom-process failed" in tier_of(store, "s3")["reason"]
    assert "hunter2" not in repr(store.stats()) + "".join(capfd.readouterr())


def test_closing_ends_a_credential_process_that_hangs(join, profile, tmp_path):
    pids = tmp_path / "pids"
    profile(credential_process=script(tmp_path / "hang", f"echo $$ $PPID >{pids}; exec sleep 60"))
    store = join(memory_tier())
    assert tier_of(store, "s3")["state"] == "skipped"
    eventually(lambda: pids.exists() and pids.read_text())
    hanging, python = pids.read_text().split()
    start = time.monotonic()
    store.close()
    eventually(lambda: not is_running(hanging) and not Path("/proc", python).exists())
    assert time.monotonic() - start < 10


def test_the_child_takes_nothing_from_the_engine(bucket, profile, tmp_path):
    keys = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": bucket.server.secret}
    seen = tmp_path / "seen"
    look = f"(ls -l /proc/$PPID/fd; cat /proc/$PPID/cmdline) >{seen}"
    profile(credential_process=script(tmp_path / "keys", f"{look}; echo '{json.dumps(keys)}'"))
    for module in ("botocore", "json"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit")
    source = f"""
        import os, signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.set_inheritable(os.memfd_create("the-engines"), True)
        os.chdir({str(tmp_path)!r})
        with kvtier.open(config) as store:
            print(store.put(["key"], [b"value"])[0].name)
    """
    assert run_python(source, on_new_host(bucket.tier())) == "OK\n"
    assert "kvtier-resolved" in seen.read_text()
    assert "the-engines" not in seen.read_text()
    assert bucket.server.secret not in seen.read_text()

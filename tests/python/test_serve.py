"""`kvtier serve`: started by hand, and by the engines."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from chains import chain, hits, put
from hosts import as_tenant, at_once, role, with_host, with_storage
from processes import PATIENCE_S, descriptors, eventually, is_running, status, writers_of
from support import MISS, config, disk_tier, memory_tier

import kvtier
from kvtier import Status


@pytest.fixture
def both(host):
    return host.way("attached-both")[0] | {"telemetry": {"listen": "off"}}


def serve(*arguments, **options):
    """Runs the command to its end."""
    command = [sys.executable, "-m", "kvtier", "serve", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def end_server(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))


def servers_in(log):
    return [int(pid) for pid in re.findall(r"process (\d+) is serving", log.read_text())]


def test_memory_outlives_the_engines(host):
    served = host.attached("attached-memory")
    engine = host.engine().open(served)
    assert engine("all(put(store, chain('a')))")
    engine.end()
    assert host.engine().open(served)("hits(store, chain('a'))") == 8


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_signal_to_stop_flushes_and_ends_well(host, both, how):
    server = host.serve(both)
    store, dead = host.open(with_host(both, attach_only=True)), host.engine().open(both)
    assert all(put(store, chain("a", 100)))
    assert dead("all(put(store, chain('b', 100)))")
    dead.end()
    assert server.end(how) == 0
    store.flush()
    assert not (host.folder / "disk/kvtier-store/socket").exists()
    assert hits(host.open(both), chain("a", 100) + chain("b", 100)) == 200


def test_a_frozen_client_does_not_hold_up_stopping(host, both):
    server = host.serve(both)
    engine = host.engine().open(both)
    engine("put(store, ['a']); held = store.view(['a']), store.reserve(['b'], [1])")
    engine.freeze()
    assert server.end(signal.SIGTERM) == 0
    engine.thaw()
    assert engine("held[0][0].data == block('a') and hits(store, ['a'])") == 1


def test_a_second_server_says_why_it_cannot_serve(host, both):
    server = host.serve(both)
    second = serve("--config", host.save(both))
    assert second.returncode == 1
    assert re.search("another process owns the pool at .*/disk/.*--wait", second.stderr)
    assert host.open(both).stats()["owner_pid"] == server.pid


def test_a_waiting_server_takes_over_when_the_owner_goes(host, both):
    owner = host.engine().open(both)
    owner("put(store, chain('a'))")
    waiting, stopped = (host.start_server(both, "--wait") for _ in range(2))
    # It ignores SIGPIPE once it is ready for signals.
    eventually(lambda: int(status(stopped.pid, "SigIgn"), 16) >> (signal.SIGPIPE - 1) & 1)
    assert (stopped.end(signal.SIGTERM), stopped.stdout.read()) == (0, b"")
    owner("store.close()")
    waiting.await_serving()
    assert hits(host.open(both), chain("a")) == 8


def test_attach_only_runs_uncached_and_rides_out_a_restart(host, both):
    settings = with_host(both, attach_only=True)
    store = host.open(settings)
    hasty = host.open(with_storage(settings, timeouts={"call_s": 0.01}))
    for life in range(3):
        eventually(lambda: role(store) == "detached")
        assert store.stats()["notice"]
        assert (store.lookup(["0/0"]), store.get(["0/0"], [bytearray(1)])) == (0, [MISS])
        assert put(store, ["a"]) == [Status.REJECTED]
        assert not any([*store.view(["0/0"]), *store.reserve(["a"], [1])])
        assert hasty.remove(["0/0"])[0] in (Status.IO_ERROR, Status.TIMEOUT)
        with pytest.raises(kvtier.StoreError, match="owner"):
            hasty.clear()
        server = host.serve(both)
        eventually(lambda: role(store) == "attached")
        assert all(put(store, chain(life)))
        assert [hits(store, chain(earlier)) for earlier in range(life + 1)] == [8] * (life + 1)
        assert server.end(signal.SIGTERM) == 0
        store.flush()


@pytest.mark.parametrize("mode", ["attach_only", "auto_start"])
def test_a_server_can_be_given_the_engines_own_config(host, both, mode):
    settings = with_host(both, socket=str(host.folder / "new/socket"), **{mode: True})
    server = host.serve(settings)
    # An engine that knows only the directory finds it too.
    for engines in (settings, both):
        assert host.open(engines).stats()["owner_pid"] == server.pid


def test_a_detached_server_keeps_to_the_paths_of_its_config(host):
    file = host.save(config(memory_tier(), disk_tier("relative")))
    log = host.folder / "log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "kvtier", "serve", "--detach"]
        env = os.environ | {"KVTIER_CONFIG": file.name}
        subprocess.run(command, cwd=host.folder, env=env, stdout=output, check=True)
    eventually(lambda: servers_in(log))
    host.callback(end_server, *servers_in(log))
    assert [host.open(file).stats()["owner_pid"]] == servers_in(log)


def test_a_server_exits_when_idle_and_not_while_a_client_is_attached(host, both):
    owner = host.engine().open(both)
    store = host.open(with_host(both, attach_only=True))
    server = host.start_server(with_host(both, idle_exit_s=1.5), "--wait")
    owner.end()
    eventually(lambda: store.stats()["owner_pid"] == server.pid)
    assert all(put(store, chain("a")))
    time.sleep(1.7)
    assert role(store) == "attached"
    store.close()
    assert server.wait(PATIENCE_S) == 0
    assert b"idle" in server.stdout.read()
    assert hits(host.open(both), chain("a")) == 8


@pytest.fixture
def auto_log(host):
    """The log of the servers that engines start. They end after the engines."""
    log = host.folder / "disk/kvtier-store/socket.log"

    def end_all():
        while started := writers_of(log):
            for pid in started:
                end_server(pid)

    host.callback(end_all)
    return log


def test_eight_engines_start_one_server_which_outlives_them_until_idle(host, both, auto_log):
    settings = with_host(both, auto_start=True, idle_exit_s=2)
    engines = [host.engine() for _ in range(8)]
    at_once(engines, "None")
    stats = at_once(engines, "(store := kvtier.open(settings)).stats()", settings=settings)
    eventually(lambda: servers_in(auto_log))
    (server,) = servers_in(auto_log)
    assert {(its["role"], its["owner_pid"], its["notice"]) for its in stats} == {
        ("attached", server, "")
    }
    assert os.getsid(server) != os.getsid(0)
    assert not any(name.startswith("pipe:") for name in descriptors(server))
    for engine in engines:
        with pytest.raises(ChildProcessError):
            engine("os.waitpid(-1, os.WNOHANG)")
    assert engines[0]("all(put(store, chain('a')))")
    for engine in engines:
        engine.end()
    eventually(lambda: not writers_of(auto_log))
    assert "idle" in auto_log.read_text()
    assert hits(host.open(both), chain("a")) == 8


def test_an_engine_starts_another_server_when_the_first_dies(host, both, auto_log):
    store = host.open(with_host(both, auto_start=True))
    assert all(put(store, chain("a")))
    store.flush()
    end_server(first := store.stats()["owner_pid"])
    assert hits(store, chain("a")) == 8
    assert (role(store), store.stats()["owner_pid"] != first) == ("attached", True)


@pytest.mark.parametrize(
    ("executable", "message"),
    [
        ("no-such-program", "cannot run no-such-program: No such file.*host.executable"),
        ("/", "cannot run /: Permission denied"),
        ("false", "false.*status 1.*socket.log"),
    ],
)
def test_a_bad_executable_is_a_config_error(both, executable, message):
    with pytest.raises(kvtier.ConfigError, match=message):
        kvtier.open(with_host(both, auto_start=True, executable=executable))


def test_bad_arguments_and_configs_name_their_cause(host, both):
    (taken := host.folder / "taken").write_text("precious")
    (token := host.folder / "token").write_text("0123456789abcdef")
    tenants = [{"name": "t", "quota_gb": 0.01, "token_file": str(host.folder / "lost")}]
    configs = {
        "set host.socket": config(memory_tier()),
        'did you mean "capacity_gb"': config(memory_tier() | {"capcity_gb": 1}),
        "taken exists, and is not a socket": with_host(both, socket=str(taken)),
        "token_file .*lost": with_host(both, tenants=tenants, tenant_socket=f"{taken}.sock"),
        "only joins": as_tenant(host.folder / "socket", "t", token_file=str(token)),
    }
    cases = {message: ["--config", host.save(settings)] for message, settings in configs.items()}
    cases |= {
        "absent.yaml.*No such file": ["--config", host.folder / "absent.yaml"],
        "--config": ["--config"],
        "--wiat": ["--wiat"],
    }
    for message, arguments in cases.items():
        done = serve(*arguments)
        assert (done.returncode, done.stdout) == (2, ""), message
        assert re.search(message, done.stderr)
    assert taken.read_text() == "precious"

"""`umbp_master` and `umbp_standalone_server`, which become `kvtier master` and `kvtier serve`."""

import argparse
import os
import re
import socket
import subprocess
import sys
import threading
import time
from typing import NoReturn

from kvtier.__main__ import run_program
from kvtier._config import PYTHON
from kvtier._native import ConfigError, StoreError
from kvtier.umbp._external import TLS_FILES
from kvtier.umbp._session import exclusively
from kvtier.umbp._variables import (
    TABLE,
    Settings,
    list_of,
    path_of,
    private_folder,
    read_environment,
    translate,
    value_of,
)

_START_PATIENCE_S = 20.0
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_MASTER_FLAGS = {
    "--reaper-interval": "UMBP_REAPER_INTERVAL_SEC",
    "--hit-ttl": "UMBP_HIT_INDEX_TTL_SEC",
    "--hit-sweep": "UMBP_HIT_INDEX_GC_INTERVAL_SEC",
    "--shutdown": "UMBP_GRPC_SHUTDOWN_DEADLINE_SEC",
    "--placement": "UMBP_ROUTE_PUT_SELECT_ALGO",
    "--affinity": "UMBP_ROUTE_PUT_NODE_AFFINITY",
}
_MASTER_FILES = {
    "--token-file": "KVTIER_TOKEN_FILE",
    "--telemetry-token-file": "KVTIER_TELEMETRY_TOKEN_FILE",
    **{f"--tls-{key.removesuffix('_file')}": name for key, name in TLS_FILES.items()},
}


def _hand_over(text: str) -> str:
    """The path at which the next program finds `text`."""
    descriptor = os.memfd_create("kvtier", 0)
    os.write(descriptor, os.fsencode(text))
    return f"/proc/self/fd/{descriptor}"


def _choice(settings: Settings, name: str) -> str:
    value, choices = value_of(settings, name), TABLE[name].choices.split()
    if value and value not in choices:
        raise ConfigError(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    return value


def _timing_flags(settings: Settings) -> dict[str, object]:
    def number(name: str) -> int:
        return int(value_of(settings, name))

    ttl = number("UMBP_HEARTBEAT_TTL_SEC")
    expiry = ttl * number("UMBP_MAX_MISSED_HEARTBEATS")
    heartbeat = max(0.001, min(ttl / number("UMBP_HEARTBEAT_INTERVAL_DIVISOR"), expiry / 2))
    return {
        "--heartbeat": heartbeat,
        "--silence": max(ttl, 2 * heartbeat),
        "--expiry": expiry,
        "--engine-expiry": expiry,
        "--hit-batch-limit": min(number("UMBP_HIT_QUERY_MAX_BATCH"), 65536),
        "--index-shards": min(number("UMBP_MASTER_INDEX_SHARDS"), 4096),
    }


def _redis_flags(settings: Settings) -> list[str]:
    if _choice(settings, "UMBP_METADATA_BACKEND") != "redis":
        return []
    if value_of(settings, "UMBP_REDIS_CLUSTER") == "1":
        raise ConfigError("Redis Cluster is not supported; list servers in UMBP_REDIS_SHARD_URIS")
    servers = list_of(settings, "UMBP_REDIS_SHARD_URIS") or list_of(settings, "UMBP_REDIS_URI")
    flags = [f"--redis={re.sub('^(tcp://|(?!.*://))', 'redis://', one)}" for one in servers]
    flags.append(f"--redis-prefix=kvtier-{value_of(settings, 'UMBP_REDIS_NAMESPACE')}")
    flags.append(
        f"--redis-timeout={int(value_of(settings, 'UMBP_REDIS_SOCKET_TIMEOUT_MS')) / 1000}"
    )
    if "UMBP_REDIS_PASSWORD" in settings:
        flags.append(f"--redis-password-file={_hand_over(settings['UMBP_REDIS_PASSWORD'])}")
    return flags


def master_flags(settings: Settings, listen: str = "", metrics_port: int = 9091) -> list[str]:
    tls = _choice(settings, "KVTIER_TLS")
    reaches_out = tls == "off" or "KVTIER_TLS_CERT" in settings
    if tls and not reaches_out:
        raise ConfigError("TLS needs KVTIER_TLS_CA, KVTIER_TLS_CERT and KVTIER_TLS_KEY")
    listen = listen or settings.get("UMBP_MASTER_LISTEN", "")
    listen = listen or ("0.0.0.0:50051" if reaches_out else "127.0.0.1:50051")
    if not reaches_out and ":" in listen and not _LOOPBACK.fullmatch(listen):
        raise ConfigError(
            f"{listen} is beyond loopback, so set KVTIER_TLS_CA, KVTIER_TLS_CERT and "
            "KVTIER_TLS_KEY, or KVTIER_TLS=off on a trusted fabric"
        )
    values = {"--listen": listen} | _timing_flags(settings)
    values |= {flag: value_of(settings, name) for flag, name in _MASTER_FLAGS.items()}
    for flag, name in _MASTER_FILES.items():
        if name in settings and not (tls == "off" and flag.startswith("--tls")):
            values[flag] = path_of(settings, name)
    host = listen.rpartition(":")[0] if "--telemetry-token-file" in values else "127.0.0.1"
    if (telemetry := settings.get("KVTIER_TELEMETRY", f"{host}:{metrics_port}")) != "off":
        values["--telemetry"] = telemetry
    switches = {"off": ["--trusted-fabric"], "mutual": ["--tls-mutual"]}.get(tls, [])
    return [f"{flag}={value}" for flag, value in values.items()] + switches + _redis_flags(settings)


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), 1.0).close()
    except (OSError, OverflowError, ValueError):
        return False
    return True


def start_master_if_asked(settings: Settings) -> None:
    """It is left running, since other nodes may come to depend on it."""
    masters = list_of(settings, "UMBP_MASTER_ADDRESS")
    if not masters or value_of(settings, "UMBP_MASTER_AUTO_START") != "1":
        return
    log = private_folder(make=True) / "master.log"
    with exclusively(log.with_suffix(".lock")):
        if any(map(_answers, masters)):
            return
        own = [PYTHON, "-c", f"from {__name__} import master; master()"]
        command = [settings["UMBP_MASTER_BIN"]] if "UMBP_MASTER_BIN" in settings else own
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, settings.get("UMBP_MASTER_LISTEN", masters[0])],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, name="kvtier-master", daemon=True).start()
        log.with_suffix(".pid").write_text(f"{process.pid}\n")
        deadline = time.monotonic() + _START_PATIENCE_S
        while not any(map(_answers, masters)):
            if process.returncode is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace").strip()[-500:]
                raise StoreError(
                    f"no master answers at {masters[0]}, and starting one gave: {said}"
                )
            time.sleep(0.02)


def _refuse(parser: argparse.ArgumentParser, error: Exception) -> NoReturn:
    print(f"{parser.prog}: {error}", file=sys.stderr)
    sys.exit(2 if isinstance(error, ConfigError) else 1)


def master() -> NoReturn:
    parser = argparse.ArgumentParser("umbp_master", description="Runs `kvtier master`.")
    parser.add_argument("listen", nargs="?", default="", help="HOST:PORT [port 50051]")
    parser.add_argument("metrics_port", nargs="?", type=int, default=9091, help="[9091]")
    arguments = parser.parse_args()
    try:
        flags = master_flags(read_environment(), arguments.listen, arguments.metrics_port)
    except ConfigError as error:
        _refuse(parser, error)
    run_program(["master", *flags])


def standalone_server() -> NoReturn:
    parser = argparse.ArgumentParser("umbp_standalone_server", description="Runs `kvtier serve`.")
    parser.add_argument("address", nargs="?", help="unix://PATH [$UMBP_STANDALONE_ADDRESS]")
    address, settings = parser.parse_args().address, read_environment()
    usual = f"unix:///run/umbp/standalone/{settings.get('UMBP_NODE_ID', 'node0')}.grpc.sock"
    settings["UMBP_STANDALONE_ADDRESS"] = address or settings.get("UMBP_STANDALONE_ADDRESS", usual)
    try:
        config, _ = translate(settings, server=True)
        start_master_if_asked(settings)
    except (ConfigError, StoreError, OSError) as error:
        _refuse(parser, error)
    run_program(["serve", "--config", _hand_over(str(config))])

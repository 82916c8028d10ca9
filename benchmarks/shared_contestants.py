"""Those who race in bench_shared.py."""

import contextlib
import dataclasses
import os
import socket
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
import numpy as np
from botocore.config import Config

import kvtier

KEYS_PER_CALL = 128
_LIFEBOAT_THREADS = 8  # Its engine.io_workers.
_BOTO3_THREADS = 64  # As many as kvtier has.

Move = Callable[[list[str], np.ndarray], object]


@dataclasses.dataclass
class Contestant:
    """Each call takes one batch of keys, with a row of memory for each."""

    put: Move
    get: Move
    lookup: Callable[[list[str]], int] | None
    flush: Callable[[], object] = lambda: None
    prepare: Callable[[str, list[str], np.ndarray], object] = lambda *_: None  # It is not timed.


def ours(cleanup: contextlib.ExitStack, tier: dict[str, Any]) -> Contestant:
    """One host writes, and another, which has not seen the blocks, looks them up and reads."""

    def open_host(name: str) -> kvtier.Store:
        tiers = [tier | {"name": name, "enabled": True}]
        # The others have no deadlines either.
        fixed = {"fallback_local": {"enabled": False}, "timeouts": {"call_s": 60}}
        return cleanup.enter_context(kvtier.open({"storage": {"tiers": tiers, **fixed}}))

    writer, reader = open_host("writer"), open_host("reader")

    def checked(move: Callable[..., list[kvtier.Status]]) -> Move:
        def run(keys: list[str], rows: np.ndarray) -> None:
            statuses = move(keys, list(rows))
            assert all(statuses), set(statuses)

        return run

    return Contestant(checked(writer.put), checked(reader.get), reader.lookup, writer.flush)


def _threaded(
    cleanup: contextlib.ExitStack,
    count: int,
    put: Callable[[str, np.ndarray], object],
    get: Callable[[str, np.ndarray], object],
    has: Callable[[str], object],
) -> Contestant:
    threads = cleanup.enter_context(ThreadPoolExecutor(count))
    return Contestant(
        lambda keys, rows: list(threads.map(put, keys, rows)),
        lambda keys, rows: list(threads.map(get, keys, rows)),
        lambda keys: sum(map(bool, threads.map(has, keys))),
    )


def lifeboat(cleanup: contextlib.ExitStack, tier: dict[str, Any]) -> Contestant:
    """Its tier class, with the hash that its store adds, and none of the store's other work."""
    sys.path.append(str(Path(__file__).parents[1] / "build/peers/lifeboat"))
    from lifeboat_cache.core import content_hash
    from lifeboat_cache.storage.filesystem import NFSTier
    from lifeboat_cache.storage.s3 import S3Tier

    if tier["type"] == "s3":
        boto3.setup_default_session()  # The last one has another server's keys.
        store = S3Tier("s3", tier["bucket"], endpoint_url=tier["endpoint_url"])
    else:
        store = NFSTier("nfs", tier["path"], tier["mount"])
    hash_bytes = len(content_hash(b""))

    def put(key: str, row: np.ndarray) -> None:
        store.put(key, content_hash(row.data, parallel=False) + row.data)

    def get(key: str, row: np.ndarray) -> None:
        assert store.get_into(key, row.data, hash_bytes) == content_hash(row.data, parallel=False)

    return _threaded(cleanup, _LIFEBOAT_THREADS, put, get, store.contains)


def boto3_pool(cleanup: contextlib.ExitStack, tier: dict[str, Any]) -> Contestant:
    """With every checksum and payload signature turned off."""
    options = Config(
        max_pool_connections=_BOTO3_THREADS,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={"payload_signing_enabled": False},
    )
    client = boto3.Session().client("s3", endpoint_url=tier["endpoint_url"], config=options)

    def put(key: str, row: np.ndarray) -> None:
        client.put_object(Bucket=tier["bucket"], Key=key, Body=row.tobytes())

    def get(key: str, row: np.ndarray) -> None:
        row.data[:] = client.get_object(Bucket=tier["bucket"], Key=key)["Body"].read()

    def has(key: str) -> object:
        return client.head_object(Bucket=tier["bucket"], Key=key)

    return _threaded(cleanup, _BOTO3_THREADS, put, get, has)


def sockets(
    cleanup: contextlib.ExitStack, tier: dict[str, Any], sign: Callable[..., dict], count: int
) -> Contestant:
    """The ceiling of S3: requests that were signed beforehand, on bare sockets."""
    address = tier["endpoint_url"].removeprefix("http://")
    threads = cleanup.enter_context(ThreadPoolExecutor(count))
    connections: list[socket.socket] = []
    heads: dict[str, bytes] = {}
    opened = 0.0

    def close() -> None:
        while connections:
            connections.pop().close()

    def prepare(action: str, keys: list[str], rows: np.ndarray) -> None:
        nonlocal opened
        method = {"put": "PUT", "get": "GET", "lookup": "HEAD"}[action]
        headers = {"host": address, "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
        headers |= {"content-length": str(rows.shape[1])} if method == "PUT" else {}
        for key in keys:
            target = f"/{tier['bucket']}/{key}"
            lines = [f"{name}: {value}" for name, value in sign(method, target, headers).items()]
            heads[key] = "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode()
        if time.monotonic() - opened > 10:  # The server closes those that are idle for long.
            close()
            opened = time.monotonic()
            for _ in range(count):
                connections.append(socket.create_connection(tuple(address.split(":"))))
                connections[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def exchange(keys: list[str], sent: Sequence[Any], received: Sequence[Any]) -> int:
        def share(thread: int) -> None:
            connection = connections[thread]
            for index in range(thread, len(keys), count):
                connection.sendmsg([heads[keys[index]], sent[index]])
                answer = b""
                while b"\r\n\r\n" not in answer:
                    answer += (more := connection.recv(2048))
                    assert more
                assert answer.startswith(b"HTTP/1.1 200"), answer
                start, into = answer.partition(b"\r\n\r\n")[2], memoryview(received[index])
                if len(into):
                    into[: len(start)] = start
                    connection.recv_into(into[len(start) :], 0, socket.MSG_WAITALL)

        list(threads.map(share, range(min(count, len(keys)))))
        return len(keys)

    cleanup.callback(close)
    return Contestant(
        lambda keys, rows: exchange(keys, rows, [b""] * len(keys)),
        lambda keys, rows: exchange(keys, [b""] * len(keys), rows),
        lambda keys: exchange(keys, [b""] * len(keys), [b""] * len(keys)),
        prepare=prepare,
    )


def one_file(cleanup: contextlib.ExitStack, folder: Path) -> Contestant:
    """The ceiling of a directory: a file for each call, moved by 16 threads with O_DIRECT."""
    folder.mkdir()
    threads = cleanup.enter_context(ThreadPoolExecutor(16))

    def mover(call: Callable[..., int]) -> Move:
        def move(keys: list[str], rows: np.ndarray) -> None:
            data, step = rows.reshape(-1), 1 << 20
            file = os.open(folder / keys[0], os.O_RDWR | os.O_CREAT | os.O_DIRECT)
            if call is os.pwritev:
                os.posix_fallocate(file, 0, data.nbytes)
            offsets = range(0, data.nbytes, step)
            list(threads.map(lambda at: call(file, [data[at : at + step]], at), offsets))
            os.close(file)

        return move

    return Contestant(mover(os.pwritev), mover(os.preadv), None)

"""Calls to a cluster's masters, over grpcio."""

import functools
import ipaddress
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from kvtier import _native
from kvtier._native import ConfigError, StoreError

try:
    import grpc
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
except ImportError as error:
    raise ImportError("kvtier.cluster needs: pip install 'kvtier[cluster]'") from error

TlsLike: TypeAlias = Mapping[str, Any] | Literal[False] | None

PROTO_DIR = Path(_native.__file__).parent / "proto"
_VERSION = "1"
# What a master gets for a call that another could take.
_PATIENCE_S = 1.0
_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.service_config_disable_resolution": 1,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.min_reconnect_backoff_ms": 2000,
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": 2000,
    "grpc.max_receive_message_length": -1,
}
_Code = grpc.StatusCode
_MISUSE = {_Code.INVALID_ARGUMENT, _Code.RESOURCE_EXHAUSTED}
_REFUSALS = {_Code.UNAUTHENTICATED, _Code.FAILED_PRECONDITION, _Code.UNIMPLEMENTED}


@functools.cache
def _descriptors() -> Any:
    file = PROTO_DIR / "descriptors.binpb"
    if not file.exists():
        raise ConfigError("this kvtier was built without the cluster; `kvtier master` says why")
    # A pool of our own, since the program may load these files into the default one.
    pool = descriptor_pool.DescriptorPool()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(file.read_bytes()).file:
        pool.Add(proto)
    return pool


@functools.cache
def _messages(method: str) -> tuple[Any, Any]:
    found = _descriptors().FindMethodByName(f"kvtier.cluster.v1.{method.replace('/', '.')}")
    make = message_factory.GetMessageClass
    return make(found.input_type), make(found.output_type)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _open(address: str, tls: TlsLike) -> Any:
    parts = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[2]) < 65536:
        raise ConfigError(f"a master is HOST:PORT, and {address!r} is not")
    target, options = f"dns:///{address}", list[tuple[str, object]](_OPTIONS.items())
    if tls is None and not _is_loopback(parts[1]):
        raise ConfigError(
            f"{parts[1]} is beyond loopback, so it needs tls, or tls=False on a trusted fabric"
        )
    if tls is None or tls is False:
        return grpc.insecure_channel(target, options)
    files = ("ca_file", "key_file", "cert_file")
    if not isinstance(tls, Mapping) or tls.keys() - {*files, "server_name", "mutual"}:
        raise ConfigError("tls is False, or a mapping of ca_file, cert_file, key_file, server_name")
    try:
        ca, key, cert = (
            Path(tls[name]).expanduser().read_bytes() if name in tls else None for name in files
        )
    except OSError as error:
        raise ConfigError(f"tls: {error}") from None
    if bool(key) != bool(cert):
        raise ConfigError("tls: cert_file and key_file go together")
    if tls.get("server_name"):
        options.append(("grpc.ssl_target_name_override", tls["server_name"]))
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(ca, key, cert), options)


class Channel:
    """Speaks to one master at a time, and moves on when it fails. Thread-safe."""

    def __init__(
        self,
        masters: Sequence[str],
        token_file: str | os.PathLike[str] | None,
        tls: TlsLike,
        timeout_s: float,
    ) -> None:
        if not masters:
            raise ConfigError("there is no master to dial")
        if not timeout_s > 0:
            raise ConfigError(f"timeout_s is {timeout_s}, but must be above 0")
        _descriptors()
        self._links = [(address, _open(address, tls)) for address in masters]
        file = Path(token_file).expanduser() if token_file else ""
        self._token = _native.TokenFile.follow(os.fsencode(file))
        self._timeout_s = timeout_s
        self._current = 0

    def call(self, method: str, /, **fields: object) -> Any:
        """`method` is such as "Router/MatchBlocks"."""
        request_type, reply_type = _messages(method)
        request = request_type(**fields).SerializeToString()
        metadata = ("kvtier-token-bin", self._token.current()), ("kvtier-version", _VERSION)
        deadline = time.monotonic() + self._timeout_s
        first, count = self._current, len(self._links)
        failures, refused = [], False
        for step in range(count):
            index = (first + step) % count
            address, link = self._links[index]
            left = deadline - time.monotonic()
            limit = left if step == count - 1 else min(_PATIENCE_S, left / 2)
            send = link.unary_unary(f"/kvtier.cluster.v1.{method}", None, reply_type.FromString)
            try:
                reply = send(request, timeout=limit, metadata=metadata)
            except grpc.RpcError as error:
                if error.code() in _MISUSE:
                    raise ValueError(error.details()) from None
                refused |= error.code() in _REFUSALS
                failures.append(f"the master at {address}: {error.details()}")
            else:
                self._current = index
                return reply
        raise (ConfigError if refused else StoreError)("; ".join(failures))

    def close(self) -> None:
        for _, link in self._links:
            link.close()

"""What a request router, or an engine behind one, asks of a cluster's master."""

import contextlib
import dataclasses
import enum
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from kvtier._namespace import NamespaceLike, name_or_fields
from kvtier._native import ConfigError, StoreError
from kvtier.cluster._channel import PROTO_DIR, Channel, TlsLike

__all__ = [
    "MAX_BATCH",
    "PROTO_DIR",
    "Client",
    "Engine",
    "Match",
    "Node",
    "Prefix",
    "Tier",
    "UnknownIdError",
]

Key: TypeAlias = str | bytes

MAX_BATCH = 65536
"""The most hashes in a match, or keys in a chain. Reports and revocations may have any number."""


class Tier(enum.IntEnum):
    GPU = 1
    MEMORY = 2
    DISK = 3


class UnknownIdError(StoreError):
    """The id is neither a node's nor registered, or another process has taken it."""


@dataclasses.dataclass(frozen=True)
class Node:
    """A node, as it last reported."""

    node_id: str
    address: str
    tags: dict[str, str]
    blocks: int
    used_bytes: int
    capacity_bytes: int
    storage_only: bool
    draining: bool
    silent_s: float


@dataclasses.dataclass(frozen=True)
class Engine:
    """A registered id."""

    node_id: str
    address: str
    tags: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Match:
    """The blocks of a query that the engines of one id hold."""

    node_id: str
    address: str
    hashes_by_tier: dict[Tier, list[Key]]


@dataclasses.dataclass(frozen=True)
class Prefix:
    """How much of a chain one node's store has, in any tier and without its disks."""

    node_id: str
    address: str
    blocks: int
    memory_blocks: int


@dataclasses.dataclass
class _Registration:
    profile: dict[str, Any]
    on_lost: Callable[[], object] | None
    session: int
    ended: threading.Event = dataclasses.field(default_factory=threading.Event)
    # Keeps a renewal from reviving an id that is being given up.
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


def _listed(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, str | bytes):
        raise TypeError("pass a list of keys, not one key")
    return list(keys)


def _encoded(keys: Iterable[Key]) -> list[bytes]:
    return [key.encode() if isinstance(key, str) else key for key in _listed(keys)]


def _query(keys: Iterable[Key]) -> list[bytes]:
    encoded = _encoded(keys)
    if len(encoded) > MAX_BATCH:
        raise ValueError(f"the call names {len(encoded)} blocks, but the limit is {MAX_BATCH}")
    return encoded


class Client:
    """A connection to a cluster's masters. Thread-safe.

    `token_file` and `tls` are as in a config's `cluster` section. A call raises StoreError if no
    master answers within `timeout_s`, ConfigError if the token or the version is refused, and
    ValueError for a bad request.
    """

    def __init__(
        self,
        masters: str | Sequence[str] = "127.0.0.1:15558",
        *,
        token_file: str | os.PathLike[str] | None = None,
        tls: TlsLike = None,
        timeout_s: float = 2.0,
    ) -> None:
        addresses = [masters] if isinstance(masters, str) else masters
        self._channel = Channel(addresses, token_file, tls, timeout_s)
        self._registrations: dict[str, _Registration] = {}

    def __enter__(self) -> "Client":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives up its ids. Any that the master does not hear of will expire."""
        for node_id in list(self._registrations):
            with contextlib.suppress(StoreError, ConfigError):
                self.unregister(node_id)
        self._channel.close()

    def register(
        self,
        node_id: str,
        address: str = "",
        *,
        tags: Mapping[str, str] | None = None,
        displace: bool = False,
        on_lost: Callable[[], object] | None = None,
    ) -> None:
        """Takes an id that has no storage, and keeps it alive from a thread.

        `displace` takes it from an earlier process. `on_lost` is called, on another thread,
        whenever the master has lost the id's blocks, which must then be reported again.
        """
        peer = {"id": node_id, "address": address, "incarnation": secrets.randbits(64)}
        profile = {"peer": peer, "tags": dict(tags or {})}
        reply = self._channel.call("Router/Register", profile=profile, displace=displace)
        if reply.HasField("holder"):
            raise StoreError(f"the id {node_id!r} is in use, at {reply.holder.address!r}")
        if earlier := self._registrations.get(node_id):
            earlier.ended.set()
        registration = self._registrations[node_id] = _Registration(profile, on_lost, reply.session)
        renewal = registration, min(1.0, reply.expiry_ms / 4000)
        threading.Thread(
            target=self._keep_alive, args=renewal, name="kvtier-id", daemon=True
        ).start()

    def _keep_alive(self, registration: _Registration, interval_s: float) -> None:
        while not registration.ended.wait(interval_s):
            with contextlib.suppress(StoreError, ConfigError):
                self._renew(registration)

    def _renew(self, registration: _Registration) -> None:
        with registration.lock:
            if registration.ended.is_set():
                return
            reply = self._channel.call("Router/Register", profile=registration.profile)
            if reply.HasField("holder"):
                raise UnknownIdError(
                    f"the id {reply.holder.id!r} has been taken, at {reply.holder.address!r}"
                )
            lost, registration.session = reply.session != registration.session, reply.session
        if lost and registration.on_lost:
            # In a thread of its own, so that neither its time nor its failure costs the id.
            threading.Thread(target=registration.on_lost, daemon=True).start()

    def unregister(self, node_id: str) -> None:
        """Gives up an id that this client registered, with its blocks."""
        if registration := self._registrations.pop(node_id, None):
            with registration.lock:
                registration.ended.set()
            self._channel.call("Master/Leave", caller=registration.profile["peer"])

    def report(self, node_id: str, hashes: Iterable[Key], tier: Tier) -> None:
        """Says that an engine holds these blocks itself."""
        self._change("ReportBlocks", node_id, Tier(tier), hashes)

    def revoke(self, node_id: str, hashes: Iterable[Key], tier: Tier) -> None:
        self._change("RevokeBlocks", node_id, Tier(tier), hashes)

    def revoke_all(self, node_id: str, tier: Tier | None = None) -> None:
        self._change("RevokeAll", node_id, None if tier is None else Tier(tier), [])

    def _change(self, method: str, node_id: str, tier: Tier | None, hashes: Iterable[Key]) -> None:
        encoded = _encoded(hashes)
        own = self._registrations.get(node_id)
        incarnation = own.profile["peer"]["incarnation"] if own else 0
        fields = {"id": node_id, "incarnation": incarnation, "tier": tier}
        for start in range(0, len(encoded) or 1, MAX_BATCH):
            batch = encoded[start : start + MAX_BATCH]
            reply = self._channel.call(f"Router/{method}", hashes=batch, **fields)
            if own and not reply.known:
                self._renew(own)
                reply = self._channel.call(f"Router/{method}", hashes=batch, **fields)
            if not reply.known:
                raise UnknownIdError(f"the master knows no {node_id!r}; register it first")

    def nodes(self) -> list[Node]:
        """By id, with those that are silent and have yet to expire."""
        return [
            Node(
                node.profile.peer.id,
                node.profile.peer.address,
                dict(node.profile.tags),
                node.blocks,
                node.load.used_bytes,
                node.load.capacity_bytes,
                node.profile.storage_only,
                node.load.draining,
                node.silent_ms / 1000,
            )
            for node in self._channel.call("Master/ListNodes").nodes
        ]

    def engines(self) -> list[Engine]:
        """The ids that any client has registered, in order."""
        listed = self._channel.call("Router/ListEngines").engines
        return [Engine(one.peer.id, one.peer.address, dict(one.tags)) for one in listed]

    def match(self, hashes: Iterable[Key], *, count_hits: bool = False) -> list[Match]:
        """Which engines hold which of these. `count_hits` adds one for each that any holds."""
        asked = _listed(hashes)
        reply = self._channel.call(
            "Router/MatchBlocks", hashes=_query(asked), count_hits=count_hits
        )
        matches = []
        for match in reply.matches:
            lists = zip(Tier, (match.gpu, match.memory, match.disk), strict=True)
            by_tier = {tier: [asked[i] for i in indices] for tier, indices in lists if indices}
            matches.append(Match(match.peer.id, match.peer.address, by_tier))
        return matches

    def hit_counts(self, hashes: Iterable[Key]) -> list[int]:
        """One for each. The master takes 4,096 at a time, unless its flags say otherwise."""
        return list(self._channel.call("Router/HitCounts", hashes=_query(hashes)).counts)

    def longest_prefixes(
        self, keys: Iterable[Key], namespace: NamespaceLike = "", *, tenant: str = ""
    ) -> list[Prefix]:
        """The nodes whose stores have the start of a chain, the longest first."""
        parts = name_or_fields(namespace)
        scope: dict[str, object]
        if isinstance(parts, str):
            scope = {"name": parts.encode()}
        else:
            scope = {"mapping": {"fields": dict(parts)}}
        reply = self._channel.call("Router/MatchPrefix", tenant=tenant, keys=_query(keys), **scope)
        return [Prefix(m.peer.id, m.peer.address, m.blocks, m.memory_blocks) for m in reply.matches]

"""UMBP's calls about the blocks that engines hold themselves, over kvtier.cluster."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kvtier._native import StoreError
from kvtier.umbp._enums import UMBPTierType
from kvtier.umbp._variables import Settings, path_of, read_environment

if TYPE_CHECKING:
    from kvtier.cluster import Client
    from kvtier.cluster._channel import Channel

TLS_FILES = {
    "ca_file": "KVTIER_TLS_CA",
    "cert_file": "KVTIER_TLS_CERT",
    "key_file": "KVTIER_TLS_KEY",
}


@dataclasses.dataclass
class UMBPExternalKvMatch:
    node_id: str = ""
    peer_address: str = ""
    hashes_by_tier: dict[UMBPTierType, list[str]] = dataclasses.field(default_factory=dict)

    def matched_hash_count(self) -> int:
        return len(set[str]().union(*self.hashes_by_tier.values()))


UMBPExternalKvNodeMatch = UMBPExternalKvMatch


@dataclasses.dataclass
class UMBPExternalKvHitCountEntry:
    hash: str = ""
    hit_count_total: int = 0


def dial(masters: Sequence[str], settings: Settings) -> "Client":
    from kvtier.cluster import Client  # It needs gRPC, which an engine without a master does not.

    tls = {key: path_of(settings, name) for key, name in TLS_FILES.items() if name in settings}
    if "KVTIER_TLS_SERVER_NAME" in settings:
        tls["server_name"] = settings["KVTIER_TLS_SERVER_NAME"]
    token_file = path_of(settings, "KVTIER_TOKEN_FILE")
    trusted = settings.get("KVTIER_TLS") == "off"
    return Client(masters, token_file=token_file, tls=False if trusted else tls or None)


@contextlib.contextmanager
def _failing_as(call: str) -> Iterator[None]:
    try:
        yield
    except (StoreError, ValueError) as error:
        raise RuntimeError(f"{call} failed: {error}") from None


@contextlib.contextmanager
def _changing(call: str, node_id: str, hashes: Sequence[str] | None = None) -> Iterator[None]:
    from kvtier.cluster import UnknownIdError

    # UMBP's master drops what an unknown node says, and calls that a success.
    with _failing_as(call), contextlib.suppress(UnknownIdError):
        if not node_id or (hashes is not None and not hashes):
            raise ValueError("it needs a node id, and at least one hash")
        yield


def _tier(tier: UMBPTierType) -> Any:
    return int(tier)  # kvtier.cluster.Tier has the same values, less Unknown.


class UMBPMasterClient:
    """Each call raises RuntimeError if it fails. A registration is renewed until it is given up."""

    def __init__(self, master_address: str, node_id: str = "", node_address: str = "") -> None:
        with _failing_as("Connect"):
            masters = [address.strip() for address in master_address.split(",")]
            self._client = dial(masters, read_environment())
        self._node_id, self._node_address = node_id, node_address
        self._registered = False
        self._pid = os.getpid()

    def __del__(self) -> None:
        if getattr(self, "_pid", None) == os.getpid():
            self._client.close()

    def register_self(
        self, tier_capacities: Mapping[UMBPTierType, tuple[int, int]] | None = None
    ) -> None:
        """The capacities are not used, since no put goes to an id that has no node."""
        with _failing_as("RegisterSelf"):
            self._client.register(self._node_id, self._node_address)
        self._registered = True

    def unregister_self(self) -> None:
        self._registered = False
        with _failing_as("UnregisterSelf"):
            self._client.unregister(self._node_id)

    def is_registered(self) -> bool:
        return self._registered

    def report_external_kv_blocks(
        self, node_id: str, hashes: Sequence[str], tier: UMBPTierType
    ) -> None:
        with _changing("ReportExternalKvBlocks", node_id, hashes):
            self._client.report(node_id, hashes, _tier(tier))

    def revoke_external_kv_blocks(
        self, node_id: str, hashes: Sequence[str], tier: UMBPTierType
    ) -> None:
        with _changing("RevokeExternalKvBlocks", node_id, hashes):
            self._client.revoke(node_id, hashes, _tier(tier))

    def revoke_all_external_kv_blocks_at_tier(self, node_id: str, tier: UMBPTierType) -> None:
        with _changing("RevokeAllExternalKvBlocksAtTier", node_id):
            self._client.revoke_all(node_id, _tier(tier))

    def match_external_kv(
        self, hashes: Sequence[str], count_as_hit: bool = False
    ) -> list[UMBPExternalKvMatch]:
        with _failing_as("MatchExternalKv"):
            matches = self._client.match(hashes, count_hits=count_as_hit)
        return [
            UMBPExternalKvMatch(
                match.node_id,
                match.address,
                {
                    UMBPTierType(tier): list(map(str, held))
                    for tier, held in match.hashes_by_tier.items()
                },
            )
            for match in matches
        ]

    def get_external_kv_hit_counts(
        self, hashes: Sequence[str]
    ) -> list[UMBPExternalKvHitCountEntry]:
        with _failing_as("GetExternalKvHitCounts"):
            counts = dict(zip(hashes, self._client.hit_counts(hashes), strict=True))
        return [UMBPExternalKvHitCountEntry(*entry) for entry in counts.items() if entry[1]]


class Reporter(UMBPMasterClient):
    """One engine's line to its master. `node_id` is its own, or its node's."""

    def __init__(
        self, masters: str, node_id: str, address: str, tags: Sequence[str], *, is_node: bool
    ) -> None:
        super().__init__(masters, node_id, address)
        self._tags = dict(tag.partition("=")[::2] for tag in tags)
        self._is_node, self._reported = is_node, False
        self._lock = threading.Lock()

    @property
    def channel(self) -> "Channel":
        return self._client._channel

    def claim_id(self) -> str:
        """Most engines never report, so only now is the id taken, perhaps from a dead one."""
        with self._lock, _failing_as("RegisterSelf"):
            if not self._reported and not self._is_node:
                self._client.register(
                    self._node_id, self._node_address, tags=self._tags, displace=True
                )
            self._reported = True
        return self._node_id

    def close(self) -> None:
        with contextlib.suppress(StoreError, ValueError):
            if self._reported and self._is_node:
                self._client.revoke_all(self._node_id)
        self._client.close()

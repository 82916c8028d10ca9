"""What the connector's two halves tell each other, through vLLM's own channels."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

if TYPE_CHECKING:
    from vllm.lora.request import LoRARequest


@dataclasses.dataclass(frozen=True)
class Scope:
    """What a block's key holds beside its hash and its shard."""

    salt: bytes  # Of a fixed length.
    lora: "LoRARequest | None" = None
    lora_fingerprint: str | None = None

    def keys(self, shard: int, hashes: Sequence[bytes]) -> list[bytes]:
        prefix = self.salt + shard.to_bytes(2, "big")
        return [prefix + block_hash for block_hash in hashes]

    @staticmethod
    def hash_of(key: bytes) -> bytes:
        return key[SALT_BYTES + 2 :]


SALT_BYTES = 16


@dataclasses.dataclass(frozen=True)
class Job:
    """A run of one request's blocks, which every rank loads or saves."""

    number: int
    request_id: str
    scope: Scope
    parent: bytes | None
    hashes: list[bytes]
    pages: list[int]


@dataclasses.dataclass
class Greeting(KVConnectorHandshakeMetadata):
    """From each rank, once its engine is ready."""

    host: str
    layout: str = ""
    shard: int = 0  # Ranks whose pages are identical have the same one.
    problem: str | None = None


@dataclasses.dataclass
class Step(KVConnectorMetadata):
    """From the scheduler, with each step."""

    namespace: dict[str, str] | None
    loads: list[Job]
    saves: list[Job]


@dataclasses.dataclass
class Report(KVConnectorWorkerMetadata):
    """From the ranks: for each job that one has ended, how many leading blocks it moved."""

    ended: list[tuple[int, int]]
    problem: str | None = None  # Why the engine must go on uncached.

    def aggregate(self, other: "Report") -> "Report":
        return Report(self.ended + other.ended, self.problem or other.problem)


def this_host() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()

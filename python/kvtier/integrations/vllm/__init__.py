"""Adapters for vLLM. Each is imported on first use, so that neither needs what the other does."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kvtier.integrations.vllm.connector import KVTierConnector

__all__ = ["KVTierConnector"]


def __getattr__(name: str) -> object:
    if name == "KVTierConnector":
        from kvtier.integrations.vllm.connector import KVTierConnector

        return KVTierConnector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

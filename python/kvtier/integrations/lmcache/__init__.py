"""kvtier as a native L2 plug-in of `lmcache server`. See docs/lmcache.md."""

from kvtier.integrations.lmcache.connector import KVTierConnector

__all__ = ["KVTierConnector"]

"""Several hosts in one process, around a shared tier in a directory."""

import itertools

from support import config

POLL_S = 0.05
_hosts = itertools.count()


def nfs_tier(path, **settings):
    """The root is a mount point, so any folder will do."""
    where = {"mount": "/", "path": str(path)}
    return {"name": "nfs", "type": "nfs", "enabled": True, **where, **settings}


def on_new_host(*tiers, **settings):
    """A config that shares no pool with another, unless they name the same disk."""
    usual = {"shared_poll_s": POLL_S, "recovery_wait_s": 60 + next(_hosts)}
    return config(*tiers, **(usual | settings))


def tier_of(store, name):
    return next(tier for tier in store.stats()["tiers"] if tier["name"] == name)


def blocks_in(store):
    return {tier["name"]: tier["blocks"] for tier in store.stats()["tiers"]}


def objects_in(path, folder="blocks"):
    return sorted(
        file for file in (path / "kvtier-objects-1" / folder).rglob("*") if file.is_file()
    )

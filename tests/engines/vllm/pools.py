"""Pools for the connector's tests, and ways to harm them."""

import contextlib
import subprocess

import yaml

from kvtier._config import PROGRAM


def pool_config(folder, *, memory_mib=64, disk_mib=128, call_s=60, **host):
    tiers = [{"name": "dram", "type": "memory", "capacity_gb": memory_mib / 1024}]
    disk = {"name": "disk", "type": "nvme", "path": str(folder), "min_free_gb": 0}
    tiers = tiers[: bool(memory_mib)] + [disk | {"capacity_gb": disk_mib / 1024}][: bool(disk_mib)]
    storage = {
        "tiers": [tier | {"enabled": True} for tier in tiers],
        "fallback_local": {"enabled": False},
        "timeouts": {"call_s": call_s},
    }
    return {"storage": storage, "host": host}


def transfer_config(config):
    """The value of --kv-transfer-config."""
    return {
        "kv_connector": "KVTierConnector",
        "kv_connector_module_path": "kvtier.integrations.vllm",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"config": config},
    }


@contextlib.contextmanager
def served(config, folder):
    """Runs `kvtier serve`, and stops it cleanly if it is still alive."""
    file = folder / "served.yaml"
    file.write_text(yaml.safe_dump(config | {"host": config["host"] | {"attach_only": False}}))
    with subprocess.Popen(
        [PROGRAM, "serve", "--config", file, "--telemetry=off"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert b"is serving" in server.stdout.readline()
            yield server
        finally:
            server.terminate()
            try:
                server.wait(30)
            finally:
                server.kill()


def blocks_file(folder):
    return folder / "kvtier-store" / "blocks"


def damage(folder, sample):
    """Overwrites the bytes `sample` where a disk tier in `folder` has them."""
    with blocks_file(folder).open("r+b") as file:
        offset = file.read().index(sample)
        file.seek(offset)
        file.write(b"\xff" * len(sample))

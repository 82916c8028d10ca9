"""UMBP's backend policies, in both dialects."""

import copy
import json
import re

import pytest
import yaml
from processes import eventually
from support import MIB, payload, run_python
from umbp_support import fetch, stats, store

import kvtier
from kvtier._config import read_config

POLICY = {
    "schema_version": 1,
    "entry_tier": "fast",
    "backends": {
        "gpu": {"type": "hbm", "capacity": "2GiB", "devices": [0, 1]},
        "ram": {"type": "dram", "capacity": "512MiB", "numa_node": 0},
        "near": {"type": "ssd", "capacity": "1TiB", "path": "/near", "staging_slots": 4},
        "far": {"type": "ssd", "capacity": "1073741824B", "path": "/far"},
    },
    "tiers": [
        {
            "name": "fast",
            "backends": {"gpu": 1},
            "offload_to": ["mid"],
            "offload_trigger": "on_evict",
        },
        {
            "name": "mid",
            "backends": {"near": 3, "ram": 7},
            "placement_policy": "weighted",
            "offload_to": ["far"],
            "offload_trigger": "watermark",
            "high_watermark": 0.8,
        },
        {"backends": {"far": 1}, "promote_trigger": "on_read", "promote_mode": "move"},
    ],
}


def changed(**changes):
    """Each name is a path with `__` between its parts. None deletes a field."""
    policy = copy.deepcopy(POLICY)
    for path, value in changes.items():
        *parents, name = (int(part) if part.isdigit() else part for part in path.split("__"))
        place = policy
        for parent in parents:
            place = place[parent]
        if value is None:
            del place[name]
        else:
            place[name] = value
    return policy


@pytest.fixture
def load(site):
    def storage(policy):
        file = site.folder / "policy.json"
        file.write_bytes(
            policy if isinstance(policy, bytes) else json.dumps(policy, indent=1).encode()
        )
        site.set(UMBP_BACKEND_POLICY=file)
        return yaml.safe_load(str(read_config(None)))["storage"]

    return storage


def columns(storage, *keys):
    return [tuple(tier.get(key) for key in keys) for tier in storage["tiers"]]


def test_backends_become_tiers_and_tiers_become_groups(load):
    storage = load(POLICY)
    assert columns(storage, "name", "type", "capacity_gb", "group", "weight") == [
        ("gpu", "hbm", 2, None, None),
        ("ram", "memory", 0.5, "mid", 7),
        ("near", "filesystem", 1024, "mid", 3),
        ("far", "filesystem", 1, None, None),
    ]
    assert columns(storage, "offload_trigger", "offload_to", "high_watermark", "low_watermark") == [
        ("on_evict", ["mid"], 1, 1),
        ("watermark", ["far"], 0.8, 0.7),
        ("watermark", ["far"], 0.8, 0.7),
        ("never", None, 1, 1),
    ]
    assert columns(storage, "promote_trigger") == [("never",)] * 3 + [("on_read",)]
    gpu, ram, near, far = storage["tiers"]
    assert (gpu["devices"], ram["numa_node"], near["paths"], far["promote_mode"]) == (
        [0, 1],
        0,
        ["/near"],
        "move",
    )
    assert load(changed(entry_tier="mid"))["entry_tier"] == "mid"
    on_hits = changed(tiers__2__promote_trigger="on_hits", tiers__2__promote_hits=3)
    assert columns(load(on_hits), "promote_trigger", "promote_hits")[3] == ("on_hits", 3)


def test_the_earlier_dialect_and_other_editors_give_the_same(load):
    earlier = changed(
        tiers__2__promote_trigger=None,
        tiers__2__promote_mode=None,
        tiers__2__promote_on_read=True,
        tiers__2__promotion_mode="move",
        tiers__1__candidate_policy="lru",
    )
    from_windows = json.dumps(POLICY, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    compact = json.dumps(POLICY, separators=",:").encode()
    assert load(earlier) == load(from_windows) == load(compact) == load(POLICY)


def test_numa_nodes_split_a_backend_and_gpus_join_one(load):
    second = {"type": "hbm", "capacity": "1GiB", "devices": [2]}
    storage = load(
        changed(backends__ram__numa_node=[0, 1], backends__gpu2=second, tiers__0__backends__gpu2=1)
    )
    assert columns(storage, "name", "capacity_gb", "devices", "numa_node", "weight")[:4] == [
        ("gpu", 3, [0, 1, 2], None, None),
        ("ram.0", 0.25, None, 0, 7),
        ("ram.1", 0.25, None, 1, 7),
        ("near", 1024, None, None, 6),
    ]
    huge = changed(tiers__1__backends={"ram": 4_000_000_000, "near": 1_000_000_000})
    assert columns(load(huge), "weight")[1:3] == [(1_000_000,), (250_000,)]


def test_what_kvtier_lacks_gets_the_nearest_behaviour_and_one_warning(load):
    policy = changed(
        backends__b={"type": "hbm", "capacity": "5GiB", "devices": [2]},
        tiers__0__backends__b=1,
        tiers__0__candidate_policy="key_order",
        tiers__1__candidate_policy="key_order",
        tiers__2__promote_trigger="on_hits",
        tiers__2__promote_hits=1000,
    )
    tiers = load(policy)["tiers"]
    assert (tiers[0]["capacity_gb"], tiers[0]["devices"]) == (3, [0, 1, 2])
    assert tiers[3]["promote_hits"] == 255
    said = run_python("import os, kvtier; os.dup2(1, 2); kvtier._config.read_config(None)")
    fields = re.findall(r"in the backend policy, (\w+)", said)
    assert sorted(fields) == ["candidate_policy", "capacity", "promote_hits"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"tier": []},
            r'policy.json:\d+: unknown field "tier" in the policy \(did you mean "tiers"',
        ),
        ({"backends__ram__path": "/a"}, 'unknown field "path" in ram'),
        ({"tiers__1__watermark": 1}, r'unknown field "watermark" in tiers\[1\]'),
        ({"schema_version": 2}, "must be 1"),
        ({"backends": None}, 'needs the field "backends"'),
        ({"tiers": []}, "one tier or more"),
        ({"backends__ram__type": "cxl"}, 'unknown type "cxl"'),
        ({"backends__ram__capacity": "4G"}, "with B, KiB, MiB, GiB or TiB"),
        ({"backends__ram__capacity": 4096}, "with B, KiB"),
        ({"backends__ram__capacity": "0GiB"}, "above 0"),
        ({"backends__ram__capacity": "99999999999TiB"}, "with B, KiB"),
        ({"backends__gpu__devices": None}, 'needs the field "devices"'),
        ({"backends__gpu__devices": [1, 1]}, "device 1 is named twice"),
        ({"backends__far__path": None}, 'needs the field "path"'),
        ({"backends__near__staging_slots": 0}, "staging_slots is 0"),
        ({"tiers__1__backends__near": None}, 'no tier has the backend "near"'),
        ({"tiers__1__backends__far": 1}, 'backend "far" is in two tiers'),
        ({"tiers__1__backends__tape": 1}, 'backend "tape" is not defined'),
        ({"tiers__1__backends__ram": 0}, "a weight is 0"),
        ({"tiers__1__name": "fast"}, 'two tiers are called "fast"'),
        ({"tiers__1__offload_to": ["fast"]}, "only go to later tiers"),
        ({"tiers__1__offload_to": ["tape"]}, "no tier or backend"),
        ({"tiers__1__offload_trigger": None}, 'needs the field "offload_trigger"'),
        ({"tiers__1__low_watermark": 0.8}, "must be below high_watermark"),
        ({"tiers__1__placement_policy": "hash"}, "unknown placement_policy"),
        ({"tiers__1__candidate_policy": "fifo"}, "unknown candidate_policy"),
        ({"backends__gpu__devices": []}, "a list of GPUs"),
        ({"tiers__0__promote_trigger": "on_read"}, "is the entry, so it cannot promote"),
        ({"tiers__2__promote_trigger": "on_hits"}, 'needs the field "promote_hits"'),
        ({"tiers__2__promote_hits": 2}, "needs the promote_trigger on_hits"),
        ({"tiers__2__promote_on_read": True}, "both promote_trigger and promote_on_read"),
        ({"entry_tier": "ram"}, 'unknown entry_tier "ram"'),
    ],
)
def test_a_bad_policy_is_refused(load, changes, message):
    with pytest.raises(kvtier.ConfigError, match=message):
        load(changed(**changes))


def test_a_policy_that_cannot_be_read_is_refused(site, load):
    for text in b"", b"[]", b'{"backends": {':
        with pytest.raises(kvtier.ConfigError, match=r"policy\.json"):
            load(text)
    with pytest.raises(RuntimeError, match="cannot read the backend policy"):
        site.client(UMBP_BACKEND_POLICY=site.folder / "absent")


def test_blocks_move_down_as_a_servers_policy_says(site, load):
    disk = {"type": "ssd", "capacity": "64MiB", "path": str(site.folder / "ssd")}
    upper = {"backends": {"ram": 1}, "offload_to": ["tier_1"], "offload_trigger": "on_evict"}
    backends = {"ram": {"type": "dram", "capacity": "1MiB"}, "ssd": disk}
    load({"backends": backends, "tiers": [upper, {"backends": {"ssd": 1}}]})
    site.server()
    client = site.client(UMBP_BACKEND_POLICY="only the server reads it")
    blocks = {f"k{i}": payload(i, MIB // 8) for i in range(24)}
    assert all(store(client, key, data) for key, data in blocks.items())
    assert all(fetch(client, key, MIB // 8) == data for key, data in blocks.items())
    eventually(lambda: stats(client)["tiers"][1]["blocks"] >= 16)
    assert stats(client)["promotions"] == 0

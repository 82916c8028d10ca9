"""Each of UMBP's variables, and the fields that stand for them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import MIB, run_python

import kvtier
from kvtier import umbp
from kvtier._config import PROGRAM, read_config
from kvtier.umbp._commands import master_flags
from kvtier.umbp._config import settings_of
from kvtier.umbp._variables import TABLE, read_environment, translate

ROOT = Path(__file__).parents[2]
GIB = 1 << 30
DISK = {"UMBP_SSD_DIR": "/a"}
NODE = {"UMBP_MASTER_ADDRESS": "127.0.0.1:1"}
FABRIC = NODE | {"KVTIER_TLS": "off"}
TLS = {"KVTIER_TLS_CA": "/ca", "KVTIER_TLS_CERT": "/cert", "KVTIER_TLS_KEY": "/key"}
SPDK = {"UMBP_SPDK_NVME_PCI": "0000:47:00.0"}
QUOTA = SPDK | {"UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES": 8 * GIB}
REDIS = {"UMBP_METADATA_BACKEND": "redis"}
DRAM, SSD = "storage.tiers.0.", "storage.tiers.1."

# A variable, its value, the others that it needs, and the setting that it changes.
SETTINGS = [
    ("UMBP_DRAM_CAPACITY", GIB // 2, {}, DRAM + "capacity_gb", 0.5),
    ("UMBP_DRAM_HIGH_WM", 0.5, {}, DRAM + "high_watermark", 0.5),
    ("UMBP_DRAM_LOW_WM", 0.25, {}, DRAM + "low_watermark", 0.25),
    ("UMBP_DRAM_USE_HUGEPAGES", 0, {}, DRAM + "huge_pages", False),
    ("UMBP_DRAM_NUMA_NODE", 1, {}, DRAM + "numa_node", 1),
    ("UMBP_DISTRIBUTED_MEDIUM", "hbm", {}, DRAM + "type", "hbm"),
    ("UMBP_DISTRIBUTED_MEDIUM", "SSD", {}, DRAM + "type", "filesystem"),
    ("UMBP_DISTRIBUTED_MEDIUM", "DRAM", DISK, SSD + "type", None),
    ("UMBP_EVICTION_POLICY", "prefix_aware_lru", {}, "storage.eviction_policy", "prefix_aware_lru"),
    ("UMBP_SSD_ENABLED", 0, DISK, SSD + "type", None),
    ("UMBP_SSD_DIR", "/a, /b/", {}, SSD + "paths", ["/a", "/b"]),
    ("UMBP_SSD_CAPACITY", " +2147483648", {}, SSD + "capacity_gb", 2),
    ("UMBP_SSD_HIGH_WM", 0.8, DISK, SSD + "high_watermark", 0.8),
    ("UMBP_SSD_LOW_WM", 0.5, DISK, SSD + "low_watermark", 0.5),
    ("UMBP_SSD_DIRECT_IO", "false", DISK, SSD + "direct_io", False),
    ("UMBP_SSD_DURABILITY", "strict", DISK, "storage.durability", "strict"),
    ("UMBP_SSD_TIER_IO_THREADS", 4, {}, "storage.copy_threads", 4),
    ("KVTIER_MIN_FREE_BYTES", GIB, DISK, SSD + "min_free_gb", 1),
    ("UMBP_SSD_BACKEND", "file", SPDK | DISK, SSD + "spdk", None),
    (
        "UMBP_SSD_BACKEND",
        "spdk_proxy",
        {"UMBP_SPDK_BDEV": "Malloc0"},
        SSD + "spdk.bdev",
        ["Malloc0"],
    ),
    ("UMBP_SPDK_NVME_PCI", "0000:47:00.0,0000:48:00.0", {}, SSD + "spdk.pci.1", "0000:48:00.0"),
    ("UMBP_SPDK_NVME_CTRL", "Fast", SPDK, SSD + "spdk.controller", "Fast"),
    ("UMBP_SPDK_BDEV", "NVMe0n2", SPDK, SSD + "spdk.bdev", ["NVMe0n2"]),
    ("UMBP_SPDK_REACTOR_MASK", "0x6", SPDK, SSD + "spdk.reactor_mask", "0x6"),
    ("UMBP_SPDK_MEM_MB", 512, SPDK, SSD + "spdk.memory_mb", 512),
    ("UMBP_SPDK_RAID_STRIP_KB", 64, SPDK, SSD + "stripe_kb", 64),
    ("UMBP_SPDK_PROXY_AUTO_START", 0, SPDK, "host.attach_only", True),
    ("UMBP_SPDK_PROXY_IDLE_EXIT_TIMEOUT_MS", 1500, SPDK, "host.idle_exit_s", 1.5),
    ("UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES", 16 * GIB, SPDK, "host.tenants.1.name", "1"),
    ("UMBP_SPDK_PROXY_DEFAULT_TENANT_QUOTA_BYTES", 16 * GIB, SPDK, "host.tenant", "0"),
    ("UMBP_SPDK_PROXY_TENANT_ID", 3, QUOTA, "host.tenant", "3"),
    ("UMBP_SPDK_PROXY_ALLOW_BORROW", 1, QUOTA, "host.tenants.0.borrow", True),
    ("UMBP_SPDK_PROXY_RESERVED_SHARED_BYTES", 24 * GIB, QUOTA, "host.tenants.3.name", None),
    ("UMBP_STANDALONE_ADDRESS", "unix:///a/b.sock", {}, "host.socket", "/a/b.sock"),
    ("UMBP_STANDALONE_AUTO_START", 1, {"UMBP_STANDALONE_ADDRESS": "/s"}, "host.auto_start", True),
    ("UMBP_STANDALONE_METRICS_PORT", 7, {}, "telemetry.listen", "127.0.0.1:7"),
    ("UMBP_MASTER_ADDRESS", "127.0.0.1:1,127.0.0.1:2", {}, "cluster.master.1", "127.0.0.1:2"),
    ("UMBP_NODE_ID", "a", NODE, "cluster.node_id", "a"),
    ("UMBP_NODE_ADDRESS", "127.0.0.2:80", FABRIC, "cluster.address", "127.0.0.2"),
    ("UMBP_NODE_TAGS", "rack=7,role=a=b", NODE, "cluster.tags", {"rack": "7", "role": "a=b"}),
    ("UMBP_IO_ENGINE_HOST", "0.0.0.0", FABRIC, "cluster.listen", "0.0.0.0"),
    ("UMBP_IO_ENGINE_HOST", "node.example", FABRIC, "cluster.address", "node.example"),
    ("UMBP_IO_ENGINE_PORT", 16000, NODE, "cluster.port", 16000),
    ("UMBP_IO_ENGINE_PORTS", "16001,16002", NODE, "cluster.port", 16001),
    ("UMBP_PEER_SERVICE_PORT", 17000, NODE | {"UMBP_IO_ENGINE_PORT": 1}, "cluster.port", 17000),
    ("UMBP_CACHE_REMOTE_FETCHES", "false", NODE, "cluster.cache_remote_fetches", False),
    ("KVTIER_TOKEN_FILE", "/token", NODE, "cluster.token_file", "/token"),
    ("KVTIER_TLS", "off", NODE, "cluster.tls", False),
    ("KVTIER_TLS", "mutual", NODE | TLS, "cluster.tls.mutual", True),
    ("KVTIER_TLS_CA", "/other", NODE | TLS, "cluster.tls.ca_file", "/other"),
    ("KVTIER_TLS_CERT", "/other", NODE | TLS, "cluster.tls.cert_file", "/other"),
    ("KVTIER_TLS_KEY", "/other", NODE | TLS, "cluster.tls.key_file", "/other"),
    ("KVTIER_TLS_SERVER_NAME", "kv", NODE | TLS, "cluster.tls.server_name", "kv"),
    ("KVTIER_TELEMETRY", "127.0.0.1:8", {}, "telemetry.listen", "127.0.0.1:8"),
    ("KVTIER_TELEMETRY_TOKEN_FILE", "/token", {}, "telemetry.token_file", "/token"),
    ("UMBP_LOG_LEVEL", 0, {}, "telemetry.log_level", "info"),
    ("MORI_UMBP_LOG_LEVEL", "DEBUG", {"UMBP_LOG_LEVEL": 2}, "telemetry.log_level", "debug"),
    ("UMBP_SSD_TIMING", 1, {}, "telemetry.timing", True),
]

MASTER_FLAGS = [
    ("UMBP_MASTER_LISTEN", "127.0.0.1:7", {}, "--listen=127.0.0.1:7"),
    ("UMBP_HEARTBEAT_TTL_SEC", 4, {}, "--silence=4"),
    ("UMBP_HEARTBEAT_INTERVAL_DIVISOR", 4, {}, "--heartbeat=2.5"),
    ("UMBP_MAX_MISSED_HEARTBEATS", 5, {}, "--expiry=50"),
    ("UMBP_REAPER_INTERVAL_SEC", 1, {}, "--reaper-interval=1"),
    ("UMBP_HIT_INDEX_TTL_SEC", 9, {}, "--hit-ttl=9"),
    ("UMBP_HIT_INDEX_GC_INTERVAL_SEC", 9, {}, "--hit-sweep=9"),
    ("UMBP_HIT_QUERY_MAX_BATCH", 9, {}, "--hit-batch-limit=9"),
    ("UMBP_ROUTE_PUT_SELECT_ALGO", "random", {}, "--placement=random"),
    ("UMBP_ROUTE_PUT_NODE_AFFINITY", "same", {}, "--affinity=same"),
    ("UMBP_MASTER_INDEX_SHARDS", 5000, {}, "--index-shards=4096"),
    ("UMBP_GRPC_SHUTDOWN_DEADLINE_SEC", 9, {}, "--shutdown=9"),
    ("UMBP_REDIS_URI", "tcp://127.0.0.1:7", REDIS, "--redis=redis://127.0.0.1:7"),
    ("UMBP_REDIS_SHARD_URIS", "127.0.0.1:7,127.0.0.1:8", REDIS, "--redis=redis://127.0.0.1:8"),
    ("UMBP_REDIS_NAMESPACE", "a", REDIS, "--redis-prefix=kvtier-a"),
    ("UMBP_REDIS_SOCKET_TIMEOUT_MS", 250, REDIS, "--redis-timeout=0.25"),
    ("KVTIER_TLS", "off", {}, "--listen=0.0.0.0:50051"),
    ("KVTIER_TLS", "mutual", TLS, "--tls-mutual"),
]

# A field with no variable, its value, and the setting that it changes.
FIELDS = [
    ("ssd.io.backend", umbp.UMBPIoBackend.Posix, SSD + "io_engine", "threads"),
    ("ssd.io.queue_depth", 4096, SSD + "queue_depth", 256),
    ("eviction.auto_promote_on_read", False, "storage.promote_on_read", False),
    ("distributed.hbm.device", 3, DRAM + "devices", [3]),
    ("distributed.hbm.capacity_bytes", GIB, DRAM + "capacity_gb", 1),
    (
        "distributed.cache_remote_admission",
        umbp.CacheRemoteAdmission.NEVER,
        "cluster.cache_remote_fetches",
        False,
    ),
]


def setting(config, path):
    value = yaml.safe_load(str(config))
    for key in path.split("."):
        items = dict(enumerate(value)) if isinstance(value, list) else value or {}
        value = items.get(int(key) if key.isdigit() else key)
    return value


def client_config(config=None):
    return translate(settings_of(config or umbp.UMBPConfig.from_environment()))[0]


@pytest.fixture
def export(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.mark.parametrize(("name", "value", "others", "path", "expected"), SETTINGS)
def test_a_variable_changes_its_setting(export, name, value, others, path, expected):
    readers = client_config, lambda: read_config(None)
    export(others)
    assert all(setting(read(), path) != expected for read in readers)
    export({name: value})
    assert [setting(read(), path) for read in readers] == [expected] * 2


@pytest.mark.parametrize(("name", "value", "others", "flag"), MASTER_FLAGS)
def test_a_variable_changes_the_masters_flag(export, name, value, others, flag):
    export(others)
    assert flag not in master_flags(read_environment())
    export({name: value})
    assert flag in master_flags(read_environment())


@pytest.mark.parametrize(("field", "value", "path", "expected"), FIELDS)
def test_a_field_changes_its_setting(field, value, path, expected):
    config = umbp.UMBPConfig()
    config.distributed = umbp.UMBPDistributedConfig()
    config.distributed.master_config.master_address = "127.0.0.1:1"
    config.ssd.storage_dir = Path("/a")
    if ".hbm." in field:
        config.distributed.medium = umbp.UMBPMedium.HBM
    assert setting(client_config(config), path) != expected
    *sections, name = field.split(".")
    section = config
    for part in sections:
        section = getattr(section, part)
    setattr(section, name, value)
    assert setting(client_config(config), path) == expected


def test_every_variable_that_takes_effect_has_a_test():
    tested = {case[0] for case in SETTINGS + MASTER_FLAGS + FIELDS}
    for file in Path(__file__).parent.glob("test_umbp_*.py"):
        bodies = file.read_text().partition("\ndef test_")[2]
        tested.update(re.findall(r"\b([A-Z_]+)(?:=|\": )", bodies))
    assert {name for name, variable in TABLE.items() if variable.effective} - tested == set()


def test_the_page_is_current():
    script = subprocess.run([sys.executable, ROOT / "scripts/umbp-variables"], capture_output=True)
    assert script.stdout == (ROOT / "docs/umbp-variables.md").read_bytes(), "run `make docs`"


def test_umbps_defaults_apply_only_at_its_entry_points(export):
    export(dict.fromkeys([name for name in TABLE if "." not in name], ""))
    assert str(read_config(None)) == str(read_config({}))
    export({"UMBP_SSD_ENABLED": 1})
    paths = [
        DRAM + "low_watermark",
        DRAM + "prefault",
        SSD + "capacity_gb",
        "storage.eviction_policy",
    ]
    assert [setting(read_config(None), path) for path in paths] == [1, False, 50, "adaptive"]
    assert [setting(client_config(), path) for path in paths] == [0.7, True, 32, "lru"]
    export({"UMBP_DRAM_PREFAULT": 0})
    assert setting(client_config(), DRAM + "prefault") is False
    assert setting(client_config(), SSD + "paths") == [
        f"{os.environ['XDG_CACHE_HOME']}/kvtier/umbp"
    ]
    assert {"--listen=127.0.0.1:50051", "--heartbeat=5.0", "--expiry=30", "--affinity=none"} < set(
        master_flags({})
    )


def test_a_disk_and_its_syncs_slow_no_put_that_umbp_would_not(export):
    assert setting(client_config(), SSD + "type") is None
    export({"KVTIER_NAMESPACE": "a"})
    assert setting(client_config(), SSD + "type") == "filesystem"
    assert setting(client_config(), "storage.durability") == "relaxed"
    export({"UMBP_DISTRIBUTED_MEDIUM": "SSD"})
    assert setting(client_config(), "storage.durability") == "strict"
    export({"UMBP_SSD_DURABILITY": "relaxed"})
    assert setting(client_config(), "storage.durability") == "relaxed"


def test_a_config_leaves_the_variables_unread(export, tmp_path):
    plain = str(read_config({}))
    export({"UMBP_DISTRIBUTED_MEDIUM": "tape", "UMBP_DRAM_CAPACITY": MIB})
    assert str(read_config({})) == plain
    assert setting(client_config(umbp.UMBPConfig()), DRAM + "capacity_gb") == 4
    (tmp_path / "kv.yaml").write_text("")
    export({"KVTIER_CONFIG": tmp_path / "kv.yaml"})
    assert str(read_config(None)) == plain


def test_open_and_the_commands_read_them(export, tmp_path):
    export({"UMBP_DRAM_CAPACITY": 3 * MIB, "UMBP_SSD_DIR": tmp_path})
    with kvtier.open() as store:
        assert store.stats()["tiers"][0]["capacity_bytes"] == 3 * MIB
        shown = json.loads(subprocess.check_output([PROGRAM, "config", "--json"]))
    assert shown["owner_pid"] == os.getpid()
    assert shown["settings"]["storage.tiers[dram].capacity_gb"]["where"] == "UMBP_*"
    assert shown["settings"]["storage.durability"]["from"] == "default"


@pytest.mark.parametrize(
    "text", ["4G", "10abc", "123 ", "0x10", "-5", "0", "1e9", "1.5", "9" * 20, "+-1", "\udcff"]
)
def test_a_bad_number_gives_the_default(export, text):
    export(
        {"UMBP_DRAM_CAPACITY": text, "UMBP_HIT_QUERY_MAX_BATCH": text, "UMBP_DRAM_HIGH_WM": text}
    )
    assert umbp.UMBPConfig.from_environment().dram.capacity_bytes == 4 * GIB
    assert str(read_config(None)) == str(read_config({}))
    assert master_flags(read_environment()) == master_flags({})


def test_each_name_that_is_bad_or_has_no_effect_is_logged_once():
    replaced = [one for one in TABLE.values() if not one.effective]
    variables = {name: "1" for one in replaced for name in (one.name, one.alias) if name}
    variables |= {
        "UMBP_DRAM_CAPACITY": "4G",
        "UMBP_HIT_QUERY_MAX_BATCH": str(2**32),
        "UMBP_EVICTION_POLICY": "x",
    }
    source = """
        import os
        from kvtier import _config, umbp
        os.dup2(1, 2)
        print(str(_config.read_config(None)) == str(_config.read_config({})))
        umbp.UMBPConfig.from_environment()
    """
    *lines, unchanged = run_python(source, PYTHONUNBUFFERED="", **variables).splitlines()
    assert unchanged == "True"
    by_name = {re.search(r"warning: (\w+)", line)[1]: line for line in lines}
    assert (by_name.keys(), len(lines)) == (variables.keys(), len(variables))
    assert all(f"has no effect. {one.text}" in by_name[one.name] for one in replaced)
    assert (
        '"4G", but must be a whole number from 1 up, with no unit' in by_name["UMBP_DRAM_CAPACITY"]
    )


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"UMBP_DISTRIBUTED_MEDIUM": "tape"}, 'is "tape", but must be one of DRAM, HBM, SSD'),
        ({"UMBP_DISTRIBUTED_MEDIUM": "DRAM", "UMBP_SSD_ENABLED": 1}, "UMBP_SSD_ENABLED is 1, but"),
        ({"UMBP_DISTRIBUTED_MEDIUM": "SSD", "UMBP_SSD_ENABLED": 0}, "UMBP_SSD_ENABLED is 0, but"),
        ({"UMBP_SSD_BACKEND": "dummy_storage"}, "must be one of file, spdk, spdk_proxy"),
        ({"UMBP_SSD_BACKEND": "spdk"}, "need UMBP_SPDK_NVME_PCI or UMBP_SPDK_BDEV"),
        (
            {"UMBP_DRAM_HIGH_WM": 0.5, "UMBP_DRAM_LOW_WM": 0.6},
            "UMBP's settings.*low_watermark is 0.6",
        ),
        ({"UMBP_STANDALONE_ADDRESS": "127.0.0.1:1"}, "must be like unix://"),
        ({"UMBP_MASTER_ADDRESS": "master.example:1"}, "beyond loopback.*KVTIER_TLS=off"),
        ({"UMBP_MASTER_ADDRESS": "localhost"}, "must be HOST:PORT"),
        (NODE | {"KVTIER_TLS": "on"}, "TLS needs KVTIER_TLS_CA"),
        (NODE | {"KVTIER_TLS": "of"}, "must be one of off, on, mutual"),
    ],
)
def test_what_cannot_work_is_refused(export, variables, message):
    export(variables)
    for read in client_config, lambda: read_config(None):
        with pytest.raises(kvtier.ConfigError, match=message):
            read()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"UMBP_MASTER_LISTEN": "0.0.0.0:1"}, "beyond loopback"),
        ({"UMBP_METADATA_BACKEND": "etcd"}, "must be one of inmemory, redis"),
        (REDIS | {"UMBP_REDIS_CLUSTER": "1"}, "Redis Cluster is not supported"),
    ],
)
def test_what_a_master_cannot_do_is_refused(variables, message):
    with pytest.raises(kvtier.ConfigError, match=message):
        master_flags(variables)


def test_the_config_is_mutable_in_place_and_has_only_umbps_fields(export):
    export({"UMBP_SSD_CAPACITY": 5, "UMBP_SSD_DURABILITY": "Relaxed", "UMBP_SSD_VERIFY_CRC": 0})
    config, other = umbp.UMBPConfig.from_environment(), umbp.UMBPConfig()
    assert (config.ssd.capacity_bytes, config.ssd.verify_crc) == (5, False)
    assert config.ssd.durability.mode is umbp.UMBPDurabilityMode.Relaxed
    config.ssd.io.queue_depth = 7
    assert (config.ssd.io.queue_depth, other.ssd.io.queue_depth) == (7, 4096)
    assert (other.ssd.enabled, other.dram.high_watermark, other.dram.numa_node) == (True, 0.9, -1)
    assert (other.ssd.ssd_backend, other.distributed, other.standalone_process) == (
        "file",
        None,
        None,
    )
    with pytest.raises(AttributeError, match="capacity"):
        config.dram.capacity = 1
    config.eviction.policy = "anything"
    assert setting(client_config(config), "storage.eviction_policy") == "lru"
    config.dram.capacity_bytes = -1
    with pytest.raises(RuntimeError, match='UMBP_DRAM_CAPACITY is "-1"'):
        umbp.UMBPClient(config)


@pytest.mark.parametrize(
    ("variables", "role"),
    [
        ({}, 0),
        ({"LOCAL_RANK": 0}, 1),
        ({"SLURM_LOCALID": 3}, 2),
        ({"UMBP_ROLE": "leader", "LOCAL_RANK": 1}, 1),
    ],
)
def test_the_role_comes_from_the_rank(export, variables, role):
    export(variables)
    assert umbp.UMBPConfig.from_environment().role == role


def test_the_folders_and_ids_of_ranks_come_to_one_pool(export, tmp_path):
    def pool(folder, node_id="n:dp0:pp0:tp0"):
        config = umbp.UMBPConfig.from_environment()
        config.ssd.storage_dir += folder
        config.distributed = umbp.UMBPDistributedConfig()
        config.distributed.master_config.master_address = "127.0.0.1:1"
        config.distributed.master_config.node_id = node_id
        return client_config(config)

    assert str(pool("/tp1", "n:dp0:pp0:tp1")) == str(pool(""))
    export({"UMBP_SSD_DIR": f"/a,{tmp_path}/tp7"})
    assert {str(pool(rank)) for rank in ("", "/tp0", "/dp1/dp1_pp0_tp3", "/rank2")} == {
        str(pool(""))
    }
    assert setting(pool("/tp0"), SSD + "paths") == ["/a", f"{tmp_path}/tp7"]
    assert setting(pool(""), "cluster.node_id") == "n"
    assert setting(pool("", "m"), "host.socket") != setting(pool(""), "host.socket")

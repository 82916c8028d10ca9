"""`kvtier doctor` and `kvtier config`."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
import sandbox
from chains import chain, hits, put
from commands import THROUGH_PYTHON, Command
from fleet import nfs_tier, objects_in
from hosts import Process, as_tenant, with_host, with_storage
from sites import watched
from support import config, disk_tier, hbm_tier, memory_tier
from tls import self_signed

from kvtier._config import PROGRAM


def troubles(host, settings, status, **options):
    """The findings that are not ok, by subject. Each must say what to do."""
    findings = Command(host, settings).json("doctor", status=status, **options)["findings"]
    # Whether there are huge pages, O_DIRECT and io_uring depends on the machine.
    usual = ("small pages", "O_DIRECT", "by threads") if "preexec_fn" not in options else ()
    bad = [one for one in findings if one["grade"] != "ok"]
    assert all(one["fix"] for one in bad)
    return {
        one["subject"]: f"{one['grade']}: {one['text']}"
        for one in bad
        if not any(text in one["text"] for text in usual)
    }


def test_a_sound_config_passes_and_nothing_is_left_behind(host, tmp_path):
    settings = config(memory_tier(), disk_tier(tmp_path / "new/disk"), nfs_tier(tmp_path / "nfs"))
    assert troubles(host, settings, 0) == {}
    subjects = [one["subject"] for one in Command(host, settings).json("doctor")["findings"]]
    assert {"tier dram", "tier disk", "tier nfs", "io_uring", "memlock", "GPU"} <= set(subjects)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["nfs"]
    assert not objects_in(tmp_path / "nfs", "")


def test_it_probes_beside_an_owner_and_reports_on_it(host, persistent):
    store = host.open(persistent)
    assert all(put(store, chain("a")))
    assert troubles(host, persistent, 0) == {}
    assert f"process {os.getpid()}" in Command(host, persistent).run("doctor").stdout
    assert (hits(store, chain("a")), store.stats()["clients"]) == (8, 0)
    assert troubles(host, with_storage(persistent, durability="strict"), 1)["owner"].startswith(
        "error"
    )
    Command(host, persistent).run("tier", "disable", "disk")
    assert '"disk" is disabled' in troubles(host, persistent, 0)["owner"]


def test_each_tier_that_cannot_work_is_an_error_and_none_hangs_it(host, tmp_path):
    (tmp_path / "file\x1b").touch()
    for name in ["hung", "newer"]:
        (tmp_path / name / "kvtier-store").mkdir(parents=True)
    os.mkfifo(tmp_path / "hung/kvtier-store/generations")  # Opening it never returns.
    (tmp_path / "newer/kvtier-store/generations").write_text("kvtier-format 2\n")
    tiers = {
        "Not a directory": disk_tier(tmp_path / "file\x1b/disk") | {"name": "file"},
        "did not answer": disk_tier(tmp_path / "hung") | {"name": "hung"},
        "format 2": disk_tier(tmp_path / "newer") | {"name": "newer"},
        "min_free_gb": disk_tier(tmp_path / "full") | {"name": "full", "min_free_gb": 1e6},
        "mount": nfs_tier("kv", mount=str(tmp_path)),
    }
    found = troubles(host, config(hbm_tier() | {"devices": 1000}, *tiers.values()), 1)
    assert found.pop("tier hbm").startswith("error")
    for text, tier in tiers.items():
        finding = found.pop(f"tier {tier['name']}")
        assert finding.startswith("error")
        assert text in finding
    assert found == {}


def test_what_only_slows_a_store_is_a_warning(host, persistent):
    def restrict():
        sandbox.deny_io_uring()
        sandbox.deny_direct_io()

    found = troubles(host, persistent, 0, preexec_fn=restrict)
    assert found["io_uring"].startswith("warning")
    assert "refuses O_DIRECT" in found["tier disk"]


def test_capacities_are_held_against_the_machine(host, tmp_path):
    found = troubles(host, config(disk_tier(tmp_path, 1 << 29)), 0)
    assert "has room for" in found["tier disk"]
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    assert troubles(host, config(memory_tier(memory_mib + 1)), 1)["memory"].startswith("error")


def test_a_gpu_tier_is_probed(host):
    driver = Path(__file__).parents[2] / "build/dev/cuda-double"
    env = os.environ | {"LD_LIBRARY_PATH": str(driver)}
    assert "memory of GPU 0" in Command(host, config(hbm_tier())).run("doctor", env=env).stdout


def test_a_bucket_is_probed(host, bucket):
    missing = bucket.tier(name="missing") | {"bucket": "no-such-bucket"}
    found = troubles(host, config(bucket.tier(), missing), 1, program=THROUGH_PYTHON)
    assert list(found) == ["tier missing"]


def test_the_master_is_called_with_the_nodes_token_and_certificates(host, persistent, tmp_path):
    _, certificate = self_signed(tmp_path)
    key, token, wrong = tmp_path / "key.pem", tmp_path / "token", tmp_path / "wrong"
    token.write_text("t" * 32)
    wrong.write_text("w" * 32)
    flags = ["--tls-ca", certificate, "--tls-cert", certificate, "--tls-key", key]
    command = [PROGRAM, "master", "--listen", "127.0.0.1:0", "--token-file", token, *flags]
    master = host.enter_context(Process(command))
    host.callback(master.kill)
    address = master.read_line().split()[-1].decode()
    tls = {"ca_file": str(certificate), "cert_file": str(certificate), "key_file": str(key)}

    def as_node(status, **changes):
        cluster = {"master": address, "token_file": str(token), "tls": tls} | changes
        return troubles(host, persistent | {"cluster": cluster}, status)

    assert as_node(0) == {}
    assert "token" in as_node(1, token_file=str(wrong))[f"master {address}"]
    assert as_node(1, tls=False)[f"master {address}"].startswith("error")
    nowhere = {"tls": False, "network_devices": "absent:1"}
    assert as_node(1, **nowhere)["RDMA"].startswith("warning: peers use TCP, since ")
    assert as_node(1, **nowhere, rdma="required")["RDMA"].startswith("error")


def test_telemetry_needs_its_token_and_would_like_its_port(host, persistent, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = watched(persistent, f"127.0.0.1:{other.getsockname()[1]}")
        assert "already in use" in troubles(host, taken, 0)["telemetry"]
    tokenless = watched(persistent, token_file=str(tmp_path / "absent"))
    assert troubles(host, tokenless, 1)["telemetry"].startswith("error")


def test_a_tenant_learns_whether_it_is_let_in(host):
    client = host.attached("tenant")
    assert troubles(host, client, 0) == {}
    stranger = as_tenant(client["host"]["socket"], "other")
    assert "does not accept" in troubles(host, stranger, 1)["owner"]


def test_config_says_where_each_setting_came_from(host, tmp_path):
    command = Command(host, {})
    file = command.file
    file.write_text(
        """\
x-disk: &disk
  queue_depth: 8
storage:
  tiers:
    - {name: dram, type: memory, enabled: true}
    - <<: *disk
      name: disk
      type: nvme
      enabled: true
      path: blocks
    - {name: s3, type: s3, enabled: true, bucket: kv-cache}
    - name: ontap
      type: ontap
      mount: /mnt/ontap
      rest: {host: filer.invalid, credentials_env: LOGIN}
"""
    )
    env = {"LOGIN": "user:hunter2", "KVTIER_PYTHON": "/opt/python", "XDG_CACHE_HOME": str(tmp_path)}
    settings = command.json("config", env=os.environ | env)["settings"]
    assert "hunter2" not in str(settings)
    for key, expected in {
        "tiers[disk].queue_depth": ("8", "file", f"{file}:2"),
        "tiers[disk].paths": (str(tmp_path / "blocks"), "file", f"{file}:10"),
        "tiers[disk].direct_io": ("true", "default", ""),
        "tiers[s3].python": ("/opt/python", "variable", "KVTIER_PYTHON"),
        "fallback_local.paths": (str(tmp_path / "kvtier"), "variable", "XDG_CACHE_HOME"),
    }.items():
        assert tuple(settings[f"storage.{key}"].values()) == expected
    assert settings["storage.tiers[dram].capacity_gb"]["from"] == "machine"
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("text", [None, "storage: {fallback_local: {capacity_gb: 7}}"])
def test_config_shows_the_default_tiers(tmp_path, text):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    if text:
        (tmp_path / "kv.yaml").write_text(text)
        env["KVTIER_CONFIG"] = str(tmp_path / "kv.yaml")
    shown = subprocess.check_output([PROGRAM, "config"], env=os.environ | env, text=True)
    (line,) = (line for line in shown.splitlines() if "[disk].capacity_gb" in line)
    assert line.split()[1:] == (["7", f"{tmp_path}/kv.yaml:1"] if text else ["50", "default"])


def test_config_notes_where_the_owner_differs(host, persistent):
    host.serve(with_host(with_storage(persistent, promote_on_read=False), idle_exit_s=99))
    settings = Command(host, persistent).json("config")["settings"]
    differing = {key: one["owner"] for key, one in settings.items() if "owner" in one}
    assert differing == {"storage.promote_on_read": "false"}

"""The files in deploy/, checked by the programs that read them."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import kubernetes_validate
import pytest
import yaml
from chains import chain, hits, put
from hosts import Process, with_host
from processes import eventually
from sites import Master, Site, token_file, watched

from kvtier._config import PROGRAM, read_config

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]


def manifests():
    files = sorted(DEPLOY.glob("kubernetes/*.yaml"))
    return [item for file in files for item in yaml.safe_load_all(file.read_text())]


def test_each_alert_fires_for_its_fault_alone_and_says_what_to_do():
    tests = DEPLOY / "prometheus/alerts_test.yml"
    subprocess.run(["promtool", "test", "rules", tests], check=True)
    for rule in RULES:
        assert f'alertname="{rule["alert"]}"' in tests.read_text()
        assert rule["annotations"]["action"]


def test_the_unit_is_valid(tmp_path):
    unit = tmp_path / "kvtier.service"
    text = (DEPLOY / "systemd/kvtier.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/kvtier", str(PROGRAM)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    read_config(DEPLOY / "systemd/kvtier.yaml")


def test_the_manifests_follow_the_schema():
    for item in manifests():
        kubernetes_validate.validate(item, "1.37", strict=True)


@pytest.mark.parametrize("name", ["kvtier-node", "kvtier-engine"])
def test_the_configs_in_the_manifests_load(name):
    (item,) = [m for m in manifests() if (m["kind"], m["metadata"]["name"]) == ("ConfigMap", name)]
    read_config(yaml.safe_load(item["data"]["kvtier.yaml"]))


def test_the_manifests_give_flags_that_exist_and_files_that_are_mounted():
    pods = [m["spec"]["template"]["spec"] for m in manifests() if "template" in m.get("spec", {})]
    ours = [c for pod in pods for c in pod["containers"] if c["image"].startswith("kvtier:")]
    assert len(ours) == 2
    for container in ours:
        command, *arguments = container["args"]
        usage = subprocess.check_output([PROGRAM, command, "--help"], text=True).split()
        assert set(re.findall(r"--[a-z-]+", " ".join(arguments))) <= set(usage)
        mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
        assert set(re.findall(r"(/etc/\S+)/", " ".join(arguments))) <= mounts


def test_prometheus_scrapes_it_and_every_query_finds_its_metrics(host, persistent, tmp_path):
    token = token_file(tmp_path)
    master = Master(host, "--telemetry-token-file", token)
    shared = with_host(persistent, tenants=[{"name": "t", "quota_gb": 0.01}])
    store = master.node("a", watched(shared, token_file=token))
    put(store, chain("a"))
    assert hits(store, chain("a")) == 8

    settings = (DEPLOY / "prometheus/prometheus.yml").read_text()
    for shipped, here in {
        "15s": "200ms",
        "alerts.yml": str(DEPLOY / "prometheus/alerts.yml"),
        "/etc/kvtier/tokens/telemetry": token,
        ':9400"': f':{Site.of(store).port}"',
        ':9401"': f':{master.port}"',
    }.items():
        settings = settings.replace(shipped, here)
    (tmp_path / "prometheus.yml").write_text(settings)
    command = ["prometheus", "--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:0"]
    command += ["--storage.tsdb.path=data"]
    server = host.keep(Process(command, cwd=tmp_path, stderr=subprocess.STDOUT))
    log = ""
    while "ready to receive" not in log:
        line = server.read_line().decode()
        assert line, log
        log += line
    prometheus = Site("//" + re.search(r'"Listening on" address=(\S+)', log)[1])

    def query(text):
        for variable, value in {"$instance": ".*", "$__rate_interval": "1m"}.items():
            text = text.replace(variable, value)
        return prometheus.json("/api/v1/query?" + urlencode({"query": text}))["data"]["result"]

    eventually(lambda: len(query("sum_over_time(up[1m]) >= 3")) == 2)
    for panel in json.loads((DEPLOY / "grafana/kvtier.json").read_text())["panels"]:
        for target in panel["targets"]:
            assert query(target["expr"]), target
    for rule in RULES:
        assert query(rule["expr"]) == [], rule
        for name in re.findall(r"kvtier_\w+", rule["expr"]):
            assert query(name), name

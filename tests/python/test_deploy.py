"""The files in deploy/, checked by the programs that read them."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import kubernetes_validate
import yaml
from chains import chain, hits, put
from hosts import Process, Server, with_host
from masters import Redis
from processes import eventually
from sites import TOKEN, Master, Site, token_file, watched
from tls import self_signed

from kvtier._config import PROGRAM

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


def test_the_unit_is_valid_and_its_command_serves_its_config(host, tmp_path):
    unit, settings = tmp_path / "kvtier.service", tmp_path / "kvtier.yaml"
    text = (DEPLOY / "systemd/kvtier.service").read_text()
    text = text.replace("/usr/local/bin/kvtier", str(PROGRAM)).replace("/etc/kvtier", str(tmp_path))
    unit.write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    shipped = (DEPLOY / "systemd/kvtier.yaml").read_text().replace("/var/lib", str(tmp_path))
    settings.write_text(re.sub(r"_gb: \d+", "_gb: 0.05", shipped))
    command = re.search("^ExecStart=(.*)", text, re.MULTILINE)[1].split()
    host.keep(Server([*command, "--telemetry", "off"])).await_serving()
    assert host.open(settings).stats()["role"] == "attached"


def test_the_manifests_follow_the_schema():
    for item in manifests():
        kubernetes_validate.validate(item, "1.37", strict=True)


def test_the_manifests_commands_and_configs_make_a_working_cluster(host, tmp_path):
    """Each container is a process, with its volumes under one folder and its names on loopback."""
    items = {(item["kind"], item["metadata"]["name"]): item for item in manifests()}
    _, certificate = self_signed(tmp_path, "DNS:kvtier")
    pem, key = certificate.read_text(), (tmp_path / "key.pem").read_text()
    secrets = {
        "kvtier-tokens": {"cluster": "c" * 32, "telemetry": TOKEN},
        "kvtier-valkey": {"password": "p" * 32},
        "kvtier-tls": {"ca.crt": pem, "tls.crt": pem, "tls.key": key},
    }
    redis = Redis(host, "--requirepass", "p" * 32)
    here = {
        r"0\.0\.0\.0:\d+": "127.0.0.1:0",
        "kvtier-valkey:6379": f"127.0.0.1:{redis.port}",
        "/var/lib/kvtier": str(tmp_path),
        r"capacity_gb: \d+": "capacity_gb: 0.05",
        r"min_free_gb: \d+": "min_free_gb: 0",
    }

    def prepare(name, pod):
        """Mounts the pod's files, and gives a function that moves a text's paths to them."""

        def move(text):
            for shipped, local in (here | {"/etc/": f"{tmp_path}/{name}/etc/"}).items():
                text = re.sub(shipped, local, text)
            return text

        for mount in pod["containers"][0]["volumeMounts"]:
            (volume,) = [one for one in pod["volumes"] if one["name"] == mount["name"]]
            files = secrets[volume["secret"]["secretName"]] if "secret" in volume else {}
            if "configMap" in volume:
                files = items["ConfigMap", volume["configMap"]["name"]]["data"]
            for file, text in files.items():
                # As the kubelet lays them out.
                real = Path(move(mount["mountPath"]), "..data", file)
                real.parent.mkdir(parents=True, exist_ok=True)
                real.write_text(move(text))
                real.chmod(0o440)
                (real.parents[1] / file).symlink_to(real)
        return move

    def start(kind, name, lines):
        pod = items[kind, name]["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        process = host.keep(Process([PROGRAM, *map(prepare(name, pod), container["args"])]))
        said = [process.read_line().split()[-1].decode() for _ in range(lines)]
        for probe in ["livenessProbe", "readinessProbe"]:
            path = container[probe]["httpGet"]["path"]
            eventually(lambda path=path: Site(said[-1]).ask(path).status == 200)
        return said[0]

    here["kvtier-master:15558"] = start("Deployment", "kvtier-master", 3)
    start("DaemonSet", "kvtier-node", 2)
    engine = items["Pod", "vllm"]["spec"]
    env = {one["name"]: one["value"] for one in engine["containers"][0]["env"]}
    store = host.open(prepare("vllm", engine)(env["KVTIER_CONFIG"]))
    eventually(lambda: store.stats()["cluster"]["state"] == "joined")
    assert all(put(store, chain("a")))
    store.flush()
    assert hits(store, chain("a")) == 8
    assert [tier["state"] for tier in store.stats()["tiers"]] == ["ready", "ready"]

    flags = subprocess.check_output([PROGRAM, "engine-config", "vllm"], text=True)
    (flag, printed), (given, shipped) = shlex.split(flags), engine["containers"][0]["args"]
    assert (given, json.loads(shipped)) == (flag, json.loads(printed))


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

"""The deployment files, each by its own checker, and the settings in them by the daemon's. No container is run."""

import json
import re
import subprocess

import pytest
import yaml

from benchmarks.processes import ROOT, Daemon, command, free_port, on_kafka, remove_broker, start_broker
from msgode import load_settings
from tests.conftest import require

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]


def check(*arguments):
    """It must pass and have nothing to say."""
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout + ended.stderr) == (0, "")


def settings_of(words, config):
    """As the command line `words` would load them, from the file `config` in place of the one that it names."""
    assert words[words.index("--config") + 1] == "/etc/msgode/config.yaml"
    return load_settings(config, [words[at + 1] for at, word in enumerate(words) if word == "--set"])


def test_the_dockerfile_passes_hadolint_runs_as_a_user_and_is_given_all_that_the_package_needs():
    check(command("hadolint"), DEPLOY / "Dockerfile")
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", text, re.MULTILINE) == ["10001"]
    http = settings_of(json.loads(re.search(r"^CMD (.*)", text, re.MULTILINE)[1]), ROOT / "config.yaml").http
    assert (http.host, f"EXPOSE {http.port}" in text) == ("0.0.0.0", True)
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {"daemon", "model", "streams", "src", "pyproject.toml", "README.md", "LICENSE", "config.yaml"} == set(sent)


def test_the_compose_file_is_valid_publishes_on_loopback_and_its_parts_find_each_other():
    require("docker-compose")
    check("docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--quiet")
    assert all(port.startswith("127.0.0.1:") for own in COMPOSE.values() for port in own.get("ports", []))
    mounts = [volume.split(":")[:2] for own in COMPOSE.values() for volume in own["volumes"] if volume[0] == "."]
    assert all((DEPLOY / "compose" / source).exists() for source, _ in mounts)
    [provider] = yaml.safe_load((DEPLOY / "grafana/provisioning/dashboards/msgode.yml").read_text())["providers"]
    assert ["../grafana/dashboards", provider["options"]["path"]] in mounts
    assert "daemon:9464" in (DEPLOY / "prometheus/prometheus.yml").read_text()
    servers = settings_of(COMPOSE["simulator"]["command"], DEPLOY / "compose/config.yaml").kafka.bootstrap_servers
    assert f"://{servers}" in COMPOSE["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_compose_file_s_broker_simulator_and_daemon_work_together_as_processes(tmp_path):
    require("java", "mvn")
    host, inside = free_port(), free_port()
    text = "".join(
        f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
        for name, value in COMPOSE["kafka"]["environment"].items()
        if name not in ("KAFKA_LOG_DIRS", "KAFKA_CONTROLLER_QUORUM_VOTERS")
    )
    for theirs, ours in (19092, inside), (9092, host), (9093, host + 1):
        text = re.sub(rf"://\w*:{theirs}\b", f"://127.0.0.1:{ours}", text)
    (tmp_path / "broker").write_text(text)
    broker = start_broker(host, tmp_path / "broker.log", {"BROKER_PROPERTIES": str(tmp_path / "broker")})
    config, server = DEPLOY / "compose/config.yaml", on_kafka(f"127.0.0.1:{inside}")[-1]
    simulator = subprocess.Popen([command("msgode"), "simulate", "--config", config, "--set", server])
    try:
        with Daemon(tmp_path, server, "training.enabled=false", config=config) as daemon:
            daemon.wait_for(lambda: daemon.metric("msgode_forecasts_total") > 20, 90, "forecasts")
            daemon.wait_for(
                lambda: daemon.metric("msgode_partitions") == daemon.metric("msgode_streams") == 4, 9, "all"
            )
            assert simulator.poll() is None
    finally:
        simulator.kill()
        simulator.wait()
        remove_broker(broker, host)


@pytest.mark.parametrize(("name", "role"), [("msgode", "all"), ("trainer", "train")])
def test_a_kubernetes_manifest_is_valid_and_its_pod_has_what_the_daemon_needs(tmp_path, name, role):
    check(command("kubernetes-validate"), "--strict", "--quiet", path := DEPLOY / f"kubernetes/{name}.yaml")
    shared = next(yaml.safe_load_all((DEPLOY / "kubernetes/msgode.yaml").read_text()))
    (tmp_path / "config.yaml").write_text(shared["data"]["config.yaml"])
    workload = list(yaml.safe_load_all(path.read_text()))[-1]["spec"]
    pod = workload["template"]["spec"]
    [container] = pod["containers"]
    settings, mounts = settings_of(container["command"], tmp_path / "config.yaml"), container["volumeMounts"]
    assert (settings.role, settings.http.host) == (role, "0.0.0.0")
    assert container["ports"][0]["containerPort"] == settings.http.port
    assert any(settings.state_dir.startswith(f"{mount['mountPath']}/") for mount in mounts)
    volumes = [*pod["volumes"], *(claim["metadata"] for claim in workload.get("volumeClaimTemplates", []))]
    assert {mount["name"] for mount in mounts} == {volume["name"] for volume in volumes}
    assert [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")] == [
        "/healthz",
        "/readyz",
    ]


def test_the_systemd_unit_passes_systemd_s_own_check(tmp_path):
    require("systemd-analyze")
    text = (DEPLOY / "systemd/msgode.service").read_text()
    assert settings_of(re.search(r"ExecStart=(.*)", text)[1].split(), ROOT / "config.yaml").state_dir == "state"
    (unit := tmp_path / "msgode.service").write_text(
        text.replace("/opt/msgode/bin/msgode-daemon", command("msgode-daemon"))
    )
    check("systemd-analyze", "verify", unit)

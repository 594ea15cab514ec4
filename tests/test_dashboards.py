"""The dashboards and alerts, against a real Prometheus that scrapes two replicas. Nothing here renders them."""

import json
import re
import runpy
import subprocess

import numpy as np
import yaml

from benchmarks.faults.feeder import known_mode, message
from benchmarks.faults.rig import Rig
from benchmarks.processes import ROOT, prometheus, wait_for
from msgode.daemon.metrics import MATRIX_COLUMNS, MATRIX_ROWS, Metrics
from msgode.model.forgetting import Performance
from tests.conftest import require

GRAFANA, PROMETHEUS = ROOT / "deploy/grafana", ROOT / "deploy/prometheus"
BOARDS = {path.name: path.read_text() for path in (GRAFANA / "dashboards").iterdir()}
PANELS = [panel for text in BOARDS.values() for panel in json.loads(text)["panels"]]
ALERTS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def filled(target):
    return target["expr"].replace("$job", "msgode").replace("$__rate_interval", "1m").replace("$__range", "5m")


def test_the_dashboards_are_what_their_generator_writes_and_use_the_provisioned_source():
    assert runpy.run_path(GRAFANA / "generate.py")["dashboards"]() == BOARDS
    [source] = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())["datasources"]
    assert {own["datasource"]["uid"] for panel in PANELS for own in (panel, *panel["targets"])} == {source["uid"]}


def test_every_alert_has_a_passing_case_an_action_and_metrics_that_exist():
    require("promtool")
    subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", PROMETHEUS / "alerts.test.yml"], check=True)
    cases = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]
    assert [case["alert_rule_test"][0]["alertname"] for case in cases] == [rule["alert"] for rule in ALERTS]
    families = {family.name for family in Metrics().registry.collect()}
    for rule in ALERTS:
        assert rule["annotations"]["action"]
        assert {name.removesuffix("_total") for name in re.findall(r"msgode_\w+", rule["expr"])} <= families
        assert f"`{rule['alert']}`" in (ROOT / "docs/metrics.md").read_text()


def test_every_panel_has_data_and_counts_two_replicas_rightly(broker, tmp_path):
    require("prometheus", "promtool")
    with Rig(broker, tmp_path, partitions=2) as rig:
        modes = [known_mode(), known_mode(3)]
        daemons = [rig.start("training.min_frames=100000", modes=[mode]) for mode in modes]
        with prometheus(tmp_path, [daemon.port for daemon in daemons]) as query:
            rig.balanced(*daemons)
            rig.feeder.inject([message('a"}\n\\', at / 10, [[at % 3, 0]]) for at in range(30)])
            rig.feeder.start(40)
            queries = [(filled(target), panel["title"]) for panel in PANELS for target in panel["targets"]]

            def values(expression):
                return [float(own["value"][1]) for own in query(expression)]

            def shown(title):
                return values(next(expression for expression, own in queries if own == title))

            def whole(expression):
                return (found := values(expression)) and np.isfinite(found).all()

            wait_for(lambda: shown("Streams with no mode") == [1] and shown("Streams") == [7], 90, "the modes")
            for expression, title in queries:
                wait_for(lambda expression=expression: whole(expression), 30, f"data in {title}: {expression}")
            assert (shown("Modes"), shown("Replicas ready"), sorted(shown("Streams by mode"))) == ([2], [2], [0, 1, 6])
            assert (shown("Mode timeline"), len(shown("Performance matrix"))) == ([1] * 7, 4)
            wait_for(lambda: 0.5 < shown("Skill")[0] < 1, 60, "the warm-up to stop counting")
            for block in re.findall(r"```promql\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.DOTALL):
                assert whole(block)
            for daemon in daemons:
                subprocess.run(["promtool", "check", "metrics"], input=daemon.get("/metrics")[1], text=True, check=True)


def test_the_matrix_keeps_bounded_rows_of_the_most_forgotten_modes():
    metrics = Metrics()
    for size in range(1, 100):
        errors = {f"m-{number:x}": number + size / 1000 for number in range(size)}
        metrics.show(Performance(errors, dict.fromkeys(errors, 0.0) | {f"m-{size - 1:x}": 1.0}))
    assert len(metrics.matrix.rows) == MATRIX_ROWS * MATRIX_COLUMNS
    assert (metrics.matrix.rows["99", "m-62"], metrics.matrix.rows["90", "m-0"]) == (98.099, 0.09)

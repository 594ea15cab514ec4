"""Real sensors, with no labels."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import recordings, sensors
from msgode.daemon.cli import main
from tests.systems import sets

pytestmark = pytest.mark.skipif("MSGODE_DATA" not in os.environ, reason="needs MSGODE_DATA: see docs/benchmarks.md")


@pytest.mark.timeout(900)
def test_the_activities_get_their_own_modes_in_a_replay_and_through_kafka(broker):
    recording, brief = recordings.activities(Path(os.environ["MSGODE_DATA"])), "training.steps=150"
    with ThreadPoolExecutor() as beside:
        replayed = beside.submit(sensors.through_replay, recording, brief)
        assert 5 <= sensors.live(recording, broker.address, 0, brief)["modes"] <= 7
    figures = replayed.result()
    assert (figures["windows"], figures["online_var"]) == (2500, pytest.approx(0.335, abs=0.001))
    assert 5 <= figures["modes"] <= 7
    assert figures["rand"] >= 0.9
    assert figures["ratio"] <= 0.93
    assert 0.85 <= figures["coverage"] <= 0.95


def test_the_sensor_benchmark_runs(tmp_path, capsys):
    options = ["--data", os.environ["MSGODE_DATA"], "--recordings", "skab-valve1-0", "--parts", "replay"]
    sensors.main([str(tmp_path), "--quick", *options])
    ratio = capsys.readouterr().out.splitlines()[2].split("|")[4]
    assert float(ratio) <= 1.05


BODY = "{rate: 25, nodes: [torso, rarm, larm, rleg, lleg], features: [ax, ay, az, gx, gy, gz, mx, my, mz]}"
JOINTS = "{rate: 120, columns: [a, b, c, d, label], ignore: [label]}"


@pytest.mark.parametrize(
    ("name", "mapping", "rows", "nodes"),
    [
        ("dsads/a10", BODY, 7500, 5),
        ("cmu86/86_01.csv", JOINTS, 4579, 4),
        ("skab/valve1-0.csv", "{ignore: [anomaly, changepoint]}", 1147, 8),
    ],
)
def test_each_kind_of_recording_replays_as_it_is(tmp_path, name, mapping, rows, nodes):
    settings = sets([f"input={mapping}", "training.enabled=false", f"state_dir={tmp_path}"])
    assert main(["replay", str(Path(os.environ["MSGODE_DATA"], name)), "--out", str(tmp_path), *settings]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["records"], summary["rejected"]) == (rows, {})
    assert summary["errors"]["forecast"] < summary["errors"]["last_value"]
    assert len(json.loads((tmp_path / "forecasts.jsonl").read_text().splitlines()[-1])["nodes"]) == nodes

"""Real sensors, with no labels."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import recordings, sensors

pytestmark = pytest.mark.skipif("MSGODE_DATA" not in os.environ, reason="needs MSGODE_DATA: see docs/benchmarks.md")


@pytest.mark.timeout(900)
def test_the_activities_get_their_own_modes_in_a_replay_and_through_kafka(broker):
    recording, brief = recordings.activities(Path(os.environ["MSGODE_DATA"])), "training.steps=150"
    with ThreadPoolExecutor() as beside:
        replayed = beside.submit(sensors.through_replay, recording, brief)
        assert 5 <= sensors.live(recording, broker[1], 0, brief)["modes"] <= 7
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

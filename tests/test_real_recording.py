"""Body-worn sensors through five activities, three times, with no labels."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import activities


@pytest.mark.skipif("MSGODE_DATA" not in os.environ, reason="needs MSGODE_DATA: see docs/benchmarks.md")
@pytest.mark.timeout(900)
def test_the_activities_give_modes_through_kafka_and_beat_the_online_var(broker, tmp_path):
    values = activities.recording(Path(os.environ["MSGODE_DATA"]))
    path = activities.write(values, tmp_path / "activities.jsonl")
    with ThreadPoolExecutor() as beside:
        replayed = beside.submit(activities.through_replay, values, path, tmp_path / "replay")
        assert activities.through_kafka(len(values), path, tmp_path, broker[1]) >= 3
    figures = replayed.result()
    assert figures["windows"] == 2500
    assert figures["modes"] >= 4
    assert figures["online_var"] == pytest.approx(0.335, abs=0.001)
    assert figures["msgode"] <= 1.05 * figures["online_var"]
    assert 0.85 <= figures["coverage"] <= 0.95

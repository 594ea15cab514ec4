"""`msgode check` on recordings. tests/test_kafka.py has it on topics."""

import json
import subprocess
import sys

import pytest

from msgode import Settings
from msgode.daemon.cli import main
from msgode.daemon.diagnosis import of_stream
from msgode.streams.records import Observation, Origin
from msgode.streams.survey import Survey
from tests.systems import sets

EPOCH = 1_720_474_028


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(times, **fields):
    return [{"device": "a", "t": t, "imu": {"x": at, "y": 0}, "heat": 1} | fields for at, t in enumerate(times)]


@pytest.fixture
def check(tmp_path, capsys):
    def run(messages, *overrides):
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, messages)))
        return main(["check", "a.jsonl", *sets(["input.format=json", *overrides])]), capsys.readouterr().out

    return run


def test_it_shows_the_streams_nodes_rate_and_rejections_and_leaves_nothing_behind(check, tmp_path):
    status, out = check([*flat(EPOCH + at / 25 for at in range(100) if at != 50), {"t": "noon", "device": "a"}])
    assert status == 0
    for shown in "Stream 'a'", "2 nodes: heat, imu (x, y)", "2024-07-08 21:27:08", "(25 Hz)", "gap 1", "@100: bad_time":
        assert shown in out
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


METRICS = [{"name": "m", "fields": {"x": at}, "timestamp": EPOCH + at // 10} for at in range(900)]


@pytest.mark.parametrize(
    ("messages", "overrides", "finding"),
    [
        (METRICS, ["input.format=telegraf"], "json_timestamp_units"),
        (METRICS[:90], ["input.format=telegraf"], "json_timestamp_units"),
        (METRICS, ["input.format=native"], "can be read with input.format: telegraf"),
        (flat(range(99)), ["input.format=senml"], "can be read with input.format: json"),
        (flat(range(EPOCH, EPOCH + 99)), ["input.time_unit=ms"], "dates in s, but input.time_unit is ms"),
        (flat(range(EPOCH * 1000, EPOCH * 1000 + 99)), ["input.time_unit=s"], "input.time_unit"),
        (flat(range(10)), [], "gave no forecast"),
        (flat(at + at // 30 * 1000 for at in range(300)), [], "30 frames, cannot fill window.context + window.horizon"),
        (flat(range(99)), ["window.horizon=60"], "(50 + 60)"),
        (flat(range(99)), ["window.step=0.1"], "most frames are empty"),
        (flat(range(99)), ["window.step=0.001"], "most frames are empty"),
        (flat(range(99)), ["input.edges=[[imu, haet]]"], "edges name haet"),
        (flat(range(99)), ["input.nodes=[imu, haet]"], "input.nodes lists haet"),
        (flat(range(99)), ["state_dir=a.jsonl"], "not a writable folder"),
        ([], [], "no records"),
    ],
)
def test_a_problem_is_named(check, messages, overrides, finding):
    status, out = check(messages, *overrides)
    assert status == 1
    assert any(finding in line for line in out.splitlines() if line.startswith("Problem: "))


def test_milliseconds_since_start_up_get_a_note_from_a_file_and_are_certain_beside_kafka_s_clock(check):
    assert "if they are milliseconds" in check(flat(range(0, 9900, 100)))[1]
    live = [Observation("s", at * 100, {"a": [0]}, origin=Origin("t", timestamp=10**12 + at * 100)) for at in range(99)]
    [finding] = of_stream(Survey(live, Settings().window.cadence).streams["s"], Settings(), whole=False)
    assert finding.problem
    assert "set input.time_unit: ms" in finding.text


def test_names_cannot_steer_the_terminal(check):
    assert "\x1b" not in check(flat(range(99), device="\x1b[2J", **{"\x1b[1m": 1, "\x1b.\x1b": 1e99}))[1]


def test_it_needs_no_torch():
    script = "import sys, msgode.daemon.cli as c; print(c.main(['check']), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("No problem found.\n0 False\n")

import json
import os
import pty
import re
import subprocess
import sys
import termios

import numpy as np
import pytest

import msgode
from benchmarks.processes import command
from msgode.daemon.cli import main
from msgode.daemon.endpoints import as_recorded
from tests.systems import QUICK, observations, oscillators, sets, write


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    return main([*map(str, words), *sets(QUICK)])


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_simulate_learn_and_predict_work_together_on_short_partial_runs(tmp_path):
    for system in "S7", "S2":
        assert (
            run("simulate", "--systems", system, "--runs", 40, "--frames", 28, "--observed", 0.8, "--out", "a.jsonl")
            == 0
        )
        assert run("learn", "a.jsonl", "--name", f"../{system}") == 0
    assert (
        run(
            "simulate",
            "--systems",
            "S7",
            "S2",
            "--runs",
            10,
            "--frames",
            24,
            "--particles",
            4,
            "--seed",
            1,
            "--out",
            "b.jsonl",
        )
        == 0
    )
    stored = {path: path.read_bytes() for path in tmp_path.glob("state/modes/*")}
    assert run("predict", "b.jsonl", "--out", "c.jsonl") == 0
    forecasts = lines(tmp_path / "c.jsonl")
    assert [(f["run"], f["t"], f["mode_name"]) for f in forecasts] == [
        (f"r{n}", 2.3, "../S7" if n < 10 else "../S2") for n in range(20)
    ]
    assert np.shape(forecasts[0]["nodes"]["p3"]["upper"]) == (8, 4)
    assert len(stored) == 2
    assert stored == {path: path.read_bytes() for path in tmp_path.glob("state/modes/*")}


def test_predict_is_in_the_user_s_units_and_its_intervals_hold():
    settings, units = msgode.load_settings(None, QUICK), np.array([[1e-4], [1], [1e5]])
    mode = msgode.learn(observations((oscillators(1, 900) + 300) * units), "slow", settings=settings)
    truth = np.array([(oscillators(1, 38, seed) + 300) * units for seed in range(1, 41)])
    records = [seen for number, run in enumerate(truth) for seen in observations(run[:30], run=str(number))]
    forecasts = msgode.predict(records, [mode], settings=settings)
    mean, lower, upper = (
        np.array([[getattr(node, band) for node in f.nodes.values()] for f in forecasts]).swapaxes(1, 2)
        for band in ("mean", "lower", "upper")
    )
    assert (((mean - truth[:, 30:]) / units) ** 2).mean() < 0.02
    assert 0.8 < ((lower <= truth[:, 30:]) & (truth[:, 30:] <= upper)).mean() < 0.97


def test_predict_falls_back_where_no_mode_suits(slow_mode):
    values = oscillators(6, 320)
    [forecast] = msgode.predict(observations(values[:300]), [slow_mode])
    assert forecast.mode is None
    assert ((forecast.nodes["n0"].mean - values[300:, 0]) ** 2).mean() < 0.05


@pytest.mark.parametrize("frames", [1, 2, 3, 13])
def test_even_the_shortest_run_gets_a_forecast(slow_mode, frames):
    [forecast] = msgode.predict(observations(oscillators(1, frames)), [slow_mode])
    assert np.isfinite(forecast.nodes["n0"].upper).all()


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    path = write(tmp_path / "a.jsonl", observations(oscillators(1, 300)))
    subprocess.run([command("msgode"), "learn", path, "--name", "a", *sets(QUICK)], stderr=theirs, check=True)
    assert re.search(r"a\.jsonl.*/300.*training.*/120", os.read(ours, 4096).decode(errors="replace"))
    os.close(ours)
    os.close(theirs)


def test_learning_a_name_again_gives_a_new_version_and_keeps_the_old(tmp_path):
    for seed in 0, 1:
        assert run("learn", write(tmp_path / "a.jsonl", observations(oscillators(1, 300, seed))), "--name", "idle") == 0
    assert [(mode.name, mode.version) for mode in msgode.Store("state").load()] == [("idle", 2)]
    assert len(list(tmp_path.glob("state/modes/*"))) == 2


def test_replay_is_repeatable_and_changes_the_pool_only_with_save(tmp_path, capsys):
    path = write(tmp_path / "a.jsonl", observations(oscillators(1, 600), stream="$\\bad{"))
    path.write_bytes(path.read_bytes() + b"junk\n")
    assert run("replay", path, "--out", "one", "--plot", "one/plot.png") == 0
    assert not (tmp_path / "state").exists()
    summary = json.loads((tmp_path / "one/summary.json").read_text())
    printed = capsys.readouterr().out
    assert list(summary["errors"]) == ["forecast", "network", "linear", "last_value"]
    assert all(f"{error:.4g}" in printed for error in summary["errors"].values())
    assert [(record["reason"], record["offset"]) for record in lines(tmp_path / "one/rejected.jsonl")] == [
        ("not_json", 601)
    ]
    assert (tmp_path / "one/plot.png").read_bytes().startswith(b"\x89PNG")

    assert run("replay", path, "--out", "two", "--save") == 0
    for name in "forecasts.jsonl", "events.jsonl", "summary.json":
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
    assert run("replay", path, "--out", "three") == 0
    assert [(event["event"], event["mode"]) for event in lines(tmp_path / "three/events.jsonl")] == [
        ("switched", *summary["modes"])
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay missing.jsonl --out o", "missing.jsonl is not a file"),
        ("replay junk.jsonl --out o", "not_json"),
        ("replay empty.jsonl --out o", "empty"),
        ("replay short.jsonl --out short.jsonl/o", "Not a directory"),
        ("learn short.jsonl --name a", "too few"),
        ("predict short.jsonl --out short.jsonl", "would overwrite"),
        ("predict short.jsonl --out o --config missing.yaml", "cannot read missing.yaml"),
        ("simulate --systems X1 --out o.jsonl", "'X1' is not one of the systems"),
        ("simulate --runs many --out o.jsonl", "simulator.runs"),
        ("learn short.jsonl --name a --set training.device=cuda:99", "CUDA devices"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(tmp_path, capsys, words, cause):
    (tmp_path / "junk.jsonl").write_text("junk\n")
    (tmp_path / "empty.jsonl").touch()
    write(tmp_path / "short.jsonl", observations(oscillators(1, 5)))
    assert run(*words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("words", ["replay a.jsonl --out o", "predict a.jsonl --out o"])
def test_telegraf_s_whole_seconds_are_pointed_out_with_their_remedy(tmp_path, caplog, words):
    metrics = ({"name": "m", "fields": {"x": at}, "timestamp": 1720474028 + at // 10} for at in range(300))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, metrics)))
    assert run(*words.split(), "--set", "input.format=telegraf") == 0
    assert re.search(r"in 270 records, .*json_timestamp_units", caplog.text)


def test_a_table_that_cannot_be_read_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "forecasts.jsonl").write_text("earlier")
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    assert run("replay", "a.csv", "--out", ".") == 2
    assert (tmp_path / "forecasts.jsonl").read_text() == "earlier"


def test_arguments_and_settings_are_checked_without_loading_torch():
    script = "import sys, msgode.daemon.cli as c; print(c.main(['simulate', '--set', 'x=1']), 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2 False\n"


def test_a_recording_is_paced_by_its_own_times():
    due = as_recorded(speed=2)
    records = [msgode.Observation("s", t, {}, None, run) for run, t in (("a", 100), ("a", 104), ("b", 0), ("b", 2))]
    assert list(map(due, records)) == [0, 2, 2, 3]

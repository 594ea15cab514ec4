"""The paper's protocol, and the command that runs it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.continual import jobs, report, run
from benchmarks.continual.folder import Folder, Size
from benchmarks.continual.peers import last_value, ridge_var
from benchmarks.continual.tasks import SEQUENCES, make_task
from benchmarks.continual.variants import ABLATIONS, learn_variant


@pytest.fixture(scope="module")
def task():
    return make_task("S7", 0, share=0.05)


def test_the_runs_are_observed_as_the_protocol_says(task):
    training, test = (np.isfinite(runs.values[..., 0]).sum(1) for runs in (task.training, task.test))
    assert (training.min(), training.max(), test.min(), test.max()) == (40, 52, 24, 30)
    assert task.training.values.shape == task.test.values.shape == task.future.shape == (50, 60, 5, 4)
    assert not (task.test.values[:, None] == task.training.values).all(-1).any()


def test_errors_are_on_a_scale_from_minus_one_to_one(task):
    assert task.score(task.future + np.array([0.5, 0.5, 0, 0]))["mse"] == pytest.approx(0.5, rel=0.01)
    assert task.score(ridge_var(task))["mse"] < 0.7 * task.score(last_value(task))["mse"]
    with pytest.raises(ValueError, match="incomplete"):
        task.score(task.future * np.nan)


def test_performance_and_forgetting_follow_the_paper():
    rows = [[{"mse": error} for error in row] for row in ([1], [2, 3], [4, 4, 7])]
    assert report.averages(report.matrix(rows)) == (5, 2)


def test_each_ablation_trains_a_different_mode(task):
    modes = {name: learn_variant(replace(variant, epochs=2), task, 0, 0) for name, variant in ABLATIONS.items()}
    assert len({mode.id for mode in modes.values()}) == len(modes)
    assert (modes["no-dense"].parameters.gains == 1).all()


def test_the_command_reports_every_method_and_resumes(tmp_path, monkeypatch, capsys):
    folder = Folder(tmp_path, run.QUICK)
    monkeypatch.setitem(SEQUENCES, "1", ("S7", "S2"))
    monkeypatch.setitem(jobs.TUNING, "particles", ("S3",))
    for method in jobs.OURS, "replay", "joint", "mean":
        jobs.sequence(folder, method, "1", 0)
    monkeypatch.setattr(Folder, "task", None)
    assert jobs.sequence(folder, "replay", "1", 0)["setting"] in jobs.RIVALS["replay"].CHOICES
    monkeypatch.undo()

    monkeypatch.setitem(SEQUENCES, "1", ("S7", "S2"))
    run.main([str(tmp_path), "--quick", "--methods", "last-value", "--sequences", "cells", "--seeds=1", "--workers=1"])
    methods = json.loads((tmp_path / "results.json").read_text())["methods"]
    ours = methods[jobs.OURS]["1"]
    assert ours["performance"] < 0.7 * methods["mean"]["1"]["performance"]
    assert ours["command"] == pytest.approx(ours["performance"], rel=1e-3)
    assert ours["right_mask"] > 0.9
    assert methods["joint"]["1"]["forgetting"] is None
    assert methods["last-value"]["cells"]["forgetting"] == 0
    assert "| replay | 1 |" in capsys.readouterr().out
    assert (tmp_path / "matrix-1.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="another size"):
        Folder(tmp_path, Size()).claim()

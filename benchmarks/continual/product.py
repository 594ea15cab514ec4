"""The product on a task, as users run it: `msgode learn`, and `predict` from Python and from the command line."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import msgode
from benchmarks.continual.tasks import Observed, Task
from benchmarks.processes import child_seconds, command
from msgode.daemon.offline import predict_runs
from msgode.model.pool import Pool
from msgode.streams import wire
from msgode.streams.runs import gather

# A forecast starts at a run's last observation, which may be a few frames before the end of its context.
SLACK = 8


def learn(task: Task, seed: int, steps: int | None) -> tuple[msgode.Mode, float]:
    """The CPU-seconds are those of the whole command, with start-up and reading."""
    settings = [*_window(task, 0), f"training.seed={seed}", "training.device=cpu", f"training.steps={steps or ''}"]
    with tempfile.TemporaryDirectory() as scratch:
        seconds = _run(Path(scratch), task.training, ["learn", "--name", task.system], settings)
        [mode] = msgode.Store(scratch).load()
    return mode, seconds


class Examiner:
    """Scores pools on one task's test runs, with the mask chosen from each run alone."""

    def __init__(self, task: Task) -> None:
        self._task, self._settings = task, msgode.load_settings(None, _window(task, SLACK))
        self._recording = gather(task.test.records(), None, self._settings.window.context)

    def through_python(self, modes: Sequence[msgode.Mode]) -> dict[str, float]:
        forecasts = predict_runs(self._recording, Pool(modes), self._settings)
        return self._score(
            msgspec.structs.asdict(made) | {"nodes": {n: msgspec.structs.asdict(b) for n, b in made.nodes.items()}}
            for made in forecasts
        )

    def through_command(self, modes: Sequence[msgode.Mode]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for mode in modes:
                msgode.Store(folder).save(mode)
            _run(folder, self._task.test, ["predict", "--out", folder / "out.jsonl"], _window(self._task, SLACK))
            with (folder / "out.jsonl").open() as lines:
                return self._score(map(json.loads, lines))

    def _score(self, forecasts: Iterable[dict[str, Any]]) -> dict[str, float]:
        task, right = self._task, 0
        bands = {band: np.full_like(task.future, np.nan) for band in ("mean", "lower", "upper")}
        for made in forecasts:
            skipped = task.test.values.shape[1] - 1 - round(made["t"] / task.test.step)
            for band, table in bands.items():
                rows = np.stack([made["nodes"][name][band] for name in task.test.nodes], 1)
                table[int(made["run"])] = rows[skipped : skipped + task.horizon]
            right += made["mode_name"] == task.system
        covered = (bands["lower"] <= task.future) & (task.future <= bands["upper"])
        return task.score(bands["mean"]) | {"right_mask": right / len(task.future), "coverage": float(covered.mean())}


def _window(task: Task, slack: int) -> list[str]:
    return [f"window.context={task.test.values.shape[1]}", f"window.horizon={task.horizon + slack}"]


def _run(folder: Path, runs: Observed, words: list[str | Path], settings: list[str]) -> float:
    recording = folder / "runs.jsonl"
    recording.write_bytes(b"\n".join(map(wire.encode, runs.records())))
    options = [f"--set={setting}" for setting in (*settings, f"state_dir={folder}")]
    start = child_seconds()
    subprocess.run([command("msgode"), *words, recording, *options], check=True, stdout=subprocess.DEVNULL)
    return child_seconds() - start

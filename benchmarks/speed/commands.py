"""The Python API and the commands, end to end. A command's time includes its start-up."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import monotonic, process_time, sleep

import msgode
from benchmarks.processes import Daemon, child_seconds, command, peak_megabytes
from benchmarks.speed.bench import DEFAULT, PAPERS, Bench, Row, write


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float


def run(*words: object, status: int = 0, environment: Mapping[str, str] = {}) -> Cost:
    arguments, quiet = [command(str(words[0])), *map(str, words[1:])], subprocess.DEVNULL
    start, before, peak = monotonic(), child_seconds(), 0.0
    process = subprocess.Popen(arguments, stdout=quiet, stderr=quiet if status else None, env=os.environ | environment)
    while process.poll() is None:
        peak = max(peak, peak_megabytes(process.pid))
        sleep(0.01)
    if process.returncode != status:
        raise RuntimeError(f"{arguments} ended with status {process.returncode}")
    return Cost(monotonic() - start, child_seconds() - before, peak)


def start_up(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        state, tiny = f"--set={bench.state(folder)}", write(folder / "tiny.jsonl", DEFAULT.records(1, 60))
        (folder / "bad.yaml").write_text("windw: {}")
        replaying = "msgode", "replay", tiny, "--out", folder / "out", state
        cases = {
            "`msgode --help`": lambda: run("msgode", "--help").wall,
            "`msgode-daemon --help`": lambda: run("msgode-daemon", "--help").wall,
            "A configuration error": lambda: run("msgode-daemon", "--config", folder / "bad.yaml", status=2).wall,
            "`predict` on 60 frames": lambda: run("msgode", "predict", tiny, "--out", folder / "o.jsonl", state).wall,
            "`replay` on 60 frames": lambda: run(*replaying).wall,
            "The daemon, until it is ready": lambda: _until_ready(folder),
        }
        for name, case in cases.items():
            yield {"Start-up": name, "Seconds": f"{median(case() for _ in range(bench.size(3, 1))):.2f}"}
        if not bench.quick:
            first = run(*replaying, environment={"NUMBA_CACHE_DIR": str(folder / "kernels")})
            yield {"Start-up": "That `replay` as the first command after installing", "Seconds": f"{first.wall:.2f}"}


def _until_ready(folder: Path) -> float:
    start = monotonic()
    with Daemon(folder, f"state_dir={folder}") as daemon:
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 60, "readiness")
        return monotonic() - start


def rate_row(name: str, records: int, forecasts: float, seconds: float, megabytes: float, bolt: float) -> Row:
    return {
        "Interface": name,
        "Records": f"{records:,}",
        "CPU-seconds": f"{seconds:.1f}",
        "Forecasts a second": f"{forecasts / seconds:,.0f}" if forecasts else "",
        "Times Bolt's": f"{forecasts / seconds / bolt:.1f}" if forecasts and bolt == bolt else "",
        "Peak MB": f"{megabytes:,.0f}" if megabytes else "",
    }


def interfaces(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, task = Path(scratch), bench.task
        state, out = f"--set={bench.state(folder)}", folder / "out"
        window = [f"--set={setting}" for setting in PAPERS.settings]

        records, settings = list(task.test.records()), msgode.load_settings(None, PAPERS.settings)
        bolt, start = bench.bolt_rate(), process_time()
        made = len(msgode.predict(records, [bench.mode], settings=settings))
        yield rate_row(f"`msgode.predict`, {made:,} test runs", len(records), made, process_time() - start, 0, bolt)
        cost = run(
            "msgode", "predict", write(folder / "a.jsonl", iter(records)), "--out", f"{out}.jsonl", state, *window
        )
        yield rate_row("`msgode predict`, the same", len(records), made, cost.cpu, cost.megabytes, bolt)

        records = list(task.training.records())
        recipe = [*window, f"--set=state_dir={out}", "--set=training.device=cpu"]
        recipe += ["--set=training.steps=60"] * bench.quick
        cost = run("msgode", "learn", write(folder / "a.jsonl", iter(records)), "--name", "timed", *recipe)
        yield rate_row("`msgode learn`, the training runs", len(records), 0, cost.cpu, cost.megabytes, bolt)

        for load, streams, frames in (PAPERS, 100, 4000), (DEFAULT, 100, 4000), (DEFAULT, 1, 40_000):
            recording = write(folder / "a.jsonl", load.records(streams, frames // bench.size(1, 100)))
            options = [f"--set={setting}" for setting in (*load.settings, "training.enabled=false")]
            before, cost = bench.bolt_rate(), run("msgode", "replay", recording, "--out", out, state, *options)
            summary, bolt = json.loads((out / "summary.json").read_text()), (before + bench.bolt_rate()) / 2
            served = 1 - summary["forecasts_by_mode"].get("none", 0) / summary["forecasts"]
            name = f"`msgode replay`, {load.name}, {streams} stream{'s' * (streams > 1)}, {served:.0%} with a mode"
            yield rate_row(name, summary["records"], summary["forecasts"], cost.cpu, cost.megabytes, bolt)

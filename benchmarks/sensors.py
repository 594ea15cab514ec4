"""Real sensors, with no labels: python -m benchmarks.sensors OUT --data DATA [--quick]

The last two thirds of each recording are scored, with each channel scaled by its overall deviation.
"""

import importlib.util
import json
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import parallel
from benchmarks.processes import Daemon, broker, command, send
from benchmarks.recordings import RECORDINGS, Recording

HORIZON = STRIDE = 10
CHRONOS_CONTEXT, CHRONOS_WINDOWS = 250, 200
LIVE_SPEED = 5
COLUMNS = {
    "msgode": "{msgode:.3g}",
    "Online VAR": "{online_var:.3g}",
    "Ratio": "{ratio:.3f}",
    "Last value": "{last_value:.3g}",
    "Mean": "{mean:.3g}",
    "Coverage": "{coverage:.1%}",
    "Modes": "{modes}",
    "Rand index": "{rand}",
}


def online_var(scaled: np.ndarray, lags: int = 12, penalty: float = 100) -> dict[int, np.ndarray]:
    """Forecasts by the number of frames seen: a direct ridge VAR, refitted every 100 frames on all the past."""
    flat = scaled.reshape(len(scaled), -1)

    def inputs(seen: int) -> np.ndarray:
        return np.append(flat[seen - lags : seen], 1)

    gram, cross, weights = penalty * np.eye(lags * flat.shape[1] + 1), 0, None
    forecasts, used = {}, lags
    for seen in range(100, len(flat), STRIDE):
        if seen % 100 == 0:
            cuts = range(used, seen - HORIZON + 1)
            x, y = np.array([inputs(cut) for cut in cuts]), np.array([flat[c : c + HORIZON].ravel() for c in cuts])
            gram, cross, used = gram + x.T @ x, cross + x.T @ y, cuts.stop
            weights = np.linalg.solve(gram, cross)
        forecasts[seen] = (inputs(seen) @ weights).reshape(HORIZON, *scaled.shape[1:])
    return forecasts


def scored(recording: Recording) -> range:
    """The windows that count, by the number of frames seen."""
    frames = len(recording.values)
    return range(-(-frames // (3 * STRIDE)) * STRIDE, frames - HORIZON + 1, STRIDE)


def sampled(recording: Recording) -> range:
    return scored(recording)[:: max(len(scored(recording)) // CHRONOS_WINDOWS, 1)]


def score(recording: Recording, forecasts: Path) -> dict[str, Any]:
    values, windows = recording.values, scored(recording)
    mean, deviation = values.mean(0), values.std(0)
    scaled = (values - mean) / deviation
    made = {round(f["t"] / recording.step) + 1: f for f in map(json.loads, forecasts.read_text().splitlines())}
    reference, pasts, rows = online_var(scaled), scaled.cumsum(0), {}
    for seen in windows:
        ours, lower, upper = (
            (np.stack([made[seen]["nodes"][node][band] for node in recording.nodes], 1) - mean) / deviation
            for band in ("mean", "lower", "upper")
        )
        truth, guesses = (
            scaled[seen : seen + HORIZON],
            (ours, reference[seen], scaled[seen - 1], pasts[seen - 1] / seen),
        )
        rows[seen] = [*(((g - truth) ** 2).mean() for g in guesses), ((lower <= truth) & (truth <= upper)).mean()]
    names = "msgode", "online_var", "last_value", "mean", "coverage"
    figures = dict(zip(names, np.mean([*rows.values()], 0).tolist(), strict=True))
    sample = dict(zip(names, np.mean([rows[seen] for seen in sampled(recording)], 0).tolist(), strict=True))
    rand, last = "", [seen for seen in windows if seen > 2 * len(values) // 3]
    if recording.labels is not None:
        named = [made[seen]["mode"] or "none" for seen in last]
        rand = round(float(adjusted_rand_score(recording.labels[np.array(last) - 1], named)), 3)
    ratio = figures["msgode"] / figures["online_var"]
    return figures | {"ratio": ratio, "rand": rand, "windows": len(windows), "sample": sample}


def through_replay(recording: Recording, *overrides: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = f"window.horizon={HORIZON}", f"state_dir={folder}", *overrides
        options = ["--out", folder / "out", *(word for setting in settings for word in ("--set", setting))]
        arguments = [command("msgode"), "replay", recording.write(folder / "in.jsonl"), *options]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        summary = json.loads((folder / "out/summary.json").read_text())
        own = {"modes": len(summary["modes"]), "events": summary["events"], "with_mode": summary["errors_with_mode"]}
        return score(recording, folder / "out/forecasts.jsonl") | own


def live(recording: Recording, address: str, speed: float, *overrides: str) -> dict[str, Any]:
    """Through Kafka at `speed` times the real pace. The stream does not wait for training."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, frames = Path(scratch), len(recording.values)
        ends = "source.type=kafka", f"kafka.bootstrap_servers={address}", "sink={type: file, path: out}"
        with Daemon(folder, *ends, f"window.horizon={HORIZON}", *overrides) as daemon:
            daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, 120, "readiness")
            send(recording.write(folder / "in.jsonl"), address, speed)
            daemon.wait_for(lambda: daemon.metric("msgode_observations_total") == frames, 600, "the whole recording")
            daemon.wait_for(lambda: daemon.metric("msgode_training_jobs") == 0, 900, "the end of training")
            modes = int(daemon.metric("msgode_modes"))
        return score(recording, folder / "out/forecasts.jsonl") | {"modes": modes}


def chronos(recording: Recording) -> dict[str, Any]:
    """Chronos-2's median, zero-shot, with all channels in one group. It downloads its weights."""
    from chronos import BaseChronosPipeline

    values, windows = recording.values, sampled(recording)
    scaled = ((values - values.mean(0)) / values.std(0)).reshape(len(values), -1).astype(np.float32)
    pasts = [scaled[max(seen - CHRONOS_CONTEXT, 0) : seen].T for seen in windows]
    medians = BaseChronosPipeline.from_pretrained("amazon/chronos-2").predict_quantiles(pasts, HORIZON, [0.5])[0]
    misses = [own[..., 0].numpy().T - scaled[seen : seen + HORIZON] for own, seen in zip(medians, windows, strict=True)]
    return {"chronos": float(np.mean(np.square(misses))), "windows": len(windows)}


def _live(recording: Recording) -> dict[str, Any]:
    with broker() as address:
        return live(recording, address, LIVE_SPEED)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parallel.parser(__doc__, "little training: its figures mean nothing")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--recordings", nargs="+", choices=RECORDINGS, default=list(RECORDINGS))
    parser.add_argument("--parts", nargs="+", choices=(parts := ["replay", "chronos", "live"]), default=parts)
    arguments = parser.parse_args(argv)
    if "chronos" in arguments.parts and not importlib.util.find_spec("chronos"):
        parser.error("chronos needs: pip install --editable '.[benchmarks]'")
    recordings = {name: RECORDINGS[name](arguments.data) for name in arguments.recordings}
    seeds = {
        name: arguments.seeds[: None if name == "dsads" else 1] for name in recordings if "replay" in arguments.parts
    }
    quick = ["training.steps=30"] * arguments.quick
    jobs: dict[str, parallel.Job] = {
        f"{name}.{seed}": partial(through_replay, recordings[name], f"training.seed={seed}", *quick)
        for name, own in seeds.items()
        for seed in own
    }
    if "chronos" in arguments.parts:
        jobs |= {f"{name}.chronos": partial(chronos, recording) for name, recording in recordings.items()}
    done = parallel.results(jobs, arguments)
    rows = {name: [done[f"{name}.{seed}"] for seed in own] for name, own in seeds.items()}
    if "live" in arguments.parts and "dsads" in recordings:
        # On its own, since how soon a mode arrives depends on the trainer having a core.
        rows["dsads, live"] = [
            *parallel.results({"dsads.live": partial(_live, recordings["dsads"])}, arguments).values()
        ]
    print(parallel.table(COLUMNS, rows))
    if "chronos" in arguments.parts:
        columns = {"Windows": "{windows}", "Chronos-2": "{chronos:.3g}"}
        columns |= {heading: COLUMNS[heading] for heading in ("msgode", "Online VAR", "Last value")}
        print(parallel.table(columns, {name: [rows[name][0]["sample"] | done[f"{name}.chronos"]] for name in seeds}))


if __name__ == "__main__":
    main()

"""Real body-worn sensors, with no labels: python -m benchmarks.activities DATA [--quick]

DATA holds `dsads/aNN/p1/sNN.txt`, from the Daily and Sports Activities set (Barshan and Altun, CC BY 4.0).
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import msgode
from benchmarks.processes import Daemon, broker, command, on_kafka, send
from msgode.streams import wire

ACTIVITIES = (10, 12, 13, 15, 17)
UNITS = ("torso", "right_arm", "left_arm", "right_leg", "left_leg")
STEP, VISIT, HORIZON, STRIDE = 0.04, 2500, 10, 10
ROUND = VISIT * len(ACTIVITIES)


def recording(data: Path, rounds: int = 3) -> np.ndarray:
    """[frames, 5, 6]: each activity in turn for 100 s, with acceleration and gyroscope."""
    whole = {
        number: np.concatenate([np.loadtxt(f, delimiter=",") for f in sorted(data.glob(f"dsads/a{number}/p1/*.txt"))])
        for number in ACTIVITIES
    }
    visits = [whole[number][lap * VISIT : (lap + 1) * VISIT] for lap in range(rounds) for number in ACTIVITIES]
    return np.concatenate(visits).reshape(-1, len(UNITS), 9)[:, :, :6]


def write(values: np.ndarray, path: Path) -> Path:
    path.write_bytes(b"\n".join(map(wire.encode, msgode.from_array(values, STEP, nodes=UNITS))))
    return path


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


def score(values: np.ndarray, forecasts: Path) -> dict[str, float]:
    """MSE after the first round, each channel scaled by its overall deviation, all on the same windows."""
    mean, deviation = values.mean(0), values.std(0)
    scaled = (values - mean) / deviation
    reference, rows = online_var(scaled), []
    for forecast in map(json.loads, forecasts.read_text().splitlines()):
        seen = round(forecast["t"] / STEP) + 1
        if ROUND <= seen <= len(values) - HORIZON:
            ours, lower, upper = (
                (np.stack([forecast["nodes"][unit][band] for unit in UNITS], 1) - mean) / deviation
                for band in ("mean", "lower", "upper")
            )
            truth = scaled[seen : seen + HORIZON]
            guesses = ours, reference[seen], scaled[seen - 1], scaled[:seen].mean(0)
            rows.append([*(((g - truth) ** 2).mean() for g in guesses), ((lower <= truth) & (truth <= upper)).mean()])
    names = "msgode", "online_var", "last_value", "mean", "coverage"
    return dict(zip(names, np.mean(rows, 0).tolist(), strict=True)) | {"windows": len(rows)}


def through_replay(values: np.ndarray, path: Path, folder: Path) -> dict[str, float]:
    options = ["--out", folder, "--set", f"window.horizon={HORIZON}", "--set", f"state_dir={folder}"]
    subprocess.run([command("msgode"), "replay", path, *options], check=True)
    modes = json.loads((folder / "summary.json").read_text())["modes"]
    return score(values, folder / "forecasts.jsonl") | {"modes": len(modes)}


def through_kafka(frames: int, path: Path, folder: Path, address: str, *overrides: str) -> int:
    """The modes learned when the recording is sent as fast as the broker takes it."""
    with Daemon(folder, *on_kafka(address), f"window.horizon={HORIZON}", *overrides) as daemon:
        send(path, address)
        daemon.wait_for(lambda: daemon.metric("msgode_observations_total") == frames, 600, "the whole recording")
        daemon.wait_for(lambda: daemon.metric("msgode_training_jobs") == 0, 900, "the end of training")
        return int(daemon.metric("msgode_modes"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="two rounds, and no broker")
    arguments = parser.parse_args()
    values = recording(arguments.data, 2 if arguments.quick else 3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        path = write(values, folder / "activities.jsonl")
        figures = through_replay(values, path, folder / "replay")
        print("After the first round: " + ", ".join(f"{name} {figure:.4g}" for name, figure in figures.items()))
        print(f"msgode over the online VAR: {figures['msgode'] / figures['online_var']:.3f}")
        if not arguments.quick:
            with broker() as address:
                print(f"Modes through Kafka: {through_kafka(len(values), path, folder, address)}")


if __name__ == "__main__":
    main()

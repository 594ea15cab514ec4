"""The real recordings. docs/benchmarks.md says where to get them, and whose they are."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import msgode
from msgode.streams import wire

ACTIVITIES = (10, 12, 13, 15, 17)
VISIT = 2500


@dataclass(frozen=True)
class Recording:
    values: np.ndarray
    """[frames, nodes, features]"""
    step: float
    labels: np.ndarray | None = None

    @property
    def nodes(self) -> list[str]:
        return [f"n{index}" for index in range(self.values.shape[1])]

    def write(self, path: Path) -> Path:
        path.write_bytes(b"\n".join(map(wire.encode, msgode.from_array(self.values, self.step, nodes=self.nodes))))
        return path


def activities(data: Path) -> Recording:
    """Three rounds of each activity in turn, with the acceleration and gyroscope of five units."""
    whole = {
        number: np.concatenate([np.loadtxt(f, delimiter=",") for f in sorted(data.glob(f"dsads/a{number}/p1/*.txt"))])
        for number in ACTIVITIES
    }
    visits = [whole[number][lap * VISIT : (lap + 1) * VISIT] for lap in range(3) for number in ACTIVITIES]
    return Recording(np.concatenate(visits).reshape(-1, 5, 9)[:, :, :6], 0.04, np.repeat(ACTIVITIES * 3, VISIT))


def motion_capture(name: str, data: Path) -> Recording:
    rows = np.loadtxt(data / f"cmu86/{name}.csv", delimiter=",")
    return Recording(rows[:, :-1, None], 1 / 120, rows[:, -1])


def pendulum(every: int, data: Path) -> Recording:
    """The angles alone, since the velocities were smoothed with later samples."""
    cells = loadmat(data / "pendulum/DoublePendulumDataForParameterEstimation.mat")
    angles = np.concatenate([part[:2].T for name in ("Y_id", "Y_vad") for part in cells[name].ravel()])
    return Recording(angles[::every, :, None], every / 1000)


def pump(name: str, data: Path) -> Recording:
    """The eight sensors, with the rows taken as evenly spaced, as the VAR must take them."""
    _, *rows = csv.reader((data / f"skab/{name}.csv").read_text().splitlines(), delimiter=";")
    return Recording(np.array([row[1:9] for row in rows if row], float)[:, :, None], 1.0)


RECORDINGS: dict[str, Callable[[Path], Recording]] = {
    "dsads": activities,
    **{f"cmu{name}": partial(motion_capture, name) for name in ("86_01", "86_02", "86_03")},
    "pendulum": partial(pendulum, 1),
    "pendulum-50Hz": partial(pendulum, 20),
    **{f"skab-{name}": partial(pump, name) for name in ("anomaly-free", "valve1-0")},
}

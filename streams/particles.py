"""Unit masses in a box, joined by springs or carrying charges: the paper's physics systems."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

TICK = 0.001
TICKS_PER_FRAME = 100
FRAME_SECONDS = 0.1
MAX_FORCE = 100.0
START_SPEED = 0.5


@dataclass(frozen=True, slots=True)
class System:
    force: Literal["spring", "charge"]
    box: float
    """The walls stand this far from the centre."""
    strength: float


SYSTEMS = {
    "S1": System("spring", 10.0, 0.01),
    "S2": System("spring", 5.0, 0.01),
    "S3": System("spring", 3.0, 0.01),
    "S4": System("spring", 1.0, 0.01),
    "S5": System("spring", 0.5, 0.01),
    "S6": System("spring", 0.5, 0.1),
    "S7": System("spring", 0.5, 0.5),
    "S8": System("spring", 0.5, 1.0),
    "S9": System("spring", 3.0, 0.1),
    "S10": System("spring", 1.0, 0.5),
    "C1": System("charge", 10.0, 0.01),
    "C2": System("charge", 3.0, 0.1),
    "C3": System("charge", 1.0, 0.5),
    "C4": System("charge", 0.5, 1.0),
}


@dataclass(frozen=True, slots=True)
class Trajectories:
    states: NDArray[np.float64]
    """[runs, frames, particles, 4]: x, y, vx and vy."""
    links: NDArray[np.int64]
    """[runs, particles, particles]: 1 for a spring or the product of two charges, and 0 for no link."""


def trajectories(system: System, runs: int, frames: int, particles: int, rng: np.random.Generator) -> Trajectories:
    """Independent runs from random starts."""
    if system.force == "spring":
        upper = np.triu(rng.integers(2, size=(runs, particles, particles)), 1)
        links = upper + upper.transpose(0, 2, 1)
    else:
        charges = rng.choice([-1, 1], (runs, particles, 1))
        links = charges * charges.transpose(0, 2, 1) * (1 - np.eye(particles, dtype=np.int64))
    position = rng.normal(size=(runs, particles, 2))
    position *= system.box / np.abs(position).max((1, 2), keepdims=True)
    velocity = rng.normal(size=(runs, particles, 2))
    velocity *= START_SPEED / np.linalg.norm(velocity, axis=-1, keepdims=True)
    return Trajectories(integrate(system, links, np.concatenate([position, velocity], -1), frames), links)


def integrate(system: System, links: NDArray[np.int64], start: NDArray[np.float64], frames: int) -> NDArray[np.float64]:
    """Leapfrog from `start` [runs, particles, 4], which is the first frame, with elastic walls."""
    # Runs lie along the last axis, where numpy's loops are long and fast.
    position, velocity = np.ascontiguousarray(start.T).reshape(2, 2, start.shape[1], -1).copy()
    coupling = np.ascontiguousarray(links.T) * (-system.strength if system.force == "spring" else system.strength)

    def kick() -> NDArray[np.float64]:
        apart = position[:, :, None] - position[:, None]
        weight = coupling
        if system.force == "charge":
            squared = apart[0] ** 2 + apart[1] ** 2 + 1e-18
            weight = coupling / (squared * np.sqrt(squared))
        return np.asarray((weight * apart).sum(2).clip(-MAX_FORCE, MAX_FORCE) * (TICK / 2))

    states = np.empty((len(start), frames, *start.shape[1:]))
    half = kick()
    for frame in range(frames):
        states[:, frame] = np.concatenate([position, velocity]).T
        for _ in range(TICKS_PER_FRAME):
            velocity += half
            position += TICK * velocity
            outside = np.abs(position) > system.box
            if outside.any():
                position[outside] = np.copysign(2 * system.box, position[outside]) - position[outside]
                velocity[outside] *= -1
            half = kick()
            velocity += half
    return states

"""Every system that the simulator can run, behind one interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from msgode.streams import cells
from msgode.streams.particles import FRAME_SECONDS, SYSTEMS, System, trajectories
from msgode.streams.reactions import Kinetics
from msgode.streams.records import Links
from msgode.streams.sbml import SbmlKinetics, SbmlModel

BUILT_IN = (*SYSTEMS, *cells.CELLS)


@dataclass(frozen=True, slots=True)
class Runs:
    states: NDArray[np.float64]
    """[runs, frames, nodes, features]"""
    links: list[Links]
    """[runs]"""


class Simulated(Protocol):
    family: str
    """Systems of one family have the same nodes and features, so one stream can pass through them."""
    nodes: tuple[str, ...]
    step: float

    def runs(self, count: int, rng: np.random.Generator) -> Runs:
        """Independent runs from random starts."""


def open_system(name: str, frames: int, particles: int = 5, models: Mapping[str, SbmlModel] | None = None) -> Simulated:
    """`name` is built in, a key of `models`, or the path of an SBML file."""
    if name in SYSTEMS:
        return _Particles(SYSTEMS[name], frames, particles)
    if family := cells.CELLS.get(name):
        return _Chemistry(family.name.lower(), cells.kinetics(name), family.starts, frames, family.step)
    model = (models or {}).get(name) or SbmlModel(name)
    return _Chemistry(Path(model.path).stem[:200], SbmlKinetics(name, model), model.starts, frames, model.end / frames)


class _Particles:
    family, step = "sim", FRAME_SECONDS

    def __init__(self, system: System, frames: int, particles: int) -> None:
        self.nodes = tuple(f"p{index}" for index in range(particles))
        self._system, self._frames = system, frames

    def runs(self, count: int, rng: np.random.Generator) -> Runs:
        made, names = trajectories(self._system, count, self._frames, len(self.nodes), rng), self.nodes
        links: list[Links] = [[(names[a], names[b], str(own[a, b])) for a, b in np.argwhere(own)] for own in made.links]
        return Runs(made.states.round(8), links)


class _Chemistry:
    def __init__(
        self,
        family: str,
        kinetics: Kinetics | SbmlKinetics,
        starts: Mapping[str, tuple[float, float]],
        frames: int,
        step: float,
    ) -> None:
        self.family, self.nodes, self.step = family, kinetics.species, step
        self._kinetics, self._starts, self._times = kinetics, starts, np.arange(frames, dtype=np.float64) * step

    def runs(self, count: int, rng: np.random.Generator) -> Runs:
        starts = [{name: rng.uniform(*bounds) for name, bounds in self._starts.items()} for _ in range(count)]
        states = np.stack([self._kinetics.integrate(start, self._times) for start in starts])
        return Runs(states[..., None], [self._kinetics.links] * count)

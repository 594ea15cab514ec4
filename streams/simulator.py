"""Simulated streams that pass through a list of systems, with no sign of where one ends."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from msgode.streams.records import Observation
from msgode.streams.sbml import SUFFIXES, SbmlModel
from msgode.streams.systems import BUILT_IN, Simulated, open_system

# Pairs of nodes times frames integrated at once: enough to be quick, few enough not to keep the caller waiting.
_CHUNK = 250_000


class Simulation(Struct, frozen=True, forbid_unknown_fields=True):
    systems: Annotated[tuple[str, ...], Meta(min_length=1)] = ("S8", "S2")
    models: dict[str, SbmlModel] = {}
    """More names that `systems` can use."""
    runs: Annotated[int, Meta(ge=1)] = 66
    """Per stream, on each visit to a system."""
    frames: Annotated[int, Meta(ge=1, le=1_000_000)] = 120
    """Per run."""
    streams: Annotated[int, Meta(ge=1, le=20_000)] = 1
    particles: Annotated[int, Meta(ge=1, le=1_000)] = 5
    observed: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The chance that a node is seen in a frame."""
    rate: Annotated[float, Meta(ge=0)] = 200.0
    """Frames per second of real time for each stream. 0 is as fast as they are taken."""
    repeat: bool = True
    """Start the list again at its end."""
    seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if taken := [name for name in self.models if name in BUILT_IN]:
            raise ValueError(f"the model name {taken[0]!r} belongs to a built-in system")
        known = (*BUILT_IN, *self.models)
        if unknown := [name for name in self.systems if name not in known and not name.lower().endswith(SUFFIXES)]:
            raise ValueError(f"{unknown[0]!r} is not one of the systems {', '.join(known)}, nor an SBML file (.xml)")


def simulate(simulation: Simulation) -> Iterator[Observation]:
    """The streams' observations, interleaved frame by frame. A model that does not load raises InputError at once."""
    systems = {
        name: open_system(name, simulation.frames, simulation.particles, simulation.models)
        for name in dict.fromkeys(simulation.systems)
    }
    return _observe([systems[name] for name in simulation.systems], simulation)


def _observe(systems: Sequence[Simulated], simulation: Simulation) -> Iterator[Observation]:
    rng = np.random.default_rng(simulation.seed)
    streams, frames, numbers = simulation.streams, simulation.frames, count()
    for system in cycle(systems) if simulation.repeat else systems:
        at_once = max(1, _CHUNK // (streams * frames * len(system.nodes) ** 2))
        for first in range(0, simulation.runs, at_once):
            runs = min(at_once, simulation.runs - first)
            made = system.runs(runs * streams, rng)
            seen = rng.random(made.states.shape[:3]) < simulation.observed
            for start in range(0, runs * streams, streams):
                run = f"r{next(numbers)}"
                for frame in range(frames):
                    t = float(f"{frame * system.step:.12g}")
                    for stream, row in enumerate(range(start, start + streams)):
                        states = zip(system.nodes, made.states[row, frame].tolist(), seen[row, frame], strict=True)
                        nodes = {name: state for name, state, visible in states if visible}
                        yield Observation(
                            f"{system.family}-{stream}", t, nodes, None if frame else made.links[row], run
                        )

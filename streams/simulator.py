"""Simulated streams that pass through a list of systems, with no sign of where one ends."""

from collections.abc import Iterator
from itertools import count, cycle
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from msgode.streams.particles import FRAME_SECONDS, SYSTEMS, trajectories
from msgode.streams.records import Observation

# Particle pairs times frames integrated at once: enough to be quick, few enough not to keep the caller waiting.
_CHUNK = 250_000


class Simulation(Struct, frozen=True, forbid_unknown_fields=True):
    systems: Annotated[tuple[str, ...], Meta(min_length=1)] = ("S8", "S2")
    runs: Annotated[int, Meta(ge=1)] = 66
    """Per stream, on each visit to a system."""
    frames: Annotated[int, Meta(ge=1, le=1_000_000)] = 120
    """Per run."""
    streams: Annotated[int, Meta(ge=1, le=20_000)] = 1
    particles: Annotated[int, Meta(ge=1, le=1_000)] = 5
    observed: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The chance that a particle is seen in a frame."""
    rate: Annotated[float, Meta(ge=0)] = 200.0
    """Frames per second of real time for each stream. 0 is as fast as they are taken."""
    repeat: bool = True
    """Start the list again at its end."""
    seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if unknown := [name for name in self.systems if name not in SYSTEMS]:
            raise ValueError(f"{unknown[0]!r} is not one of the systems {', '.join(SYSTEMS)}")


def simulate(simulation: Simulation) -> Iterator[Observation]:
    """The streams' observations, interleaved frame by frame."""
    rng = np.random.default_rng(simulation.seed)
    streams, frames, particles = simulation.streams, simulation.frames, simulation.particles
    names = [f"p{index}" for index in range(particles)]
    at_once = max(1, _CHUNK // (streams * frames * particles**2))
    numbers = count()
    for system in cycle(simulation.systems) if simulation.repeat else simulation.systems:
        for first in range(0, simulation.runs, at_once):
            runs = min(at_once, simulation.runs - first)
            made = trajectories(SYSTEMS[system], runs * streams, frames, particles, rng)
            seen = rng.random(made.states.shape[:3]) < simulation.observed
            for start in range(0, runs * streams, streams):
                run = f"r{next(numbers)}"
                for frame in range(frames):
                    for stream, row in enumerate(range(start, start + streams)):
                        states = zip(names, made.states[row, frame].round(8).tolist(), seen[row, frame], strict=True)
                        links, edges = made.links[row], None
                        if frame == 0:
                            edges = [(names[a], names[b], str(links[a, b])) for a, b in np.argwhere(links)]
                        nodes = {name: state for name, state, visible in states if visible}
                        yield Observation(f"sim-{stream}", round(frame * FRAME_SECONDS, 9), nodes, edges, run)

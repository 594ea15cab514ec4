"""Simulated streams, with the labels that the product never sees."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.continual.tasks import SEQUENCES
from msgode.model.window import Floats, Window
from msgode.streams.particles import FRAME_SECONDS, SYSTEMS, System, integrate, trajectories
from msgode.streams.records import Observation

STEP, RUN_FRAMES, LAPS = FRAME_SECONDS, 120, 2
# The variants use these four of the sequence, which are the easiest to confuse, and shorter visits.
FOUR, SHORT = ("C1", "S9", "C2", "S10"), 36


@dataclass(frozen=True)
class Stretch:
    """Frames of one system."""

    values: Floats
    links: np.ndarray | None
    system: str
    lap: int
    restarts: bool = True
    """It begins a new run."""
    skipped: int = 0
    """Frames of silence before it."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(f"p{index}" for index in range(self.values.shape[1]))

    def window(self) -> Window:
        links, frames = self.links, len(self.values)
        edges = None if links is None else tuple((int(a), int(b), str(links[a, b])) for a, b in np.argwhere(links))
        times = np.arange(frames)[:, None].repeat(len(self.nodes), 1) * STEP
        return Window(self.values, times, [edges] * frames, self.nodes, STEP)


Streams = list[list[Stretch]]


def observations(streams: Streams) -> Iterator[Observation]:
    """Interleaved. Each stream's clock counts its frames, and one that never restarts names no run."""

    def told(name: str, stretches: list[Stretch]) -> Iterator[Observation]:
        frame, run = 0, None
        for stretch in stretches:
            run, nodes, frame = f"r{frame}" if stretch.restarts else run, stretch.nodes, frame + stretch.skipped
            edges = stretch.window().edges[0]
            links = None if edges is None else [(nodes[a], nodes[b], kind) for a, b, kind in edges]
            for at, rows in enumerate(np.where(np.isnan(stretch.values), None, stretch.values).tolist()):
                values = {node: row for node, row in zip(nodes, rows, strict=True) if row.count(None) < len(row)}
                yield Observation(name, (frame + at) * STEP, values, None if at else links, run)
            frame += len(stretch.values)

    for group in zip_longest(*(told(str(number), stretches) for number, stretches in enumerate(streams))):
        yield from filter(None, group)


def particle_runs(name: str, system: System, count: int, particles: int, rng: np.random.Generator) -> list[Stretch]:
    made = trajectories(system, count, RUN_FRAMES, particles, rng)
    return [Stretch(states, links, name, 0) for states, links in zip(made.states, made.links, strict=True)]


def sequence(rng: np.random.Generator, names: Sequence[str] = FOUR, runs: int = SHORT, particles: int = 5) -> Streams:
    made = [particle_runs(name, SYSTEMS[name], LAPS * runs, particles, rng) for name in names]
    return [[replace(run, lap=lap) for lap in range(LAPS) for own in made for run in own[lap::LAPS]]]


def mid_run(rng: np.random.Generator) -> Streams:
    """Four force laws in one box. Each takes over in the middle of a run, from the particles as they then are."""
    systems = {"S4": SYSTEMS["S4"], "S10": SYSTEMS["S10"], "C3": SYSTEMS["C3"], "soft": System("spring", 1.0, 0.1)}
    stretches: list[Stretch] = []
    for lap in range(LAPS):
        for name, system in systems.items():
            first, *rest = (replace(run, lap=lap) for run in particle_runs(name, system, SHORT + 1, 5, rng))
            if stretches:
                last, half = stretches.pop(), RUN_FRAMES // 2
                values = integrate(system, first.links[None], last.values[None, half], half)[0]
                stretches += [replace(last, values=last.values[:half]), replace(first, values=values, restarts=False)]
            stretches += rest
    return [stretches]


def long_run(rng: np.random.Generator) -> Streams:
    """No run ever begins. Each visit is one trajectory, and a system keeps its graph but not its start or energy."""
    visits = []
    for name in FOUR:
        starts = trajectories(SYSTEMS[name], LAPS, 1, 5, rng)
        links = starts.links[[0] * LAPS]
        states = integrate(SYSTEMS[name], links, starts.states[:, 0], SHORT * RUN_FRAMES)
        visits += [Stretch(states[lap], links[0], name, lap, restarts=False) for lap in range(LAPS)]
    return [sorted(visits, key=lambda visit: visit.lap)]


def noisy(rng: np.random.Generator) -> Streams:
    """Gaussian noise at 5% of each feature's deviation in that system."""
    [stretches] = sequence(rng)
    sizes = {name: np.concatenate([s.values for s in stretches if s.system == name]).std((0, 1)) for name in FOUR}
    return [[replace(s, values=rng.normal(s.values, 0.05 * sizes[s.system])) for s in stretches]]


def slow_drift(rng: np.random.Generator) -> Streams:
    """Springs that stiffen a little with every run, from S6's to S8's. Each quarter of the way counts as a system."""
    count, stretches = len(FOUR) * SHORT, []
    for lap in range(LAPS):
        starts = trajectories(SYSTEMS["S8"], count, 1, 5, rng)
        stiffness = np.geomspace(0.1, 1, count)[:, None, None]
        states = integrate(SYSTEMS["S8"], starts.links * stiffness, starts.states[:, 0], RUN_FRAMES)
        stretches += [Stretch(states[at], starts.links[at], f"Q{at // SHORT + 1}", lap) for at in range(count)]
    return [stretches]


def many_streams(rng: np.random.Generator, streams: int = 50) -> Streams:
    """Each stream stays in each system for 2 to 4 runs, so they change at different times."""
    stays = rng.integers(2, 5, (streams, LAPS, len(FOUR)))
    made = [iter(particle_runs(name, SYSTEMS[name], int(stays[..., at].sum()), 5, rng)) for at, name in enumerate(FOUR)]
    return [
        [replace(next(made[at]), lap=lap) for (lap, at), stay in np.ndenumerate(own) for _ in range(stay)]
        for own in stays
    ]


def rings(rng: np.random.Generator, regimes: ArrayLike, frames: int) -> Floats:
    """[visits, rings, frames, 6, 2]: rings of Van der Pol oscillators, kicked and measured with noise.

    `regimes` [visits, rings, 3] gives the pace, the damping and the coupling. The state carries over between visits.
    """
    regimes, ticks = np.asarray(regimes), 10
    own, (x, v) = rng.uniform(0.8, 1.25, (regimes.shape[1], 6)), rng.normal(size=(2, regimes.shape[1], 6))
    states, tick = np.empty((*regimes.shape[:2], frames, 6, 2)), STEP / ticks
    neighbours = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0) - 2 * np.eye(6)
    for visit, (pace, damping, coupling) in enumerate(regimes.swapaxes(1, 2)[..., None]):
        for frame in range(frames):
            v = rng.normal(v, 0.05)
            for _ in range(ticks):
                v = v + tick * (damping * (1 - x * x) * v - (pace * own) ** 2 * x + coupling * (x @ neighbours))
                x = x + tick * v
            states[visit, :, frame] = np.stack([x, v], -1)
    return rng.normal(states, 0.02)


def oscillators(rng: np.random.Generator) -> Streams:
    regimes = {"slow": (1, 0.5, 0.2), "fast": (2, 0.5, 0.2), "relaxing": (1, 3, 0.2), "coupled": (1, 0.5, 3)}
    states = iter(rings(rng, [[regime] for regime in regimes.values()] * LAPS, SHORT * RUN_FRAMES)[:, 0])
    return [[Stretch(next(states), None, name, lap, restarts=False) for lap in range(LAPS) for name in regimes]]


def one_regime(rng: np.random.Generator, forecasts: int) -> Streams:
    """C2, whose error varies most from run to run."""
    return [particle_runs("C2", SYSTEMS["C2"], -(-forecasts // 11), 5, rng)]


def white_noise(rng: np.random.Generator, forecasts: int) -> Streams:
    return [[Stretch(rng.normal(size=(10 * forecasts + 10, 5, 2)), None, "noise", 0, restarts=False)]]


def constant(rng: np.random.Generator, forecasts: int) -> Streams:
    return [[Stretch(np.tile(rng.normal(size=(5, 2)), (10 * forecasts + 10, 1, 1)), None, "still", 0, restarts=False)]]


def faulty_sensors(rng: np.random.Generator, forecasts: int) -> Streams:
    """One regime of the ring. After a sound start, every other stretch has a fault."""
    parts = list(rings(rng, [[(1, 0.5, 0.2)]] * 12, max(forecasts // 5, 200))[:, 0])
    parts[2][:, 1, 0] = parts[2][0, 1, 0]
    parts[4][:, 2] = np.nan
    parts[6][100, 3, 1] = 1e6
    parts[8][:, 4] = np.nan
    parts[10][:, 5] = parts[10][0, 5]
    return [[Stretch(part, None, "ring", 0, False, 10_000 * (at == 8)) for at, part in enumerate(parts)]]


CHANGING: dict[str, Callable[[np.random.Generator], Streams]] = {
    "sequence-3": partial(sequence, names=SEQUENCES["3"], runs=60),
    "mid-run": mid_run,
    "long-run": long_run,
    "noise": noisy,
    "slow-drift": slow_drift,
    "50-streams": many_streams,
    "oscillators": oscillators,
    "3-particles": partial(sequence, particles=3),
    "9-particles": partial(sequence, particles=9),
}
STEADY = {"one-regime": one_regime, "white-noise": white_noise, "constant": constant, "faults": faulty_sensors}

"""The protocol: which systems follow each other, what a learner sees of each, and how it is scored."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msgode.model.missing import observed_mean
from msgode.model.training import Recipe
from msgode.model.window import Floats, Window
from msgode.streams.cells import CELLS
from msgode.streams.records import Observation
from msgode.streams.systems import Runs, open_system

SEQUENCES = {
    "1": ("S1", "S2", "S3", "S4", "S5", "S6", "S7", "S8"),
    # As the paper prints it, with S5 twice.
    "2": ("S1", "S8", "S2", "S7", "S3", "S6", "S5", "S5"),
    "3": ("S1", "C1", "S9", "C2", "S10", "C3", "S8", "C4"),
    "cells": ("EGFR1", "Ran1", "EGFR2", "Ran2"),
}
TRAINING_FRAMES = 60


@dataclass(frozen=True)
class Observed:
    """Runs as a learner gets them."""

    values: Floats
    """[runs, frames, N, F], NaN where a node was not seen."""
    links: list
    nodes: tuple[str, ...]
    step: float

    @cached_property
    def windows(self) -> list[Window]:
        frames, index = self.values.shape[1], {name: at for at, name in enumerate(self.nodes)}
        times = np.arange(frames)[:, None].repeat(len(index), 1) * self.step
        graphs = [tuple((index[a], index[b], kind) for a, b, kind in links) for links in self.links]
        return [
            Window(values, times, [edges] * frames, self.nodes, self.step)
            for values, edges in zip(self.values, graphs, strict=True)
        ]

    def records(self) -> Iterator[Observation]:
        for run, (frames, links) in enumerate(zip(self.values, self.links, strict=True)):
            for frame, rows in enumerate(frames.tolist()):
                if nodes := {name: row for name, row in zip(self.nodes, rows, strict=True) if row[0] == row[0]}:
                    yield Observation("stream", round(frame * self.step, 9), nodes, links, str(run))
                    links = None


@dataclass(frozen=True)
class Task:
    system: str
    training: Observed
    test: Observed
    future: Floats
    """[runs, horizon, N, F]: what followed each test run. For scoring alone."""
    ranges: Floats
    """[N, F]: what counts as an error of 1. NaN for a channel that never changes. For scoring alone."""
    half_span: float
    """Half the distance between the lowest and the highest value of any channel."""

    @property
    def horizon(self) -> int:
        return self.future.shape[1]

    def recipe(self, seed: int) -> Recipe:
        return Recipe(self.test.values.shape[1], self.horizon, seed=seed)

    def score(self, forecast: Floats) -> dict[str, float]:
        if forecast.shape != self.future.shape or not np.isfinite(forecast).all():
            raise ValueError(f"a forecast of {self.system} is incomplete")
        misses = forecast - self.future
        return {
            "mse": float(observed_mean((misses / self.ranges) ** 2)),
            "global_mse": float(np.mean((misses / self.half_span) ** 2)),
        }


def make_task(system: str, seed: int, share: float = 1.0) -> Task:
    """`share` shrinks the number of runs."""
    rng, cells = np.random.default_rng([seed, zlib.crc32(system.encode())]), system in CELLS
    counts, context, frames = ((80, 20), 36, 60) if cells else ((1000, 1000), 60, 120)
    source = open_system(system, TRAINING_FRAMES)
    training = source.runs(max(8, round(counts[0] * share)), rng)
    test = open_system(system, frames).runs(max(4, round(counts[1] * share)), rng)

    def observed(runs: Runs, length: int, most: int, part: float) -> Observed:
        values = runs.states[:, :length]
        if not cells:
            sightings = (rng.integers(40, most + 1, (len(values), 1, len(source.nodes))) * part).astype(int)
            seen = rng.random(values.shape[:3]).argsort(1) < sightings
            values = np.where(seen[..., None], values, np.nan)
        return Observed(values, runs.links, source.nodes, source.step)

    states = test.states
    if cells:
        spans = np.ptp(states, (0, 1))
        ranges = np.where(spans > 1e-20, spans, np.nan)
    else:
        ranges = np.repeat([np.ptp(states[..., :2]), np.ptp(states[..., 2:])], 2)[None] / 2
    learned, asked = observed(training, TRAINING_FRAMES, 52, 1), observed(test, context, 51, 0.6)
    return Task(system, learned, asked, states[:, context:], ranges, float(np.ptp(states)) / 2)

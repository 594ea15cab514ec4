"""Slices of one stream, as the model reads them.

Arrays name their axes in docstrings: P modes, B windows, T past frames, H future frames, N nodes, F features.
NaN always means "not observed".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

# Directed (source, target, kind) links between node indices. None links every pair.
Edges = tuple[tuple[int, int, str], ...] | None


@dataclass(frozen=True, slots=True)
class Window:
    """Consecutive frames of one run, in the user's units."""

    values: Floats
    """[T, N, F]"""
    times: Floats
    """[T, N]: when each node reported, in seconds."""
    edges: Sequence[Edges]
    """[T]: the graph in force at each frame."""
    nodes: tuple[str, ...]
    step: float
    """Seconds per frame."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, frames: slice) -> "Window":
        return Window(self.values[frames], self.times[frames], self.edges[frames], self.nodes, self.step)

    @property
    def features(self) -> int:
        return int(self.values.shape[2])

    def copy(self) -> "Window":
        return replace(self, values=self.values.copy(), times=self.times.copy())


def join(windows: Sequence[Window]) -> Window:
    """One window from several that follow each other."""
    return replace(
        windows[0],
        values=np.concatenate([window.values for window in windows]),
        times=np.concatenate([window.times for window in windows]),
        edges=[edges for window in windows for edges in window.edges],
    )


def stack(windows: Sequence[Window]) -> tuple[Floats, Floats]:
    """Values [B, T, N, F] and times [B, T, N], padded to the most frames and nodes of any window."""
    shapes = [window.times.shape for window in windows]
    times = np.full((len(windows), *map(max, zip(*shapes, strict=True))), np.nan)
    values = np.full((*times.shape, windows[0].features), np.nan)
    for row, (window, (frames, nodes)) in enumerate(zip(windows, shapes, strict=True)):
        values[row, :frames, :nodes], times[row, :frames, :nodes] = window.values, window.times
    return values, times

"""One run's observations, sorted into frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msgode.streams import records
from msgode.streams.records import Links, Observation, Reason

# How far the frames' clock moves towards each frame's reports. It follows a step that was measured slightly wrong.
_TRACKING = 0.2

IndexedLinks = tuple[tuple[int, int, str], ...] | None


class UnfitError(Exception):
    """An observation cannot join this run."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Frames:
    values: NDArray[np.float64]
    """[frames, nodes, features], NaN where nothing was observed."""
    times: NDArray[np.float64]
    """[frames, nodes]: when each node really reported."""
    edges: list[IndexedLinks]
    """[frames]"""
    nodes: tuple[str, ...]
    """Sorted, so that the order of arrival does not matter."""
    widths: tuple[int, ...]
    """Each node's features. Narrower nodes are padded with NaN."""
    step: float
    latest: NDArray[np.float64]
    """[nodes, features]: the newest value of the whole run, which may be older than any frame here."""

    def padded(self, nodes: tuple[str, ...]) -> "Frames":
        """With all of `nodes`, of which the others have never reported."""
        places = {name: column for column, name in enumerate(self.nodes)}
        columns, moved = [places.get(name, -1) for name in nodes], np.searchsorted(nodes, self.nodes).tolist()

        def spread(array: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
            return np.insert(array, len(self.nodes), np.nan, axis).take(columns, axis)

        graphs = {id(links): links for links in self.edges}
        graphs = {
            key: links and tuple((moved[a], moved[b], kind) for a, b, kind in links) for key, links in graphs.items()
        }
        edges, widths = [graphs[id(links)] for links in self.edges], tuple((*self.widths, 0)[at] for at in columns)
        return Frames(
            spread(self.values, 1), spread(self.times, 1), edges, nodes, widths, self.step, spread(self.latest, 0)
        )


class Grid:
    def __init__(self, step: float, start: float, links: Links | None = None) -> None:
        self.step = step
        self.frames = 1
        """Counted from the start, with those that were dropped."""
        self.links = links
        self._clock = start
        """The nominal time of the newest frame."""
        self._lag, self._reports = 0.0, 0
        self._piecemeal = False
        """Whether a frame's nodes have ever come in more than one observation."""
        self._widths: dict[str, int] = {}
        self._columns: dict[str, int] = {}
        self._hold(np.empty((32, 0, 0)), np.empty((32, 0)))
        self._latest: NDArray[np.float64] = np.empty((0, 0))
        self._edges: list[IndexedLinks] = [None]

    @property
    def complete(self) -> bool:
        """Whether nothing more is to be expected for the newest frame."""
        return not (self._piecemeal and np.isnan(self._times[len(self._edges) - 1]).any())

    def frames_to(self, t: float) -> int:
        """How many frames after the newest `t` falls."""
        frames = (t - self._clock) / self.step + 0.5
        return math.floor(frames if abs(frames) < 1e15 else math.copysign(1e15, frames))

    def check(self, observation: Observation) -> None:
        """Raise UnfitError unless the observation's nodes can join."""
        widths = self._widths
        new = {name: len(row) for name, row in observation.nodes.items() if widths.get(name) != len(row)}
        if not new:
            return
        if changed := next((name for name in new if name in widths), None):
            detail = f"node {changed!r} had {widths[changed]} values and now has {new[changed]}"
            raise UnfitError(Reason.WRONG_WIDTH, detail)
        check_size(len(widths) + len(new), max(self._values.shape[2], *new.values()))

    def add(self, observation: Observation, ahead: int) -> None:
        """Put a checked observation `ahead` frames after the newest. A later value replaces an earlier one."""
        nodes, t = observation.nodes, observation.t
        if ahead > 0:
            self._advance(ahead)
        elif self._widths and not self._piecemeal:
            reported = ~np.isnan(self._times[len(self._edges) - 1 + ahead])
            self._piecemeal = not all(name in self._columns and reported[self._columns[name]] for name in nodes)
        if not nodes.keys() <= self._widths.keys():
            self._widen({name: len(values) for name, values in nodes.items()})
        # For so few values at a time, a plain loop over the arrays' memory is several times as quick as numpy.
        cells: Any = self._flat_values.data
        times: Any = self._flat_times.data
        _, count, features = self._values.shape
        first = (len(self._edges) - 1 + (ahead if ahead < 0 else 0)) * count
        for name, values in nodes.items():
            at = first + self._columns[name]
            times[at] = t
            at *= features
            for value in values:
                if value is not None and value == value:
                    cells[at] = value
                at += 1
        if ahead >= 0:
            self._lag += t - self._clock
            self._reports += 1
            if observation.edges is not None:
                self.link(observation.edges)

    def link(self, links: Links | None) -> None:
        if links is not None and links != self.links:
            self.links = links
            self._edges[-1] = self._indexed()

    def holds(self, ahead: int) -> bool:
        return ahead > -len(self._edges)

    def take(self, keep: int) -> Frames:
        """A copy of the frames held, of which only the last `keep` are held on to."""
        count = len(self._edges)
        values, times = self._values[:count].copy(), self._times[:count].copy()
        if np.isnan(values[-1]).any():
            backwards = np.concatenate([values[::-1], self._latest[None]]).reshape(count + 1, -1)
            newest = backwards[np.isnan(backwards).argmin(0), np.arange(self._latest.size)]
            self._latest = newest.reshape(self._latest.shape)
        else:
            self._latest = values[-1]
        widths = tuple(self._widths.values())
        frames = Frames(values, times, self._edges, tuple(self._widths), widths, self.step, self._latest)
        self._edges = self._edges[-keep:]
        kept = len(self._edges)
        self._values[:kept], self._times[:kept] = values[-keep:], times[-keep:]
        self._values[kept:count] = self._times[kept:count] = np.nan
        return frames

    def _advance(self, ahead: int) -> None:
        self._clock += ahead * self.step + _TRACKING * self._lag / (self._reports or 1)
        self._lag, self._reports = 0.0, 0
        self.frames += ahead
        self._edges += [self._edges[-1]] * ahead
        if len(self._edges) > len(self._values):
            more = len(self._edges) * 3 // 2 - len(self._values)
            self._hold(
                *(np.concatenate([own, np.full((more, *own.shape[1:]), np.nan)]) for own in (self._values, self._times))
            )

    def _hold(self, values: NDArray[np.float64], times: NDArray[np.float64]) -> None:
        """Rows after the newest frame are always NaN."""
        self._values, self._times = values, times
        self._flat_values, self._flat_times = values.reshape(-1), times.reshape(-1)

    def _widen(self, widths: dict[str, int]) -> None:
        before, values, times, latest = list(self._widths), self._values, self._times, self._latest
        self._widths = dict(sorted((self._widths | widths).items()))
        self._columns = {name: column for column, name in enumerate(self._widths)}
        shape = len(values), len(self._widths), max(self._widths.values())
        self._hold(np.full(shape, np.nan), np.full(shape[:2], np.nan))
        moved = [self._columns[name] for name in before]
        self._values[:, moved, : values.shape[2]], self._times[:, moved] = values, times
        self._latest = np.full(self._values.shape[1:], np.nan)
        self._latest[moved, : latest.shape[1]] = latest
        self._edges = [self._indexed()] * len(self._edges)

    def _indexed(self) -> IndexedLinks:
        """The links between nodes that have reported."""
        if self.links is None:
            return None
        columns = self._columns
        return tuple((columns[a], columns[b], kind) for a, b, kind in self.links if a in columns and b in columns)


def check_size(nodes: int, features: int, edges: int = 0) -> None:
    for count, limit, what in (
        (nodes, records.MAX_NODES, "nodes"),
        (features, records.MAX_FEATURES, "values per node"),
        (nodes * features, records.MAX_CHANNELS, "values per frame"),
        (edges, records.MAX_EDGES, "edges"),
    ):
        if count > limit:
            raise UnfitError(Reason.TOO_LARGE, f"a stream may have at most {limit} {what}, not {count}")

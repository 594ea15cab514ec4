"""One run's observations, sorted into frames."""

import math
from dataclasses import dataclass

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
        self._widths: dict[str, int] = {}
        self._columns: dict[str, int] = {}
        self._whole: tuple[list[str], list[int], slice | NDArray[np.intp]] = ([], [], slice(0))
        """Names, widths and columns of the last observation that had every node at full width."""
        self._values = np.empty((32, 0, 0))
        self._times = np.empty((32, 0))
        self._latest = np.empty((0, 0))
        self._edges: list[IndexedLinks] = [None]

    @property
    def complete(self) -> bool:
        """Whether every known node has reported in the newest frame."""
        return not np.isnan(self._times[len(self._edges) - 1]).any()

    def frames_to(self, t: float) -> int:
        """How many frames after the newest `t` falls."""
        return math.floor(min(max((t - self._clock) / self.step + 0.5, -1e15), 1e15))

    def check(self, observation: Observation) -> bool:
        """Raise UnfitError unless the observation's nodes can join. Returns whether they are known to be all."""
        nodes = observation.nodes
        if list(nodes) == self._whole[0] and list(map(len, nodes.values())) == self._whole[1]:
            return True
        new = {name: len(row) for name, row in nodes.items() if self._widths.get(name) != len(row)}
        if not new:
            return False
        if changed := next((name for name in new if name in self._widths), None):
            detail = f"node {changed!r} had {self._widths[changed]} values and now has {new[changed]}"
            raise UnfitError(Reason.WRONG_WIDTH, detail)
        check_size(len(self._widths) + len(new), max(self._values.shape[2], *new.values()))
        return False

    def add(self, observation: Observation, ahead: int, *, whole: bool) -> None:
        """Put a checked observation `ahead` frames after the newest. A later value replaces an earlier one."""
        if ahead > 0:
            self._advance(ahead)
        row = len(self._edges) - 1 + min(ahead, 0)
        nodes, t = observation.nodes, observation.t
        if ahead > 0 and whole:
            self._values[row, self._whole[2]] = list(nodes.values())
            self._times[row] = t
        else:
            self._add_nodes(observation, row)
        if ahead >= 0:
            self._lag += t - self._clock
            self._reports += 1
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
            newest = np.take_along_axis(values[::-1], np.isnan(values[::-1]).argmin(0)[None], 0)[0]
            self._latest = np.where(np.isnan(newest), self._latest, newest)
        else:
            self._latest = values[-1]
        widths = tuple(self._widths.values())
        frames = Frames(values, times, self._edges, tuple(self._widths), widths, self.step, self._latest)
        self._edges = self._edges[-keep:]
        self._values[: len(self._edges)], self._times[: len(self._edges)] = values[-keep:], times[-keep:]
        return frames

    def _advance(self, ahead: int) -> None:
        self._clock += ahead * self.step + _TRACKING * self._lag / max(self._reports, 1)
        self._lag, self._reports = 0.0, 0
        self.frames += ahead
        first, count = len(self._edges), len(self._edges) + ahead
        if count > len(self._values):
            rows = count + count // 2
            self._values = np.resize(self._values, (rows, *self._values.shape[1:]))
            self._times = np.resize(self._times, (rows, self._times.shape[1]))
        self._values[first:count] = self._times[first:count] = np.nan
        self._edges += [self._edges[-1]] * ahead

    def _add_nodes(self, observation: Observation, row: int) -> None:
        nodes = observation.nodes
        if not nodes.keys() <= self._widths.keys():
            self._widen({name: len(values) for name, values in nodes.items()})
        features = self._values.shape[2]
        columns = [self._columns[name] for name in nodes]
        given = np.array([[*values, *[None] * (features - len(values))] for values in nodes.values()], float)
        self._values[row, columns] = np.where(np.isnan(given), self._values[row, columns], given)
        self._times[row, columns] = observation.t
        if len(nodes) == len(self._widths) and min(self._widths.values()) == features:
            self._whole = (
                list(nodes),
                [features] * len(nodes),
                slice(None) if columns == sorted(columns) else np.array(columns),
            )

    def _widen(self, widths: dict[str, int]) -> None:
        before, values, times, latest = list(self._widths), self._values, self._times, self._latest
        self._widths = dict(sorted((self._widths | widths).items()))
        self._columns = {name: column for column, name in enumerate(self._widths)}
        self._whole = [], [], slice(0)
        self._values = np.full((len(values), len(self._widths), max(self._widths.values())), np.nan)
        self._times = np.full(self._values.shape[:2], np.nan)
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

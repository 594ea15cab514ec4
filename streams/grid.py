"""One run's observations, sorted into frames."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from msgode.streams.records import Features, Irregularity, Links, Observation
from msgode.streams.roster import Roster

# How far the frames' clock moves towards each frame's reports. It follows a step that was measured slightly wrong.
_TRACKING = 0.2

IndexedLinks = tuple[tuple[int, int, str], ...] | None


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
    features: Features | None = None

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
        values, times, latest = spread(self.values, 1), spread(self.times, 1), spread(self.latest, 0)
        return replace(self, values=values, times=times, edges=edges, nodes=nodes, widths=widths, latest=latest)


Spells = list[tuple[IndexedLinks, int]]
"""Each graph, and for how many frames in a row it holds."""


def spells_of(edges: Sequence[IndexedLinks]) -> Spells:
    return [(links, len(list(frames))) for links, frames in groupby(edges)]


def edges_of(spells: Spells) -> list[IndexedLinks]:
    return [links for links, frames in spells for _ in range(frames)]


class SavedGrid(Struct):
    step: float
    frames: int
    links: Links | None
    roster: Roster
    clock: tuple[float, float, int, float]
    habits: tuple[bool, bool]
    edges: Spells
    silent: set[str]
    shape: tuple[int, int]
    arrays: tuple[bytes, bytes, bytes]
    """The values, the times and the latest values, as little-endian doubles."""


class Grid:
    def __init__(self, step: float, start: float, links: Links | None, noted: Counter[Irregularity]) -> None:
        self.step = step
        self.frames = 1
        """Counted from the start, with those that were dropped."""
        self.links = links
        self.roster = Roster()
        self.uneven = 0.0
        """Frames that were lately skipped or filled twice, beyond one in eight. A change of rate makes it grow."""
        self._noted = noted
        self._clock = start
        """The nominal time of the newest frame."""
        self._lag, self._reports = 0.0, 0
        self._piecemeal = self._split = False
        """Whether a frame's nodes, and whether one node's values, have ever come in more than one observation."""
        self._awaited: list[int] | None = None
        """The newest frame's cells that may still be empty."""
        self._hold(np.empty((32, 0, 0)), np.empty((32, 0)))
        self._latest: NDArray[np.float64] = np.empty((0, 0))
        self._edges: list[IndexedLinks] = [None]
        self._silent: set[str] = set()

    def saved(self) -> SavedGrid:
        held, (nodes, features) = len(self._edges), self._latest.shape
        values, times, latest = (
            array.astype("<f8", copy=False).tobytes()
            for array in (self._values[:held], self._times[:held], self._latest)
        )
        clock, habits = (self._clock, self._lag, self._reports, self.uneven), (self._piecemeal, self._split)
        contents = spells_of(self._edges), self._silent, (nodes, features), (values, times, latest)
        return SavedGrid(self.step, self.frames, self.links, self.roster, clock, habits, *contents)

    @staticmethod
    def of(saved: SavedGrid, noted: Counter[Irregularity]) -> "Grid":
        """Raises ValueError if the arrays do not fit each other."""
        grid = Grid(saved.step, 0, saved.links, noted)
        grid.frames, grid.roster, grid._silent = saved.frames, saved.roster, saved.silent
        grid._clock, grid._lag, grid._reports, grid.uneven = saved.clock
        grid._piecemeal, grid._split = saved.habits
        values, times, latest = (np.frombuffer(array, "<f8").astype(float) for array in saved.arrays)
        held, (nodes, features) = sum(frames for _, frames in saved.edges), saved.shape
        grid._hold(values.reshape(held, nodes, features), times.reshape(held, nodes))
        grid._latest, grid._edges = latest.reshape(nodes, features), edges_of(saved.edges)
        return grid

    @property
    def complete(self) -> bool:
        """Whether the newest frame has everything that the held ones had."""
        if not self._piecemeal:
            return True
        held = (self._values if self._split else self._times)[: len(self._edges)]
        if self._awaited is None:
            self._awaited = np.flatnonzero(~np.isnan(held).all(0)).tolist()
        newest = held[-1].flat
        while self._awaited and not math.isnan(newest[self._awaited[-1]]):
            self._awaited.pop()
        return not self._awaited

    def frames_to(self, t: float) -> int:
        """How many frames after the newest `t` falls."""
        frames = (t - self._clock) / self.step + 0.5
        return math.floor(frames if abs(frames) < 1e15 else math.copysign(1e15, frames))

    def add(self, observation: Observation, ahead: int) -> None:
        """Put a checked observation `ahead` frames after the newest. A later value replaces an earlier one."""
        roster, t = self.roster, observation.t
        nodes = roster.enrol(observation)
        if not roster.settled:
            self._make_room()
        if ahead > 0:
            self._advance(ahead)
        elif ahead < 0:
            self._noted[Irregularity.OUT_OF_ORDER] += 1
            self._reach_back(1 - ahead - len(self._edges))
        shared = ahead < 0 or self._reports > 0
        # For so few values at a time, a plain loop over the arrays' memory is several times as quick as numpy.
        cells: Any = self._flat_values.data
        times: Any = self._flat_times.data
        _, count, features = self._values.shape
        first, again = (len(self._edges) - 1 + (ahead if ahead < 0 else 0)) * count, None
        columns = roster.columns
        for name, values in nodes.items():
            at = first + columns[name]
            if shared:
                found = self._meet(values, at * features, t - times[at])
                again = again if found in (None, Irregularity.REPEATED) and again else found
            times[at] = t
            at *= features
            for value in values:
                if value is not None and value == value:
                    cells[at] = value
                at += 1
        if again:
            self._noted[again] += 1
            self.uneven += again is Irregularity.CROWDED
        if ahead >= 0 and again is not Irregularity.REPEATED:
            self._lag += t - self._clock
            self._reports += 1
        if ahead >= 0 and observation.edges is not None:
            self.link(observation.edges)

    def link(self, links: Links | None) -> None:
        if links is not None and links is not self.links and links != self.links:
            self.links = links
            if self.roster.settled:
                self._edges[-1] = self._indexed()

    def holds(self, ahead: int) -> bool:
        return ahead > -len(self._edges)

    def take(self, keep: int) -> Frames:
        """A copy of the frames held, of which only the last `keep` are held on to."""
        roster, count = self.roster, len(self._edges)
        if not roster.settled:
            self._settle()
        values, times = self._values[:count].copy(), self._times[:count].copy()
        if np.isnan(values[-1]).any():
            backwards = np.concatenate([values[::-1], self._latest[None]]).reshape(count + 1, -1)
            newest = backwards[np.isnan(backwards).argmin(0), np.arange(self._latest.size)]
            self._latest = newest.reshape(self._latest.shape)
            self._note_silent(np.isnan(values[-keep:]).all((0, 2)))
        else:
            self._latest = values[-1]
            self._silent.clear()
        frames = Frames(values, times, self._edges, roster.nodes, roster.widths, self.step, self._latest, roster.named)
        self._edges, self._awaited = self._edges[-keep:], None
        kept = len(self._edges)
        self._values[:kept], self._times[:kept] = values[-keep:], times[-keep:]
        self._values[kept:count] = self._times[kept:count] = np.nan
        return frames

    def _meet(self, values: Sequence[float | None], at: int, later: float) -> Irregularity | None:
        """How a node's values relate to those in the cells from `at` on, which are older by `later`, or NaN."""
        if later != later:
            self._piecemeal = True
            return None
        cells: Any = self._flat_values.data
        found = None
        for place, value in enumerate(values, at):
            if value is None or value != value:
                continue
            if (old := cells[place]) != old:
                if not self._split:
                    self._piecemeal, self._split, self._awaited = True, True, None
            elif later or old != value:
                return Irregularity.CROWDED if later else Irregularity.COLLIDED
            else:
                found = Irregularity.REPEATED
        return found

    def _note_silent(self, empty: Any) -> None:
        silent = {self.roster.nodes[at] for at in np.flatnonzero(empty).tolist()}
        if fallen := len(silent - self._silent):
            self._noted[Irregularity.NODE_SILENT] += fallen
        self._silent = silent

    def _advance(self, ahead: int) -> None:
        if ahead > 1:
            self._noted[Irregularity.GAP] += 1
            self.uneven += 1
        elif self.uneven > 0:
            self.uneven -= 1 / 8
        self._clock += ahead * self.step + _TRACKING * self._lag / (self._reports or 1)
        self._lag, self._reports, self._awaited = 0.0, 0, None
        self.frames += ahead
        self._edges += [self._edges[-1]] * ahead
        if len(self._edges) > len(self._values):
            self._pad(frames=(0, len(self._edges) * 3 // 2 - len(self._values)))

    def _reach_back(self, frames: int) -> None:
        if frames > 0:
            self.frames += frames
            self._edges[:0] = self._edges[:1] * frames
            self._pad(frames=(frames, 0))

    def _make_room(self) -> None:
        """By doubling, since sensors may join one at a time."""
        needed = len(self.roster.columns), self.roster.widest
        more = [max(need - room, room) * (need > room) for need, room in zip(needed, self._latest.shape, strict=True)]
        if any(more):
            self._pad((0, 0), *more)

    def _pad(self, frames: tuple[int, int], nodes: int = 0, features: int = 0) -> None:
        def padded(array: NDArray[np.float64], *margins: tuple[int, int]) -> NDArray[np.float64]:
            return np.pad(array, margins, constant_values=np.nan)

        self._hold(padded(self._values, frames, (0, nodes), (0, features)), padded(self._times, frames, (0, nodes)))
        self._latest = padded(self._latest, (0, nodes), (0, features))

    def _hold(self, values: NDArray[np.float64], times: NDArray[np.float64]) -> None:
        """Rows after the newest frame are always NaN."""
        self._values, self._times = np.ascontiguousarray(values), np.ascontiguousarray(times)
        self._flat_values, self._flat_times = self._values.reshape(-1), self._times.reshape(-1)
        self._awaited = None

    def _settle(self) -> None:
        """Move the values to the places that the roster gives them, and drop the spare room."""
        if 0 < len(self.roster.nodes) < len(self.roster.columns):
            self._noted[Irregularity.NODE_APPEARED] += len(self.roster.columns) - len(self.roster.nodes)
        columns, places = self.roster.settle()
        cells = np.array(columns)[:, None], np.array(places)
        self._hold(self._values[:, *cells], self._times[:, columns])
        self._latest = self._latest[cells]
        self._edges = [self._indexed()] * len(self._edges)

    def _indexed(self) -> IndexedLinks:
        """The links between nodes that have reported."""
        if self.links is None:
            return None
        columns = self.roster.columns
        return tuple((columns[a], columns[b], kind) for a, b, kind in self.links if a in columns and b in columns)

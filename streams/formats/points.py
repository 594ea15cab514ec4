"""Telegraf's points, each with a measurement, tags, fields and a time. A subclass parses one way of writing them.

A point has few values, so working it through as a row would cost several times as much as parsing it. The first point
of a series goes that way, and leaves a shortcut for those that are like it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import hypot
from operator import itemgetter
from typing import Any

from msgode.streams.formats.parser import Row
from msgode.streams.formats.reader import Reader, rejections
from msgode.streams.mapping import Mapping
from msgode.streams.memo import ROOM, Memo
from msgode.streams.records import MAX_VALUE, Features, Observation, Origin, Record, UnfitError
from msgode.streams.roles import STREAM_FIELDS
from msgode.streams.roster import by_name

Point = tuple[Hashable, dict[str, Any], Any]
"""What stands for its measurement and tags, its fields, and its time."""


@dataclass(frozen=True, slots=True)
class _Shortcut:
    stream: str
    run: str | None
    spans: list[tuple[str, slice]]
    features: Features | None
    pick: Callable[[dict[str, Any]], tuple[Any, ...]]
    """The values for the spans, and then the first again, so that there are always several."""
    others: list[tuple[str, type]]
    """The fields that were left out, which holds for as long as they keep their types."""


class Points(ABC):
    streams: Sequence[str] = STREAM_FIELDS
    times: Sequence[str] = ("$time",)

    def __init__(self, mapping: Mapping, home: str | None) -> None:
        self._reader, self._clock, self._links = Reader(mapping, self, home), mapping.clock, mapping.links
        self._shortcuts: Memo[_Shortcut] = Memo(4 * ROOM)  # For about 100,000 series.
        self._orders: Memo[list[str]] = Memo()

    @abstractmethod
    def points(self, origin: Origin, faults: list[UnfitError]) -> list[Point]:
        """Raises UnfitError if the whole record is bad."""

    @abstractmethod
    def series(self, key: Any) -> tuple[str, dict[str, str]]:
        """The measurement and the tags. Raises UnfitError."""

    def decode(self, origin: Origin) -> list[Record]:
        records: list[Record] = []
        faults: list[UnfitError] = []
        try:
            points = self.points(origin, faults)
        except UnfitError as error:
            return rejections([error], origin)
        before, t = None, 0.0
        for series, fields, stamp in points:
            if stamp is not None and (short := self._shortcuts.get((series, len(fields)))):
                try:
                    if stamp != before:
                        t, before = self._clock.seconds(stamp), stamp
                    cells = short.pick(fields)
                    if hypot(*cells) <= MAX_VALUE and not (
                        short.others and any(type(fields[name]) is not kind for name, kind in short.others)
                    ):
                        nodes = {}
                        for node, span in short.spans:
                            nodes[node] = cells[span]
                        records.append(
                            Observation(short.stream, t, nodes, self._links, short.run, origin, short.features)
                        )
                        continue
                except (KeyError, TypeError, ValueError, OverflowError):
                    pass
            try:
                records += self._as_row((series, fields, stamp), origin, faults)
            except UnfitError as error:
                faults.append(error.with_traceback(None))
        return records + rejections(faults, origin) if faults else records

    def names(self, row: Row) -> tuple[list[str], int]:
        tags, fields, *_ = row[0]
        return ["$measurement", *tags, *fields, "$time"], 1 + len(tags)

    def _as_row(self, point: Point, origin: Origin, faults: list[UnfitError]) -> list[Observation]:
        """Fields are sorted, since Telegraf writes them in a different order each time."""
        series, fields, stamp = point
        measurement, tags = self.series(series)
        size, key = sum(len(name) + 100 for name in (measurement, *tags, *tags.values(), *fields)), frozenset(fields)
        names = self._orders.get(key) or self._orders.keep(key, by_name(fields), size)
        values = [measurement, *tags.values(), *map(fields.__getitem__, names), stamp]
        row = (tuple(tags), tuple(names), *map(type, values)), values
        if not (observed := self._reader.observe(row, origin, faults)):
            return []
        observation, plan, layout = observed
        taken = [plan.names[at] for at in layout.order]
        if plan.steady and not layout.holes and all(plan.kinds[at] in (int, float) for at in layout.order):
            others = [(name, type(fields[name])) for name in fields.keys() - taken]
            pick = itemgetter(*taken, taken[0])
            shortcut = _Shortcut(observation.stream, observation.run, layout.spans, layout.features, pick, others)
            self._shortcuts.keep((series, len(fields)), shortcut, size)
        return [observation]

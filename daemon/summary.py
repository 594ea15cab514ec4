"""A replay's account: counts, and each forecaster's error beside the trivial ones'."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from msgode.daemon.engine import Result
from msgode.daemon.scorecard import COVERED, FORECASTERS, ROWS, SCORED, Marks
from msgode.model.pool import Pool
from msgode.model.window import Floats
from msgode.streams.records import Event, Forecast


@dataclass(frozen=True, slots=True)
class Summary:
    """Errors are mean squares, with each channel scaled by its deviation over the whole recording."""

    errors: dict[str, float | None]
    """Over all forecasts, except that `network` covers those made with a mode. None where there were none."""
    errors_with_mode: dict[str, float | None]
    """All four over the forecasts made with a mode."""
    coverage: float | None
    """The share of values that lay in their 90% interval."""
    records: int
    forecasts: int
    rejected: dict[str, int]
    irregularities: dict[str, int]
    events: dict[str, int]
    modes: list[str]
    forecasts_by_mode: dict[str, int]


class Tally:
    def __init__(self) -> None:
        self.records = 0
        self._marks: dict[tuple[object, ...], Marks] = {}
        self._rejected: Counter[str] = Counter()
        self._irregular: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._by_mode: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        for stream, tick, score in result.ticks:
            key = stream, tick.frames.nodes, tick.frames.widths
            if key not in self._marks:
                self._marks[key] = Marks(tick.frames.latest.size)
            self._marks[key].add(tick, score)
        for _, kind, count in result.irregular:
            self._irregular[kind.value] += count
        for output in result.outputs:
            if isinstance(output, Forecast):
                self._by_mode[output.mode or "none"] += 1
            elif isinstance(output, Event):
                self._events[output.event.value] += 1
            else:
                self._rejected[output.reason.value] += 1

    def summary(self, pool: Pool) -> Summary:
        """Call it once, at the end."""
        sums = np.zeros((2, ROWS))
        for marks in self._marks.values():
            marks.settle(sums)
        overall, with_mode = sums.sum(0), _means(sums[1])
        return Summary(
            _means(overall) | {"network": with_mode["network"]},
            with_mode,
            float(overall[COVERED] / overall[SCORED]) if overall[SCORED] else None,
            self.records,
            self._by_mode.total(),
            dict(self._rejected),
            dict(self._irregular),
            dict(self._events),
            [mode.id for mode in pool],
            dict(self._by_mode),
        )


def _means(sums: Floats) -> dict[str, float | None]:
    return {name: float(sums[row] / sums[SCORED]) if sums[SCORED] else None for row, name in enumerate(FORECASTERS)}

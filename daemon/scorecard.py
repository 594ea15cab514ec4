"""Each forecaster's error on the frames that arrive, in the variance of their channels."""

from collections import OrderedDict
from collections.abc import Collection

import numpy as np

from msgode.model.forecaster import FORECAST, LAST_VALUE, LINEAR, NETWORK, Score
from msgode.model.kernel import Doubles2, Doubles3, In2, In3, InFlags, InInts, kernel
from msgode.model.window import Floats
from msgode.streams.framing import Tick
from msgode.streams.records import MAX_STREAMS

FORECASTERS = {"forecast": FORECAST, "network": NETWORK, "linear": LINEAR, "last_value": LAST_VALUE}
# Rows of a table of marks, after one per forecaster.
COVERED, SCORED = -2, -1
ROWS = len(FORECASTERS) + 2
_SOURCES = np.array(list(FORECASTERS.values()))


class Marks:
    """One stream's errors, with the variances of its channels over all its frames so far."""

    def __init__(self, channels: int) -> None:
        self._moments = np.zeros((4, channels))
        """The first value, and the count, sum and sum of squares of the differences from it."""
        self._marks = np.zeros((2, ROWS, channels))
        """Without and with a mode: each forecaster's squared errors, then the two counts."""

    def add(self, tick: Tick, score: Score | None) -> None:
        _add_frames(tick.frames.values[-tick.new :].reshape(tick.new, -1), self._moments)
        if score:
            _add_score(score.misses, _SOURCES, score.margins, score.served, self._marks)

    def settle(self, totals: Floats) -> None:
        """Move the marks of the channels that vary to `totals` [2, ROWS], scaled by their present variances."""
        _settle(self._marks, self._moments, totals)


class Scorecard:
    """Running totals over all streams. Each error is scaled as it comes, by the variance up to then."""

    def __init__(self) -> None:
        self.totals: Floats = np.zeros((2, ROWS))
        self._streams: OrderedDict[tuple[str, tuple[int, ...]], Marks] = OrderedDict()

    def add(self, stream: str, tick: Tick, score: Score | None) -> None:
        key = stream, tick.frames.values.shape[1:]
        marks = self._streams[key] = self._streams.pop(key) if key in self._streams else Marks(tick.frames.latest.size)
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        marks.add(tick, score)
        marks.settle(self.totals)

    def retain(self, streams: Collection[str]) -> None:
        """Forget the others, once they are many."""
        if len(self._streams) > 2 * len(streams):
            self._streams = OrderedDict((key, marks) for key, marks in self._streams.items() if key[0] in streams)


@kernel
def _add_frames(frames: In2, moments: Doubles2) -> None:
    for channel in range(frames.shape[1]):
        for value in frames[:, channel]:
            if value == value:
                if not moments[1, channel]:
                    moments[0, channel] = value
                moments[1, channel] += 1
                moments[2, channel] += value - moments[0, channel]
                moments[3, channel] += (value - moments[0, channel]) ** 2


@kernel
def _add_score(misses: In3, sources: InInts, margins: In2, served: InFlags, marks: Doubles3) -> None:
    for row in range(len(served)):
        own = marks[int(served[row])]
        for channel in range(misses.shape[2]):
            distance = abs(misses[sources[0], row, channel])
            if distance == distance:
                for forecaster, source in enumerate(sources):
                    own[forecaster, channel] += misses[source, row, channel] ** 2
                own[COVERED, channel] += distance <= margins[row, channel]
                own[SCORED, channel] += 1


@kernel
def _settle(marks: Doubles3, moments: Doubles2, totals: Doubles2) -> None:
    for channel in range(marks.shape[2]):
        count = moments[1, channel]
        variance = moments[3, channel] / count - (moments[2, channel] / count) ** 2
        if variance > 1e-24 * moments[0, channel] ** 2:
            for served in range(2):
                for row in range(ROWS):
                    totals[served, row] += marks[served, row, channel] / (variance if row < ROWS + COVERED else 1.0)
    marks.fill(0.0)

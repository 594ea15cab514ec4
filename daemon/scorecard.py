"""Each forecaster's error on the frames that arrive, in the variance of their channels."""

from collections import OrderedDict

import numpy as np

from msgode.model.forecaster import FORECAST, LAST_VALUE, LINEAR, NETWORK, Score
from msgode.model.missing import observed_mean
from msgode.model.window import Floats
from msgode.streams.framing import Tick
from msgode.streams.records import MAX_STREAMS

FORECASTERS = {"forecast": FORECAST, "network": NETWORK, "linear": LINEAR, "last_value": LAST_VALUE}
# Rows of a table of marks, after one per forecaster.
COVERED, SCORED = -2, -1
ROWS = len(FORECASTERS) + 2


class Variances:
    """Of one stream's channels, over all its frames so far."""

    def __init__(self) -> None:
        self._origin: Floats = np.full(1, np.nan)
        self._moments: Floats = np.zeros((3, 1))

    def add(self, tick: Tick) -> None:
        frames = tick.frames.values[-tick.new :].reshape(tick.new, -1)
        if np.isnan(self._origin).any():
            self._origin = np.where(np.isnan(self._origin), observed_mean(frames, 0), self._origin)
        seen = frames == frames
        shifted = np.where(seen, frames - self._origin, 0)
        self._moments = self._moments + np.stack([seen, shifted, shifted**2]).sum(1)

    def scaled(self, marks: Floats) -> Floats:
        """[2, ROWS] from `marks`, summed over the channels that vary."""
        count, total, squares = self._moments
        variance = squares / np.maximum(count, 1) - (total / np.maximum(count, 1)) ** 2
        varies = variance > 1e-24 * np.nan_to_num(self._origin) ** 2
        weights = np.ones((ROWS, 1)) * varies
        weights[:COVERED] /= np.where(varies, variance, 1)
        return np.asarray((marks * weights).sum(-1))


def marks(score: Score) -> Floats:
    """[2, ROWS, C], without and with a mode: each forecaster's squared errors, then the two counts."""
    misses = score.misses[list(FORECASTERS.values())]
    scored = misses[:1] == misses[:1]
    served = np.array([[mode is None, mode is not None] for mode in score.modes], float).T
    table = np.concatenate([np.where(scored, misses**2, 0), np.abs(misses[:1]) <= score.margins, scored])
    return np.asarray(served @ table).swapaxes(0, 1)


class Scorecard:
    """Running totals over all streams. Each error is scaled as it comes, by the variance up to then."""

    def __init__(self) -> None:
        self.totals: Floats = np.zeros((2, ROWS))
        self._streams: OrderedDict[tuple[object, ...], Variances] = OrderedDict()

    def add(self, stream: str, tick: Tick, score: Score | None) -> None:
        key = stream, tick.frames.values.shape[1:]
        variances = self._streams[key] = self._streams.pop(key) if key in self._streams else Variances()
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        variances.add(tick)
        if score:
            self.totals += variances.scaled(marks(score))

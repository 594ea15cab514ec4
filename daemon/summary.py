"""A replay's account: counts, and each forecaster's error beside the trivial ones'."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from msgode.daemon.engine import Result
from msgode.model.forecaster import FORECAST, LAST_VALUE, LINEAR, NETWORK, Score
from msgode.model.missing import observed_mean
from msgode.model.pool import Pool
from msgode.model.window import Floats
from msgode.streams.records import Event, Forecast

_ROWS = {"forecast": FORECAST, "network": NETWORK, "linear": LINEAR, "last_value": LAST_VALUE}


@dataclass(frozen=True, slots=True)
class Summary:
    """Errors are mean squares, with each channel scaled by its deviation over the whole recording."""

    errors: dict[str, float | None]
    """Over all forecasts, except that `network` covers those made with a mode. None where there were none."""
    errors_with_mode: dict[str, float | None]
    """All four over the forecasts made with a mode."""
    records: int
    forecasts: int
    rejected: dict[str, int]
    events: dict[str, int]
    modes: list[str]
    forecasts_by_mode: dict[str, int]


class _Channels:
    """Sums for one stream's channels."""

    def __init__(self) -> None:
        self._origin: Floats = np.full(1, np.nan)
        self._moments: Floats = np.zeros((3, 1))
        self._squares: Floats = np.zeros((2, len(_ROWS) + 1, 1))
        """Without and with a mode: each row's squared errors, then their count."""

    def add(self, frames: Floats, score: Score | None) -> None:
        if np.isnan(self._origin).any():
            self._origin = np.where(np.isnan(self._origin), observed_mean(frames, 0), self._origin)
        seen = frames == frames
        shifted = np.where(seen, frames - self._origin, 0)
        self._moments = self._moments + np.stack([seen, shifted, shifted**2]).sum(1)
        if score:
            squares = score.misses[list(_ROWS.values())] ** 2
            scored = squares[:1] == squares[:1]
            served = np.array([[mode is None, mode is not None] for mode in score.modes], float).T
            self._squares = self._squares + (served @ np.concatenate([np.where(scored, squares, 0), scored])).swapaxes(
                0, 1
            )

    def scaled(self) -> Floats:
        """[2, rows + 1], summed over the channels that vary."""
        count, total, squares = self._moments
        variance = squares / np.maximum(count, 1) - (total / np.maximum(count, 1)) ** 2
        varies = variance > 1e-24 * np.nan_to_num(self._origin) ** 2
        weights = np.ones((len(_ROWS) + 1, 1)) * varies
        weights[:-1] /= np.where(varies, variance, 1)
        return np.asarray((self._squares * weights).sum(-1))


class Tally:
    def __init__(self) -> None:
        self.records = 0
        self._channels: dict[tuple[object, ...], _Channels] = defaultdict(_Channels)
        self._rejected: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._by_mode: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        for stream, tick, score in result.ticks:
            frames = tick.frames.values[-tick.new :].reshape(tick.new, -1)
            self._channels[stream, tick.frames.nodes, tick.frames.widths].add(frames, score)
        for output in result.outputs:
            if isinstance(output, Forecast):
                self._by_mode[output.mode or "none"] += 1
            elif isinstance(output, Event):
                self._events[output.event.value] += 1
            else:
                self._rejected[output.reason.value] += 1

    def summary(self, pool: Pool) -> Summary:
        sums = sum((channels.scaled() for channels in self._channels.values()), np.zeros((2, len(_ROWS) + 1)))
        with_mode = _means(sums[1])
        return Summary(
            _means(sums.sum(0)) | {"network": with_mode["network"]},
            with_mode,
            self.records,
            self._by_mode.total(),
            dict(self._rejected),
            dict(self._events),
            [mode.id for mode in pool],
            dict(self._by_mode),
        )


def _means(sums: Floats) -> dict[str, float | None]:
    return {name: float(sums[row] / sums[-1]) if sums[-1] else None for row, name in enumerate(_ROWS)}

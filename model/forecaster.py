"""One stream's published forecast: the fallback and the network, blended, and scored as frames arrive."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from msgode.model.blend import Blend
from msgode.model.fallback import Fallback
from msgode.model.intervals import Intervals
from msgode.model.mode import Mode
from msgode.model.window import Floats, Ints

# Rows of a forecast's table. The first three are the fallback's. The last three are blends, each of the one before
# with one more forecaster.
LAST_VALUE, OWN, JOINT, NETWORK, SIMPLE, LINEAR, FORECAST = range(7)
_BASES, _ADDED = [LAST_VALUE, SIMPLE, LINEAR], [OWN, JOINT, NETWORK]
# Values this many scales outside a mode's data are no job for it, and no error has yet shown that.
TRUSTED_REACH = 10.0


@dataclass(frozen=True, slots=True)
class Score:
    """Errors of earlier forecasts on the frames that just arrived."""

    leads: Ints
    """[S], counted from 0."""
    misses: Floats
    """[rows, S, C]. Without a mode, the NETWORK row repeats the LINEAR row."""
    modes: tuple[Mode | None, ...]
    """[S]: whose forecast each was."""
    newest: slice
    """The part of S that scores the latest forecast."""


@dataclass(slots=True)
class _Outstanding:
    table: Floats
    """[rows + 1, H, C]: the last row is the margin."""
    mode: Mode | None
    scored: int = 0


class Forecaster:
    def __init__(self, nodes: int, features: int, horizon: int) -> None:
        channels = nodes * features
        self._horizon = horizon
        self._fallback = Fallback(nodes, features, horizon)
        self._blend = Blend(len(_BASES), channels)
        self._blended: Mode | None = None
        self._intervals = Intervals(horizon, channels)
        self._outstanding: deque[_Outstanding] = deque()

    def restart(self) -> None:
        """The next frames belong to another run. What was learned stays."""
        self._fallback.restart()
        self._outstanding.clear()

    def observe(self, frames: Floats) -> Score | None:
        """Take the new frames [T, N, F], and score every forecast that reaches them."""
        frames = frames.reshape(len(frames), -1)
        _, joint, network = self._blend.shares
        self._fallback.observe(frames, joint_matters=bool((joint * (1 - network)).mean() > 0.15))
        if not self._outstanding:
            return None
        tables, truths, leads, modes = [], [], [], []
        for made in self._outstanding:
            count = min(len(frames), self._horizon - made.scored)
            tables.append(made.table[:, made.scored : made.scored + count])
            truths.append(frames[:count])
            leads.append(np.arange(made.scored, made.scored + count))
            modes += [made.mode] * count
            made.scored += count
        while self._outstanding and self._outstanding[0].scored >= self._horizon:
            self._outstanding.popleft()
        table = np.concatenate(tables, 1)
        score = Score(np.concatenate(leads), table[:-1] - np.concatenate(truths), tuple(modes), slice(-count, None))

        self._intervals.observe(score.leads, score.misses[FORECAST], table[-1], len(frames))
        misses = np.where(score.misses == score.misses, score.misses, 0)
        if modes[0] is not self._blended:
            others = [mode is not self._blended for mode in modes]
            misses[NETWORK, others] = misses[LINEAR, others]
        self._blend.observe(misses[_BASES], misses[_ADDED], len(frames))
        return score

    def forecast(self, past: Floats, mode: Mode | None, network: Floats | None) -> tuple[Floats, Floats]:
        """The mean and the interval's half-width, [H, N, F] each, given `past` [T, N, F] and `mode`'s forecast."""
        shape = (self._horizon, *past.shape[1:])
        past = past.reshape(len(past), -1)
        table = np.empty((FORECAST + 2, self._horizon, past.shape[1]))
        table[:NETWORK] = self._fallback.forecast(past)
        table[SIMPLE] = self._blend.mix(0, table[LAST_VALUE], table[OWN])
        table[NETWORK] = table[LINEAR] = table[FORECAST] = self._blend.mix(1, table[SIMPLE], table[JOINT])
        if mode is not self._blended:
            self._blended = mode
            self._blend.reset(2)
        if mode and network is not None:
            table[NETWORK] = network.reshape(self._horizon, -1)
            if mode.scaler.reach(table[LAST_VALUE, 0].reshape(shape[1:])) < TRUSTED_REACH:
                table[FORECAST] = self._blend.mix(2, table[LINEAR], table[NETWORK])
        table[-1] = self._intervals.margin(past)
        self._outstanding.append(_Outstanding(table, mode))
        return table[FORECAST].reshape(shape), table[-1].reshape(shape)

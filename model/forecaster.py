"""One stream's published forecast: the linear forecasters and the network, blended, and scored as frames arrive."""

from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msgode.model.blend import Blend
from msgode.model.fallback import LAGS, PARTNER_DELAY, Autoregressions, fallback, partner
from msgode.model.intervals import Intervals
from msgode.model.kernel import Doubles2, Doubles3, In2, kernel
from msgode.model.missing import bridged
from msgode.model.mode import Mode
from msgode.model.window import Floats, Ints

# Rows of a forecast's table. The last four are blends, each of the one before with one more forecaster.
LAST_VALUE, OWN, JOINT, PARTNER, NETWORK, SIMPLE, LINEAR, PARTNERED, FORECAST = range(9)
_STREAM_PAIRS = np.array([LAST_VALUE, OWN, SIMPLE, JOINT])
_REGIME_PAIRS = np.array([LINEAR, PARTNER, PARTNERED, NETWORK])
MAX_REGIMES = 16
# With fewer examples, a partner would win its share by luck.
PARTNER_EXAMPLES = 250
# Values this many scales outside a mode's data are no job for it, and no error has yet shown that.
TRUSTED_REACH = 10.0


class Score(NamedTuple):
    """Errors of earlier forecasts on the frames that just arrived."""

    leads: Ints
    """[S], counted from 0."""
    misses: Floats
    """[rows, S, C]. Without a mode, the NETWORK row repeats the FORECAST row."""
    margins: Floats
    """[S, C]"""
    served: NDArray[np.bool_]
    """[S]: whether each was forecast with a mode."""
    newest: slice
    """The part of S that scores the latest forecast."""
    mode: Mode | None
    """That forecast's."""


@dataclass(slots=True, eq=False)
class _Regime:
    """What a stream has learned about itself in one mode, and takes up again on each visit."""

    blend: Blend
    intervals: Intervals
    partner: Autoregressions | None = None


@dataclass(slots=True)
class _Outstanding:
    table: Floats
    """[rows + 1, H, C]: the last row is the margin."""
    mode: Mode | None
    regime: _Regime
    scored: int = 0


class Forecaster:
    def __init__(self, nodes: int, features: int, horizon: int) -> None:
        self._shape, self._horizon, self._channels = (nodes, features), horizon, nodes * features
        self._leads = np.arange(horizon)
        self._fallback = fallback(nodes, features, horizon)
        self._blend = Blend(2, self._channels)
        self._regime = _Regime(Blend(2, self._channels), Intervals(horizon, self._channels))
        self._regimes: OrderedDict[str | None, _Regime] = OrderedDict({None: self._regime})
        """By mode id, the present one last."""
        self._outstanding: deque[_Outstanding] = deque()
        self._scored = False

    def restart(self) -> None:
        """The next frames belong to another run. What was learned stays."""
        self._fallback.restart()
        if self._regime.partner:
            self._regime.partner.restart()
        self._outstanding.clear()

    def doubt(self) -> None:
        """The newest frames may belong to another regime."""
        self._regime.blend.doubt(jolted=self._regime.intervals.surging)
        if not self._scored:
            self._regime.intervals.blind()

    def enter(self, mode: str | None, age: int = 0) -> None:
        """Since `age` frames ago the stream is in this mode, or with None in some new unknown regime."""
        if self._regime.partner:
            self._regime.partner.restart(age + PARTNER_DELAY)
        self._regime.blend.trust()
        unnamed = self._regimes.pop(None, None)
        if mode in self._regimes:
            self._regime = self._regimes.pop(mode)
            self._regime.intervals.calm()
        elif not (mode and unnamed):
            self._regime = _Regime(Blend(2, self._channels), self._regime.intervals.successor())
        self._regimes[mode] = self._regime
        if len(self._regimes) > MAX_REGIMES:
            self._regimes.popitem(last=False)

    def observe(self, frames: Floats, room: int = 0, *, sure: bool = True) -> Score | None:
        """Take the new frames [T, N, F], and score every forecast that reaches them.

        The regimes' partners may take `room` bytes together. Unless `sure`, the frames may be another regime's.
        """
        frames = frames.reshape(len(frames), -1)
        if sure:
            self._regime.blend.trust()
        self._learn(frames, room, sure=sure)
        self._scored = bool(self._outstanding)
        if not self._scored:
            return None
        counts = [min(len(frames), self._horizon - made.scored) for made in self._outstanding]
        total = sum(counts)
        table, leads, served = (
            np.empty((FORECAST + 2, total, self._channels)),
            np.empty(total, int),
            np.empty(total, bool),
        )
        start, since = 0, None
        for made, count in zip(self._outstanding, counts, strict=True):
            _miss(made.table, made.scored, frames[:count], table, start)
            leads[start : start + count] = self._leads[made.scored : made.scored + count]
            served[start : start + count] = made.mode is not None
            if since is None and made.regime is self._regime:
                since = start
            made.scored, start = made.scored + count, start + count
        score = Score(leads, table[:-1], table[-1], served, slice(-count, None), made.mode)
        while self._outstanding and self._outstanding[0].scored >= self._horizon:
            self._outstanding.popleft()

        self._blend.observe(table, _STREAM_PAIRS, len(frames))
        if since is not None:
            self._regime.blend.observe(table[:, since:], _REGIME_PAIRS, len(frames))
            self._regime.intervals.observe(leads[since:], table[FORECAST, since:], table[-1, since:], len(frames))
        return score

    def forecast(self, past: Floats, mode: Mode | None, network: Floats | None) -> tuple[Floats, Floats]:
        """The mean and the interval's half-width, [H, N, F] each, given `past` [T, N, F] and `mode`'s forecast."""
        past, regime = past.reshape(len(past), -1), self._regime
        table, recent = np.empty((FORECAST + 2, self._horizon, self._channels)), bridged(past, LAGS)
        table[LAST_VALUE] = recent[-1]
        self._fallback.forecast(recent, table[OWN:PARTNER])
        partnered = served = trusted = False
        if regime.partner and regime.partner.examples >= PARTNER_EXAMPLES:
            regime.partner.forecast(recent, table[PARTNER:NETWORK])
            partnered = True
        if mode and network is not None:
            table[NETWORK].reshape(network.shape)[:] = network
            served, trusted = True, mode.scaler.reach(recent[-1].reshape(self._shape)) < TRUSTED_REACH
        _mix(table, self._blend.shares, regime.blend.shares, partnered, served, trusted)
        regime.intervals.margin(past, table[-1])
        self._outstanding.append(_Outstanding(table, mode, regime))
        return table[FORECAST].reshape(-1, *self._shape), table[-1].reshape(-1, *self._shape)

    def _learn(self, frames: Floats, room: int, *, sure: bool) -> None:
        """A partner is worth its time and memory only where a linear model across channels is of use."""
        regime = self._regime
        matters = _joint_share(self._blend.shares, regime.blend.shares) > 0.15
        self._fallback.observe(frames, matters=matters)
        places = room // self._fallback.ridges[-1].size_bytes
        if matters and places and not regime.partner:
            regime.partner = partner(*self._shape, self._horizon)
        for evicted in [kept for kept in reversed(self._regimes.values()) if kept.partner][places:]:
            evicted.partner = None
        if regime.partner:
            regime.partner.observe(frames, matters=matters, sure=sure)


@kernel
def _mix(table: Doubles3, stream: Doubles2, regime: Doubles2, partnered: bool, served: bool, trusted: bool) -> None:
    """Fill in the blends, by the shares. Each is written about its first part, so that a constant stays constant."""
    for lead in range(table.shape[1]):
        for channel in range(table.shape[2]):
            cell = table[:, lead, channel]
            last = cell[LAST_VALUE]
            simple = cell[SIMPLE] = last + (cell[OWN] - last) * stream[0, channel]
            linear = cell[LINEAR] = simple + (cell[JOINT] - simple) * stream[1, channel]
            partner = cell[PARTNER] = cell[PARTNER] if partnered else linear
            blend = cell[PARTNERED] = linear + (partner - linear) * regime[0, channel]
            network = cell[NETWORK] if served else blend
            # The network gives nothing for a channel that was hidden from it.
            network = cell[NETWORK] = network if network == network else last
            cell[FORECAST] = blend + (network - blend) * regime[1, channel] if trusted else blend


@kernel
def _miss(table: Doubles3, lead: int, frames: In2, out: Doubles3, start: int) -> None:
    """From `start` on, give `out` the errors of `table` on the `frames` from `lead` on, and their margins."""
    for row in range(FORECAST + 2):
        for frame in range(len(frames)):
            for channel in range(table.shape[2]):
                truth = frames[frame, channel] if row <= FORECAST else 0.0
                out[row, start + frame, channel] = table[row, lead + frame, channel] - truth


@kernel
def _joint_share(stream: Doubles2, regime: Doubles2) -> float:
    """About how much of the forecast comes from a linear model across channels."""
    total = 0.0
    for channel in range(stream.shape[1]):
        total += max(stream[1, channel], regime[0, channel]) * (1 - regime[1, channel])
    return total / len(stream[1])

"""One stream's published forecast: the linear forecasters and the network, blended, and scored as frames arrive."""

from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np

from msgode.model.blend import Blend
from msgode.model.fallback import PARTNER_DELAY, Autoregressions, fallback, partner
from msgode.model.intervals import Intervals
from msgode.model.mode import Mode
from msgode.model.window import Floats, Ints

# Rows of a forecast's table. The last four are blends, each of the one before with one more forecaster.
LAST_VALUE, OWN, JOINT, PARTNER, NETWORK, SIMPLE, LINEAR, PARTNERED, FORECAST = range(9)
MAX_REGIMES = 16
# With fewer examples, a partner would win its share by luck.
PARTNER_EXAMPLES = 250
# Values this many scales outside a mode's data are no job for it, and no error has yet shown that.
TRUSTED_REACH = 10.0


@dataclass(frozen=True, slots=True)
class Score:
    """Errors of earlier forecasts on the frames that just arrived."""

    leads: Ints
    """[S], counted from 0."""
    misses: Floats
    """[rows, S, C]. Without a mode, the NETWORK row repeats the FORECAST row."""
    margins: Floats
    """[S, C]"""
    modes: tuple[Mode | None, ...]
    """[S]: whose forecast each was."""
    newest: slice
    """The part of S that scores the latest forecast."""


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
        tables, truths, leads, modes, own = [], [], [], [], []
        for made in self._outstanding:
            count = min(len(frames), self._horizon - made.scored)
            tables.append(made.table[:, made.scored : made.scored + count])
            truths.append(frames[:count])
            leads.append(np.arange(made.scored, made.scored + count))
            modes += [made.mode] * count
            own += [made.regime is self._regime] * count
            made.scored += count
        while self._outstanding and self._outstanding[0].scored >= self._horizon:
            self._outstanding.popleft()
        table = np.concatenate(tables, 1)
        misses = table[:-1] - np.concatenate(truths)
        score = Score(np.concatenate(leads), misses, table[-1], tuple(modes), slice(-count, None))

        seen = np.where(misses == misses, misses, 0)
        self._blend.observe(seen[[LAST_VALUE, SIMPLE]], seen[[OWN, JOINT]], len(frames))
        if any(own):
            since = slice(own.index(True), None)
            self._regime.blend.observe(seen[[LINEAR, PARTNERED], since], seen[[PARTNER, NETWORK], since], len(frames))
            self._regime.intervals.observe(score.leads[since], misses[FORECAST, since], table[-1, since], len(frames))
        return score

    def forecast(self, past: Floats, mode: Mode | None, network: Floats | None) -> tuple[Floats, Floats]:
        """The mean and the interval's half-width, [H, N, F] each, given `past` [T, N, F] and `mode`'s forecast."""
        past, regime = past.reshape(len(past), -1), self._regime
        table = np.empty((FORECAST + 2, self._horizon, self._channels))
        table[:PARTNER] = self._fallback.forecast(past)
        table[SIMPLE] = self._blend.mix(0, table[LAST_VALUE], table[OWN])
        table[PARTNER] = table[LINEAR] = self._blend.mix(1, table[SIMPLE], table[JOINT])
        if regime.partner and regime.partner.examples >= PARTNER_EXAMPLES:
            table[PARTNER] = regime.partner.forecast(past)[1]
        table[NETWORK] = table[FORECAST] = table[PARTNERED] = regime.blend.mix(0, table[LINEAR], table[PARTNER])
        if mode and network is not None:
            network = network.reshape(self._horizon, -1)
            # The network gives nothing for a channel that was hidden from it.
            table[NETWORK] = np.where(network == network, network, table[LAST_VALUE])
            if mode.scaler.reach(table[LAST_VALUE, 0].reshape(self._shape)) < TRUSTED_REACH:
                table[FORECAST] = regime.blend.mix(1, table[PARTNERED], table[NETWORK])
        table[-1] = regime.intervals.margin(past)
        self._outstanding.append(_Outstanding(table, mode, regime))
        return table[FORECAST].reshape(-1, *self._shape), table[-1].reshape(-1, *self._shape)

    def _learn(self, frames: Floats, room: int, *, sure: bool) -> None:
        """A partner is worth its time and memory only where a linear model across channels is of use."""
        regime = self._regime
        joint, (partnered, network) = self._blend.shares[1], regime.blend.shares
        matters = bool((np.maximum(joint, partnered) * (1 - network)).mean() > 0.15)
        self._fallback.observe(frames, matters=matters)
        places = room // self._fallback.ridges[-1].size_bytes
        if matters and places and not regime.partner:
            regime.partner = partner(*self._shape, self._horizon)
        for evicted in [kept for kept in reversed(self._regimes.values()) if kept.partner][places:]:
            evicted.partner = None
        if regime.partner:
            regime.partner.observe(frames, matters=matters, sure=sure)

"""90% intervals for one stream, kept honest by its own misses."""

import math

import numpy as np

from msgode.model.kernel import Doubles2, In2, InInts, kernel
from msgode.model.window import Floats, Ints

COVERAGE = 0.9
# Where the factor starts. Gaussian errors need 2.06.
FACTOR = 2.3
MEMORY_UPDATES = 20
# The factor's log moves by this times the miss rate's distance from its target, per frame (adaptive conformal).
ADAPTATION = 0.03
# Errors this many times the usual, on most channels, are no chance.
SURGE = 2.0


class Intervals:
    """Half-widths: the usual absolute error by lead and channel, times two factors for the whole stream.

    The surge follows the middle channel's latest errors at once, as after a change. The other factor holds the
    coverage over time.
    """

    def __init__(self, horizon: int, channels: int) -> None:
        self._typical = np.zeros((horizon, channels))
        self._updates = np.zeros((horizon, channels))
        self._factor, self._surge = FACTOR, 1.0
        self._blind = False

    def successor(self) -> "Intervals":
        """For a regime not met before. It starts as wide as this, and soon forgets that."""
        new = Intervals(*self._typical.shape)
        new._typical, new._updates = self._typical * self._surge, np.minimum(self._updates, 1)
        new._factor = self._factor
        return new

    @property
    def surging(self) -> bool:
        return self._surge > SURGE

    def calm(self) -> None:
        self._surge, self._blind = 1.0, False

    def blind(self) -> None:
        """The stream may have changed, and no error has yet shown by how much."""
        self._blind = True

    def margin(self, past: Floats, out: Floats) -> None:
        """Fill `out` [H, C]. A lead that was never scored takes the spread of `past` [T, C]."""
        _margin(self._typical, self._updates, self._blind, past, self._factor * self._surge, out)

    def observe(self, leads: Ints, misses: Floats, margins: Floats, frames: int) -> None:
        """Take the errors [scored, C] at `leads` (counted from 0), and the margins that were published for them."""
        missed, ratios = _compare(self._typical, leads, misses, margins)
        if missed == missed:
            moved = self._factor * math.exp(ADAPTATION * min(frames, 30) * (missed - (1 - COVERAGE)))
            self._factor = min(max(moved, 0.2), 8)
        ratios.sort()
        ratio = min(float(ratios[len(ratios) // 2]), 1e3) if len(ratios) else 1.0
        if ratio > SURGE:
            self._factor = max(self._factor, FACTOR)
        self._surge, self._blind = max(ratio, 1) if ratio > SURGE or self._surge > 1 else 1, False
        # A surge counts only in part as usual.
        _update(self._typical, self._updates, leads, misses, max(ratio / SURGE, 1.0))


@kernel
def _margin(typical: Doubles2, updates: Doubles2, blind: bool, past: In2, factor: float, out: Doubles2) -> None:
    for channel in range(out.shape[1]):
        unknown, guess = blind, 0.0
        for lead in range(len(out)):
            unknown, guess = unknown or updates[lead, channel] == 0, max(guess, typical[lead, channel])
        if unknown:
            total = count = spread = 0.0
            for value in past[:, channel]:
                if value == value:
                    total, count = total + value, count + 1
            for value in past[:, channel]:
                if value == value:
                    spread += abs(value - total / count) / count
            guess = max(guess, 1.5 * spread)
        for lead in range(len(out)):
            out[lead, channel] = factor * (guess if blind or updates[lead, channel] == 0 else typical[lead, channel])


@kernel
def _compare(typical: Doubles2, leads: InInts, misses: In2, margins: In2) -> tuple[float, Floats]:
    """The share of values outside their margins, and each channel's error over its usual one, where it has one."""
    ratios, found, missed, count = np.empty(misses.shape[1]), 0, 0, 0
    for channel in range(misses.shape[1]):
        total = usual = 0.0
        for row in range(len(leads)):
            distance = abs(misses[row, channel])
            if distance == distance:
                total, usual = total + distance, usual + typical[leads[row], channel]
                missed += distance > margins[row, channel]
                count += distance + margins[row, channel] > 0
        if usual > 0:
            ratios[found], found = total / usual, found + 1
    return missed / count if count else np.nan, ratios[:found]


@kernel
def _update(typical: Doubles2, updates: Doubles2, leads: InInts, misses: In2, damping: float) -> None:
    for row, lead in enumerate(leads):
        for channel in range(misses.shape[1]):
            distance, usual = abs(misses[row, channel]), typical[lead, channel]
            if distance == distance:
                count = updates[lead, channel] = min(updates[lead, channel] + 1, MEMORY_UPDATES)
                # The cap keeps one spike from widening the intervals for long.
                capped = min(distance / damping, 20 * usual) if usual > 0 else distance
                typical[lead, channel] = usual + (capped - usual) / count

"""90% intervals for one stream, kept honest by its own misses."""

import numpy as np

from msgode.model.missing import observed_mean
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

    The surge follows the latest errors at once, as after a change. The other factor holds the coverage over time.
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

    def margin(self, past: Floats) -> Floats:
        """[H, C]. A lead that was never scored takes the spread of `past` [T, C] about its last value."""
        typical = self._typical
        if self._blind or not self._updates.all():
            guess = np.nan_to_num(observed_mean(np.abs(past - observed_mean(past, 0)), 0)) * 1.5
            typical = np.where((self._updates > 0) & (not self._blind), typical, np.maximum(guess, typical.max(0)))
        return self._factor * self._surge * typical

    def observe(self, leads: Ints, misses: Floats, margins: Floats, frames: int) -> None:
        """Take the errors [scored, C] at `leads` (counted from 0), and the margins that were published for them."""
        distances, self._blind = np.abs(misses), False
        seen = distances == distances
        open_ = seen & (distances + margins > 0)
        if count := open_.sum():
            missed = (distances > margins).sum() / count
            moved = self._factor * np.exp(ADAPTATION * min(frames, 30) * (missed - (1 - COVERAGE)))
            self._factor = float(min(max(moved, 0.2), 8))
        typical, updates = self._typical[leads], np.minimum(self._updates[leads] + seen, MEMORY_UPDATES)
        # A surge counts only in part as usual, and the cap keeps one spike from widening the intervals for long.
        damped = distances / max(self._follow(np.where(seen, distances, 0).sum(0), (seen * typical).sum(0)) / SURGE, 1)
        capped = np.where(typical > 0, np.minimum(damped, 20 * typical), distances)
        self._typical[leads] = np.where(seen, typical + (capped - typical) / np.maximum(updates, 1), typical)
        self._updates[leads] = updates

    def _follow(self, distances: Floats, typical: Floats) -> float:
        """Set the surge from the middle channel's error over its usual one, and return that ratio."""
        ratios = np.sort(distances[typical > 0] / typical[typical > 0])
        ratio = float(min(ratios[len(ratios) // 2], 1e3)) if len(ratios) else 1.0
        if ratio > SURGE:
            self._factor = max(self._factor, FACTOR)
        self._surge = max(ratio, 1) if ratio > SURGE or self._surge > 1 else 1
        return ratio

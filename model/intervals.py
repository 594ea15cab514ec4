"""90% intervals for one stream, kept honest by its own misses."""

import numpy as np

from msgode.model.missing import observed_mean
from msgode.model.window import Floats, Ints

COVERAGE = 0.9
MEMORY_UPDATES = 20
# The factor's log moves by this times the miss rate's distance from its target, per frame (adaptive conformal).
ADAPTATION = 0.03


class Intervals:
    """Half-widths: the recent mean absolute error by lead and channel, times one factor that holds the coverage."""

    def __init__(self, horizon: int, channels: int) -> None:
        self._typical = np.zeros((horizon, channels))
        self._updates = np.zeros((horizon, channels))
        self._factor = 2.3

    def margin(self, past: Floats) -> Floats:
        """[H, C]. A lead that was never scored takes the spread of `past` [T, C] about its last value."""
        typical = self._typical
        if not self._updates.all():
            guess = np.nan_to_num(observed_mean(np.abs(past - observed_mean(past, 0)), 0)) * 1.5
            typical = np.where(self._updates > 0, typical, np.maximum(guess, typical.max(0)))
        return self._factor * typical

    def observe(self, leads: Ints, misses: Floats, margins: Floats, frames: int) -> None:
        """Take the errors [scored, C] at `leads` (counted from 0), and the margins that were published for them."""
        distances = np.abs(misses)
        seen = distances == distances
        open_ = seen & (distances + margins > 0)
        if count := open_.sum():
            missed = (distances > margins).sum() / count
            moved = self._factor * np.exp(ADAPTATION * min(frames, 30) * (missed - (1 - COVERAGE)))
            self._factor = float(min(max(moved, 0.5), 8))
        typical, updates = self._typical[leads], np.minimum(self._updates[leads] + seen, MEMORY_UPDATES)
        # The cap keeps one spike from widening the intervals for long, yet lets a real change through in seconds.
        capped = np.where(typical > 0, np.minimum(distances, 20 * typical), distances)
        self._typical[leads] = np.where(seen, typical + (capped - typical) / np.maximum(updates, 1), typical)
        self._updates[leads] = updates

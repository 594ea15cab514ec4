"""Drift detection on one stream, with an estimate of when the change began."""

import math
from collections import deque

import numpy as np
from river.drift import PageHinkley

# The signal is in standard deviations. Neighbouring values rise and fall together, so a change must exceed SLACK,
# and do so by a threshold when summed over values. CEILING bounds what one value can do.
SLACK = 2.0
CEILING = 6.0
_MEMORY = 100


class Detector:
    """Watches for a rise above the signal's level so far, which starts at 0, and if `falls` for a fall too."""

    def __init__(self, threshold: float, *, falls: bool) -> None:
        self._test = PageHinkley(min_instances=1, delta=SLACK, threshold=threshold, mode="both" if falls else "up")
        self._recent: deque[tuple[float, int]] = deque(maxlen=_MEMORY)
        self._level = 0.0
        self._prime()

    def update(self, value: float, frames: int) -> int | None:
        """Take the value for the newest `frames`. On drift, return how many frames ago it began."""
        # One value that is not finite would blind river for good.
        if math.isnan(value):
            return None
        value = min(max(value - self._level, -CEILING), CEILING)
        self._level += value / _MEMORY
        self._recent.appendleft((value, frames))
        self._test.update(value)
        if not self._test.drift_detected:
            return None
        values, lengths = np.array(self._recent).T
        count = int((np.abs(values.cumsum()) - SLACK * np.arange(len(values))).argmax()) + 1
        self._prime()
        return int(lengths[:count].sum())

    def _prime(self) -> None:
        """River compares with its own mean since the last alarm, and would take a wrong first value as normal."""
        self._recent.clear()
        for _ in range(_MEMORY // 2):
            self._test.update(0.0)

"""Drift detection on one stream's errors, with an estimate of when the change began."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np
from river.drift import PageHinkley

# The signal is in standard deviations. Errors of neighbouring frames rise and fall together, so a change must
# exceed SLACK, and do so by THRESHOLD when summed over frames. CEILING keeps one spike from being enough.
SLACK = 1.5
THRESHOLD = 40.0
CEILING = 4.5


class Detector:
    """Watches for a rise. Given the `usual` level of the signal, it watches for a fall too."""

    def __init__(self, usual: float | None = None) -> None:
        ways = "up" if usual is None else "both"
        self._test = PageHinkley(min_instances=10, delta=SLACK, threshold=THRESHOLD, mode=ways)
        self._recent: deque[float] = deque(maxlen=400)
        self._level = 0.0
        # Page-Hinkley compares with the mean so far, and would take a level that is wrong from the start as normal.
        if usual is not None:
            self.update([usual] * 200)

    def update(self, signal: Iterable[float]) -> int | None:
        """Take one value per frame. On drift, return how many frames ago it began; this detector is then spent."""
        drifted = False
        for value in signal:
            # One value that is not finite would blind river for good.
            if value == value:
                if self._recent and abs(value - self._level) > CEILING:
                    value = self._level + math.copysign(CEILING, value - self._level)
                self._recent.append(value)
                self._level += (value - self._level) / len(self._recent)
                self._test.update(value)
                drifted = drifted or self._test.drift_detected
        if not drifted:
            return None
        backwards = np.array(self._recent)[::-1] - self._level
        return int((np.abs(backwards.cumsum()) - SLACK * np.arange(len(backwards))).argmax()) + 1

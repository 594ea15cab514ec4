"""How far a window lies from what a mode is used to: in the mode's error there, and in how the stream moves."""

import math
from typing import NamedTuple

import numpy as np

from msgode.model.kernel import In3, kernel
from msgode.model.mode import Mode
from msgode.model.window import Floats, Window

# The log of the error is taken to vary within these bounds, whatever the few held-out windows did.
LEAST_SPREAD, MOST_SPREAD = 0.35, 1.3
# A signature's distance from its own regime's profile: the usual one, and how much it varies.
USUAL_DISTANCE, DISTANCE_SPREAD = 1.1, 0.4
# A lost sensor also spoils its neighbours' forecasts. So many deviations of extra error are put down to that.
EXCUSED = 5.0
_RECENT_FRAMES = 10


class Oddness(NamedTuple):
    """Two distances, in standard deviations. Both are about 0 in the mode's own regime."""

    error: float
    """Negative where the mode does better than usual, as a wild mode does in any calm regime. NaN if unknown."""
    motion: float

    @staticmethod
    def of(mode: Mode, excess: float, window: Window, signature: Floats) -> "Oddness":
        """From the mode's mean `excess` error on a window, and that window's signature."""
        usual, error = mode.calibration.motion, excess / spread(mode)
        if error > 0 and _lost_sensor(window.values, usual.count):
            error = max(error - EXCUSED, 0)
        return Oddness(error, motion_oddness(usual.distance(signature)))

    @property
    def misfit(self) -> float:
        """How much less likely than the mode's most usual window, in nats."""
        return _misfit(0 if math.isnan(self.error) else self.error, self.motion)


def least_misfit(mode: Mode, signature: Floats) -> float:
    """On a window with this signature, whatever the mode's error there."""
    return _misfit(0, motion_oddness(mode.calibration.motion.distance(signature)))


def _misfit(error: float, motion: float) -> float:
    return (error**2 + max(motion, 0) ** 2) / 2


def spread(mode: Mode) -> float:
    return min(max(mode.calibration.spread, LEAST_SPREAD), MOST_SPREAD)


def at_home(error: float, gap: float, slack: float = 1.0) -> bool:
    """Whether many windows, with this mean oddness of error and this gap to a mode's profile, are its regime."""
    return abs(error) < slack and gap < 0.8 * slack


def motion_oddness(distance: float) -> float:
    return (distance - USUAL_DISTANCE) / DISTANCE_SPREAD


@kernel
def _lost_sensor(values: In3, counts: In3) -> bool:
    """Whether a channel has lately been silent that, by a profile's `counts`, is among those most often seen."""
    most = 0.0
    for count in counts[0].flat:
        most = max(most, count)
    for node, feature in np.ndindex(values.shape[1], values.shape[2]):
        silent = counts[0, min(node, counts.shape[1] - 1), feature] > 0.9 * most
        for value in values[-_RECENT_FRAMES:, node, feature]:
            silent = silent and value != value
        if silent:
            return True
    return False

"""How far a window lies from what a mode is used to: in the mode's error there, and in how the stream moves."""

from dataclasses import dataclass

import numpy as np

from msgode.model.mode import Mode
from msgode.model.signature import FIGURES, signature
from msgode.model.window import Floats, Window

# The log of the error is taken to vary within these bounds, whatever the few held-out windows did.
LEAST_SPREAD, MOST_SPREAD = 0.35, 1.3
# A signature's distance from its own regime's profile: the usual one, and how much it varies.
USUAL_DISTANCE, DISTANCE_SPREAD = 1.1, 0.4
# A lost sensor also spoils its neighbours' forecasts. So many deviations of extra error are put down to that.
EXCUSED = 5.0
_RECENT_FRAMES = 10


@dataclass(frozen=True, slots=True)
class Oddness:
    """Two distances, in standard deviations. Both are about 0 in the mode's own regime."""

    error: Floats
    """Negative where the mode does better than usual, as a wild mode does in any calm regime."""
    motion: Floats

    @staticmethod
    def of(mode: Mode, excess: Floats, signatures: Floats, missing: Floats) -> "Oddness":
        """From the mean `excess` errors [...], `signatures` [..., 4, N, F] and `missing` channels [..., N, F]."""
        calibration = mode.calibration
        error = excess / spread(mode)
        seen = calibration.motion.count[0]
        lost = (missing * (seen > 0.9 * seen.max())).any((-2, -1))
        error = np.where(lost, error - error.clip(0, EXCUSED), error)
        return Oddness(error, motion_oddness(calibration.motion.distance(signatures)))

    @property
    def misfit(self) -> Floats:
        """How much less likely than the mode's most usual window, in nats."""
        return np.asarray((np.nan_to_num(self.error) ** 2 + self.motion.clip(min=0) ** 2) / 2)


def spread(mode: Mode) -> float:
    return min(max(mode.calibration.spread, LEAST_SPREAD), MOST_SPREAD)


def at_home(error: float, gap: float, slack: float = 1.0) -> bool:
    """Whether many windows, with this mean oddness of error and this gap to a mode's profile, are its regime."""
    return abs(error) < slack and gap < 0.8 * slack


def motion_oddness(distance: Floats) -> Floats:
    return np.asarray((distance - USUAL_DISTANCE) / DISTANCE_SPREAD)


def missing(window: Window) -> Floats:
    """[N, F]: 1 for each channel that has lately been silent."""
    return np.asarray(np.isnan(window.values[-_RECENT_FRAMES:]).all(0), float)


def traits(windows: list[Window]) -> tuple[Floats, Floats]:
    """The signatures and the missing channels of `windows`, padded to the most nodes of any."""
    shape = max(len(window.nodes) for window in windows), windows[0].features
    signatures, silent = np.full((len(windows), FIGURES, *shape), np.nan), np.zeros((len(windows), *shape))
    for row, window in enumerate(windows):
        nodes = len(window.nodes)
        signatures[row, :, :nodes], silent[row, :nodes] = signature(window.values), missing(window)
    return signatures, silent

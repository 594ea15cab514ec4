"""Compares forecasters on one set of windows."""

from collections.abc import Sequence

import numpy as np

from msgode.model.calibration import motion_of
from msgode.model.dataset import questions
from msgode.model.familiarity import Oddness
from msgode.model.missing import observed_mean
from msgode.model.mode import Mode, Probe
from msgode.model.pool import Pool
from msgode.model.profile import Profile
from msgode.model.signature import signatures
from msgode.model.window import Floats


class Exam:
    """Misses are [B, H, N, F]. `scale` [N, F] is common to all who take it."""

    def __init__(self, probes: Sequence[Probe], scale: Floats) -> None:
        self._batch, self._truth = questions(probes)
        self._scale, self._pasts = scale, [probe.past for probe in probes]
        self._signatures = signatures(self._pasts)
        self._misses: dict[Mode, Floats] = {}
        self.last_value: Floats = self._batch.last - self._truth

    def misses(self, mode: Mode) -> Floats:
        if mode not in self._misses:
            self._misses[mode] = Pool().run([mode], self._batch)[0] - self._truth
        return self._misses[mode]

    def mean(self, mode: Mode) -> Floats:
        """The misses of guessing the mean of `mode`'s training data."""
        return np.asarray(mode.scaler.centres(self._batch)[:, None] - self._truth)

    def error(self, misses: Floats) -> float:
        """The square of the mean, over windows and nodes, of the root mean square error.

        With so few windows, a plain mean square would be decided by whichever held a collision.
        """
        return float(observed_mean(np.sqrt(observed_mean((misses / self._scale) ** 2, (1, 3))))) ** 2

    def motion(self, mode: Mode) -> Profile:
        return motion_of(self._signatures, mode.parameters.data)

    def oddness(self, mode: Mode) -> tuple[float, float]:
        """The mean oddness of the mode's error, and the gap between its profile and these windows'."""
        windows = zip(map(mode.mean_excess, self.misses(mode)), self._pasts, self._signatures, strict=True)
        errors = np.array([Oddness.of(mode, *window).error for window in windows])
        return float(np.nan_to_num(observed_mean(errors))), self.motion(mode).gap(mode.calibration.motion)

"""A few numbers that describe how a stream moves, and need no mode to compute."""

from dataclasses import dataclass

import numpy as np

from msgode.model.missing import observed_mean
from msgode.model.window import Floats

LAGS = (1, 3, 9)
FRAMES = 40


@dataclass(frozen=True, slots=True)
class Signature:
    logs: Floats
    """[LAGS, N, F]: the log of each channel's mean squared change. NaN for one that is missing or stuck."""
    windows: Floats
    """[LAGS, N, F]: how many windows each log is the mean of."""

    @staticmethod
    def of(values: Floats) -> "Signature":
        """From the last frames of `values` [T, N, F]."""
        values = values[-FRAMES:]
        changes = np.stack([observed_mean((values[lag:] - values[:-lag]) ** 2, 0) for lag in LAGS])
        moving = changes > 0
        return Signature(np.log(np.where(moving, changes, np.nan)), moving.astype(float))

    def merge(self, other: "Signature") -> "Signature":
        windows = self.windows + other.windows
        moved = self.logs + (other.logs - self.logs) * other.windows / np.maximum(windows, 1)
        return Signature(np.where(moved == moved, moved, np.fmax(self.logs, other.logs)), windows)

    def distance(self, other: "Signature") -> float:
        """About the log of the factor by which they differ, at the lag where they differ most.

        A shift common to all nodes counts in full. One node's own counts less, since nodes take turns at being busy.
        """
        shifts = (self.logs - other.logs).clip(-4, 4)
        squares = observed_mean(observed_mean(shifts, 1) ** 2, 1) + observed_mean(shifts**2, (1, 2)) / 4
        return float(np.sqrt(np.fmax.reduce(squares, initial=0)))

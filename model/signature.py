"""A few numbers per channel that describe how a stream moves, and need no mask to compute."""

from dataclasses import dataclass

import numpy as np

from msgode.model.missing import observed_mean, observed_variance
from msgode.model.window import Floats, Ints

FRAMES = 30
# The largest changes are left out, so that a spike or a collision does not count.
KEPT = 0.85
# Signatures that differ by less than this are never told apart, however steady a regime has been.
RESOLUTION = np.array([0.2, 0.12, 0.12, 0.2])[:, None, None]
FIGURES = len(RESOLUTION)
_CEILING = 25.0


def signature(values: Floats) -> Floats:
    """[4, N, F] from the last frames of `values` [T, N, F]. NaN for a channel that is missing or at rest.

    The four are logs: of the size of a step, of how much one step differs from the next, of how much further the
    channel gets in 9 frames than in 3, and of how far apart the nodes lie. That last is unknown if any is missing.
    """
    values = values[-FRAMES:]
    steps = values[1:] - values[:-1]
    changes = np.full((4, *values.shape), np.nan)
    for row, change in enumerate((steps, steps[1:] - steps[:-1], values[3:] - values[:-3], values[9:] - values[:-9])):
        changes[row, : len(change)] = change
    changes = np.sort(np.abs(changes), 1)
    kept = np.ceil(KEPT * (changes == changes).sum(1))
    totals = np.where(np.arange(len(values))[:, None, None] < kept[:, None], changes, 0).sum(1)
    step, bend, near, far = np.where((kept >= 3) & (totals[0] > 0), totals, np.nan) / np.maximum(kept, 1)
    middles = np.take_along_axis(np.sort(values, 0), (values == values).sum(0, keepdims=True) // 2, 0)[0]
    apart = np.hypot(middles.std(0), np.fmax(far, step)) if len(middles) > 2 else step * np.nan
    return np.asarray(np.log([step, bend / step + 1e-4, (far + step / 100) / (near + step / 100), apart]))


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """The signatures of one regime: [4, N, F] each, with N = 1 where nodes are interchangeable."""

    mean: Floats
    variance: Floats
    count: Floats

    @staticmethod
    def of(signatures: Floats) -> "Profile":
        """From [windows, 4, N, F]."""
        count = (signatures == signatures).sum(0).astype(float)
        return Profile(observed_mean(signatures, 0), np.nan_to_num(observed_variance(signatures)), count)

    @staticmethod
    def one(signature: Floats) -> "Profile":
        return Profile(signature, np.zeros_like(signature), (signature == signature).astype(float))

    @staticmethod
    def around(signatures: Floats, cuts: Ints) -> tuple["Profile", "Profile"]:
        """The profiles of `signatures` before each cut and after it, along a new first axis."""
        seen = signatures == signatures
        sums = np.stack([seen, np.where(seen, signatures, 0), np.where(seen, signatures**2, 0)]).cumsum(1)

        def profile(count: Floats, total: Floats, squares: Floats) -> Profile:
            mean = total / np.where(count > 0, count, np.nan)
            return Profile(mean, (squares / np.maximum(count, 1) - mean**2).clip(min=0), count)

        return profile(*sums[:, cuts - 1]), profile(*(sums[:, -1:] - sums[:, cuts - 1]))

    def merge(self, other: "Profile") -> "Profile":
        count = self.count + other.count
        share, apart = other.count / np.maximum(count, 1e-9), other.mean - self.mean
        apart = np.where(apart == apart, apart, 0)
        variance = self.variance + share * (other.variance - self.variance + (1 - share) * apart**2)
        return Profile(np.where(self.count > 0, self.mean + share * apart, other.mean), variance, count)

    def distance(self, signatures: Floats, slack: float = 1.0) -> Floats:
        """How many deviations `signatures` [..., 4, N, F] lie from the mean, in the furthest of the four.

        It is about 1 within the regime, and 0 where there is nothing to compare. `slack` multiplies the variance.
        """
        squares = ((signatures - self.mean) ** 2 / (slack * (self.variance + RESOLUTION**2))).clip(max=_CEILING)
        return np.asarray(np.sqrt(np.fmax.reduce(observed_mean(squares, (-2, -1)), -1, initial=0)))

    def gap(self, other: "Profile") -> Floats:
        """The squared distance between two means, in deviations. Both may have leading axes.

        A shift common to all nodes counts in full. One node's own counts less, since nodes take turns at being busy.
        """
        shifts = (self.mean - other.mean) / np.sqrt((self.variance + other.variance) / 2 + RESOLUTION**2)
        shifts = shifts.clip(-(_CEILING**0.5), _CEILING**0.5)
        squares = observed_mean(observed_mean(shifts, -2) ** 2, -1) + observed_mean(shifts**2, (-2, -1)) / 4
        return np.asarray(np.fmax.reduce(squares, -1, initial=0))

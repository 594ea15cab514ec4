"""What is usual for the signatures of one regime, and how far others lie from that."""

import math
from dataclasses import dataclass

import numpy as np

from msgode.model.kernel import In3, In4, InInts, kernel
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.window import Floats, Ints

# Signatures that differ by less than this are never told apart, however steady a regime has been.
RESOLUTION = (0.2, 0.12, 0.12, 0.2)
# In deviations.
_CEILING = 5.0


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """[4, N, F] each, with N = 1 where nodes are interchangeable."""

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
        return Profile(signature, np.zeros(signature.shape), (signature == signature).astype(float))

    def merge(self, other: "Profile") -> "Profile":
        """With another of the same shape."""
        merged = _merge(self.mean, self.variance, self.count, other.mean, other.variance, other.count)
        return Profile(merged[0], merged[1], merged[2])

    def distance(self, signature: Floats, slack: float = 1.0) -> float:
        """How many deviations `signature` lies from the mean, in the furthest of the four figures.

        It is about 1 within the regime, and 0 where there is nothing to compare. `slack` multiplies the variance.
        """
        return _distance(signature, self.mean, self.variance, slack)

    def gap(self, other: "Profile") -> float:
        """The squared distance between two means, in deviations.

        A shift common to all nodes counts in full. One node's own counts less, since nodes take turns at being busy.
        """
        return _gap(self.mean, self.variance, other.mean, other.variance)


def gaps_at(signatures: Floats, cuts: Ints) -> Floats:
    """For each of the rising `cuts`, the gap between the profiles of `signatures` [T, 4, N, F] before and after it."""
    before, after = _profiles(signatures, cuts), _profiles(signatures[::-1], len(signatures) - cuts[::-1])[::-1]
    return np.array([_gap(one[0], one[1], other[0], other[1]) for one, other in zip(before, after, strict=True)])


@kernel
def _merge(mean: In3, variance: In3, count: In3, their_mean: In3, their_variance: In3, their_count: In3) -> Floats:
    figures, nodes, features = mean.shape
    merged = np.empty((3, figures, nodes, features))
    for at in np.ndindex(mean.shape):
        total = count[at] + their_count[at]
        apart = their_mean[at] - mean[at] if count[at] > 0 and their_count[at] > 0 else 0.0
        share = their_count[at] / max(total, 1e-9)
        merged[0][at] = mean[at] + share * apart if count[at] > 0 else their_mean[at]
        merged[1][at] = variance[at] + share * (their_variance[at] - variance[at] + (1 - share) * apart * apart)
        merged[2][at] = total
    return merged


@kernel
def _profiles(signatures: In4, cuts: InInts) -> Floats:
    """[cuts, 2, 4, N, F]: the mean and the variance before each cut."""
    _, figures, nodes, features = signatures.shape
    profiles = np.empty((len(cuts), 2, figures, nodes, features))
    for figure, node, feature in np.ndindex(figures, nodes, features):
        count = total = squares = 0.0
        start = 0
        for row, cut in enumerate(cuts):
            for value in signatures[start:cut, figure, node, feature]:
                if value == value:
                    count, total, squares = count + 1, total + value, squares + value * value
            mean, start = total / count, cut
            profiles[row, 0, figure, node, feature] = mean
            profiles[row, 1, figure, node, feature] = max(squares / count - mean * mean, 0.0)
    return profiles


@kernel
def _distance(signature: In3, mean: In3, variance: In3, slack: float) -> float:
    furthest = 0.0
    for figure in range(len(signature)):
        total = count = 0.0
        for node in range(signature.shape[1]):
            own = min(node, mean.shape[1] - 1)
            for feature in range(signature.shape[2]):
                spread = slack * (variance[figure, own, feature] + RESOLUTION[figure] ** 2)
                square = (signature[figure, node, feature] - mean[figure, own, feature]) ** 2 / spread
                if square == square:
                    total, count = total + min(square, _CEILING**2), count + 1
        furthest = max(furthest, total / max(count, 1))
    return math.sqrt(furthest)


@kernel
def _gap(mean: In3, variance: In3, their_mean: In3, their_variance: In3) -> float:
    widest = 0.0
    for figure in range(len(mean)):
        common = features = squares = channels = 0.0
        for feature in range(mean.shape[2]):
            total = count = 0.0
            for node in range(max(mean.shape[1], their_mean.shape[1])):
                ours = figure, min(node, mean.shape[1] - 1), feature
                theirs = figure, min(node, their_mean.shape[1] - 1), feature
                spread = (variance[ours] + their_variance[theirs]) / 2 + RESOLUTION[figure] ** 2
                shift = (mean[ours] - their_mean[theirs]) / math.sqrt(spread)
                if shift == shift:
                    shift = min(max(shift, -_CEILING), _CEILING)
                    total, count, squares = total + shift, count + 1, squares + shift * shift
            if count:
                common, features, channels = common + (total / count) ** 2, features + 1, channels + count
        if channels:
            widest = max(widest, common / features + squares / channels / 4)
    return widest

"""Arithmetic on arrays with gaps. Unlike numpy's nan-functions, these are silent where nothing was observed."""

import numpy as np

from msgode.model.kernel import In1, In2, kernel
from msgode.model.window import Floats


def observed_mean(values: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """The mean of what is not NaN, and NaN where that is nothing."""
    seen = values == values
    count = seen.sum(axis)
    return np.asarray(np.where(seen, values, 0).sum(axis) / np.where(count > 0, count, np.nan))


def observed_variance(values: Floats) -> Floats:
    """The variance along the first axis."""
    return observed_mean((values - observed_mean(values, 0)) ** 2, 0)


@kernel
def mean_seen(values: In1) -> float:
    """`observed_mean` of one axis, for callers in a hurry."""
    total, count = 0.0, 0
    for value in values:
        if value == value:
            total, count = total + value, count + 1
    return total / count if count else np.nan


@kernel
def bridged(values: In2, count: int) -> Floats:
    """The last `count` rows of [T, C], with a straight line across each gap. Either end repeats the nearest value."""
    frames, channels = values.shape
    filled, first = np.empty((count, channels)), frames - count
    for channel in range(channels):
        after, right = frames, np.nan
        for before in range(frames - 1, -1, -1):
            left = values[before, channel]
            if left == left:
                rise = right - left if after < frames else 0.0
                for row in range(max(before, first), after):
                    filled[row - first, channel] = left + (row - before) / (after - before) * rise
                after, right = before, left
                if before <= first:
                    break
        for row in range(first, after):
            filled[row - first, channel] = right
    return filled


def interpolate(values: Floats) -> Floats:
    return bridged(values, len(values))

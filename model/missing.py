"""Arithmetic on arrays with gaps. Unlike numpy's nan-functions, these are silent where nothing was observed."""

import numpy as np

from msgode.model.window import Floats, Ints


def observed_mean(values: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """The mean of what is not NaN, and NaN where that is nothing."""
    seen = values == values
    count = seen.sum(axis)
    return np.asarray(np.where(seen, values, 0).sum(axis) / np.where(count > 0, count, np.nan))


def observed_variance(values: Floats) -> Floats:
    """The variance along the first axis."""
    return observed_mean((values - observed_mean(values, 0)) ** 2, 0)


def _latest(values: Floats) -> Ints:
    """[T, C]: the row of each column's newest observation so far, or 0 before its first."""
    rows = np.arange(len(values))[:, None]
    return np.maximum.accumulate(np.where(values == values, rows, 0), axis=0)


def interpolate(values: Floats) -> Floats:
    """Bridge each gap in [T, C] with a straight line. Gaps at either end repeat the nearest value."""
    if not np.isnan(values).any():
        return values
    before, after = _latest(values), len(values) - 1 - _latest(values[::-1])[::-1]
    left, right = np.take_along_axis(values, before, 0), np.take_along_axis(values, after, 0)
    left, right = np.where(np.isnan(left), right, left), np.where(np.isnan(right), left, right)
    share = (np.arange(len(values))[:, None] - before) / np.maximum(after - before, 1)
    return np.asarray(left + share * (right - left))

"""A few numbers per channel that describe how a stream moves, and need no mask to compute."""

import math
from collections.abc import Sequence

import numpy as np

from msgode.model.kernel import Doubles2, kernel
from msgode.model.window import Floats, Window

FRAMES = 30
FIGURES = 4
# The largest changes are left out, so that a spike or a collision does not count.
KEPT = 0.85
_MOST_LEFT_OUT = math.ceil((1 - KEPT) * FRAMES)


def signature(values: Floats) -> Floats:
    """[4, N, F] from the last frames of `values` [T, N, F]. NaN for a channel that is missing or at rest.

    The four are logs: of the size of a step, of how much one step differs from the next, of how much further the
    channel gets in 9 frames than in 3, and of how far apart the nodes lie. That last is unknown if any is missing.
    """
    recent = np.array(values[-FRAMES:], float, order="C")
    return _signature(recent.reshape(len(recent), -1), recent.shape[2]).reshape(FIGURES, *recent.shape[1:])


def signatures(windows: Sequence[Window]) -> Floats:
    """[B, 4, N, F], padded to the most nodes of any window."""
    table = np.full((len(windows), FIGURES, max(len(window.nodes) for window in windows), windows[0].features), np.nan)
    for row, window in enumerate(windows):
        table[row, :, : len(window.nodes)] = signature(window.values)
    return table


@kernel
def _usual_change(values: Doubles2, lag: int, twice: bool) -> Floats:
    """[C]: the mean size of the smaller changes over `lag` frames, or with `twice` of the changes in those."""
    frames, channels = values.shape
    largest, scratch = np.zeros((_MOST_LEFT_OUT, channels)), np.zeros((3, channels))
    totals, counts, sizes = scratch[0], scratch[1], scratch[2]
    for frame in range(lag + twice, frames):
        now, before, earlier = values[frame], values[frame - lag], values[frame - lag - twice]
        for channel in range(channels):
            change = now[channel] - before[channel]
            size = abs(change - (before[channel] - earlier[channel]) if twice else change)
            counts[channel] += size == size
            sizes[channel] = size if size == size else 0.0
        # Each size sinks through the largest so far, and whichever comes out below them is counted.
        for rank in range(_MOST_LEFT_OUT):
            for channel in range(channels):
                size, held = sizes[channel], largest[rank, channel]
                largest[rank, channel], sizes[channel] = (size, held) if size > held else (held, size)
        for channel in range(channels):
            totals[channel] += sizes[channel]
    for channel in range(channels):
        kept = math.ceil(KEPT * counts[channel])
        for rank in range(int(counts[channel]) - kept, _MOST_LEFT_OUT):
            totals[channel] += largest[rank, channel]
        totals[channel] = totals[channel] / kept if kept >= 3 else np.nan
    return np.asarray(totals)


@kernel
def _middles(values: Doubles2) -> Floats:
    """[C]: the upper median of what was seen, which is the largest value with at most half below it."""
    frames, channels = values.shape
    middles, column = np.empty(channels), np.empty(frames)
    for channel in range(channels):
        count, middle = 0, np.nan
        for frame in range(frames):
            column[count] = values[frame, channel]
            count += column[count] == column[count]
        for candidate in column[:count]:
            below = 0
            for other in range(count):
                below += column[other] < candidate
            if below <= count // 2 and not candidate <= middle:
                middle = candidate
        middles[channel] = middle
    return middles


@kernel
def _signature(values: Doubles2, features: int) -> Floats:
    steps, bends = _usual_change(values, 1, False), _usual_change(values, 1, True)
    nears, fars, middles = _usual_change(values, 3, False), _usual_change(values, 9, False), _middles(values)
    channels = values.shape[1]
    figures, nodes = np.empty((FIGURES, channels)), channels // features
    for feature in range(features):
        mean = variance = 0.0
        for at in range(feature, channels, features):
            mean += middles[at] / nodes
        for at in range(feature, channels, features):
            variance += (middles[at] - mean) ** 2 / nodes
        for at in range(feature, channels, features):
            step = steps[at] if steps[at] > 0 else np.nan
            figures[0, at], figures[1, at] = math.log(step), math.log(bends[at] / step + 1e-4)
            figures[2, at] = math.log((fars[at] + step / 100) / (nears[at] + step / 100))
            reach = fars[at] if fars[at] > step else step
            figures[3, at] = math.log(variance + reach * reach) / 2 if nodes > 2 else np.nan
    return figures

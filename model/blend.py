"""Weights for pairs of forecasters of one stream, from their recent errors."""

import numpy as np

from msgode.model.kernel import Doubles2, Doubles3, In3, InInts, kernel
from msgode.model.window import Floats, Ints

MEMORY_FRAMES = 200
# How far each channel's weight leans on the errors of the whole stream.
POOLING = 0.5


class Blend:
    """For each pair and channel, the share in [0, 1] of the second forecaster that gave the least squared error.

    With errors a and b, that share is sum(a (a - b)) / sum((a - b)^2). It is 0 until there are errors to go by.
    """

    def __init__(self, pairs: int, channels: int) -> None:
        self.shares: Floats = np.zeros((pairs, channels))
        self._sums: Floats = np.zeros((2, pairs, channels))
        self._level = np.zeros((pairs, channels))
        """The size of a usual update, by which each is divided so that all channels count alike."""
        self._newest = np.zeros((2, pairs, channels))
        self._trusted: Floats | None = None

    def observe(self, misses: Floats, pairs: Ints, frames: int) -> None:
        """Take the errors [forecasters, scored, C] over `frames` new frames. `pairs` lists their rows, two by two."""
        _observe(misses, pairs, min(frames / MEMORY_FRAMES, 1.0), self._level, self._newest, self._sums)
        _share(self._sums, self.shares)

    def doubt(self, *, jolted: bool) -> None:
        """Go by the newest errors alone, until `trust`. After a jolt that spoiled every forecast, not even by those."""
        if self._trusted is None:
            self._trusted = self._sums - self._newest
        self._sums = self._newest * (not jolted)
        _share(self._sums, self.shares)

    def trust(self) -> None:
        """Go back to the errors from before the doubt."""
        if self._trusted is not None:
            self._sums, self._trusted = self._trusted, None
            _share(self._sums, self.shares)


@kernel
def _observe(misses: In3, pairs: InInts, rate: float, levels: Doubles2, newest: Doubles3, sums: Doubles3) -> None:
    for pair in range(len(levels)):
        for channel in range(misses.shape[2]):
            own = gain = spread = 0.0
            for row in range(misses.shape[1]):
                first, second = misses[pairs[2 * pair], row, channel], misses[pairs[2 * pair + 1], row, channel]
                apart = first - second
                if apart == apart:
                    own, gain, spread = own + first * first, gain + first * apart, spread + apart * apart
            size, level = max(min(own, own - 2 * gain + spread), 0.0), levels[pair, channel]
            level = levels[pair, channel] = level + rate * (min(size, 10 * level) - level) if level > 0 else size
            # Dividing by part of the update's own size bounds what one spike can do.
            norm = max(level + size / 10, spread / 1e3) + 1e-300
            newest[0, pair, channel], newest[1, pair, channel] = rate * gain / norm, rate * spread / norm
            for part in range(2):
                sums[part, pair, channel] = (1 - rate) * sums[part, pair, channel] + newest[part, pair, channel]


@kernel
def _share(sums: Doubles3, shares: Doubles2) -> None:
    pairs, channels = shares.shape
    for pair in range(pairs):
        gain = spread = 0.0
        for channel in range(channels):
            gain += POOLING * sums[0, pair, channel] / channels
            spread += POOLING * sums[1, pair, channel] / channels
        for channel in range(channels):
            share = (sums[0, pair, channel] + gain) / (sums[1, pair, channel] + spread + 1e-12)
            shares[pair, channel] = min(max(share, 0.0), 1.0)

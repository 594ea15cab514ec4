"""Weights for pairs of forecasters of one stream, from their recent errors."""

import numpy as np

from msgode.model.window import Floats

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

    def observe(self, first: Floats, second: Floats, frames: int) -> None:
        """Take both forecasters' errors [pairs, scored, C] over `frames` new frames, with 0 where nothing was seen."""
        apart = first - second
        own, gain, spread = (np.einsum("psc,psc->pc", *two) for two in ((first, first), (first, apart), (apart, apart)))
        size = np.minimum(own, own - 2 * gain + spread).clip(min=0)
        rate = min(frames / MEMORY_FRAMES, 1)
        self._level = np.where(
            self._level > 0, self._level + rate * (np.minimum(size, 10 * self._level) - self._level), size
        )
        # Dividing by part of the update's own size bounds what one spike can do.
        norm = np.maximum(self._level + size / 10, spread / 1e3) + 1e-300
        self._newest = rate * np.stack([gain, spread]) / norm
        self._sums = (1 - rate) * self._sums + self._newest
        self._share()

    def doubt(self, *, jolted: bool) -> None:
        """Go by the newest errors alone, until `trust`. After a jolt that spoiled every forecast, not even by those."""
        if self._trusted is None:
            self._trusted = self._sums - self._newest
        self._sums = self._newest * (not jolted)
        self._share()

    def trust(self) -> None:
        """Go back to the errors from before the doubt."""
        if self._trusted is not None:
            self._sums, self._trusted = self._trusted, None
            self._share()

    def _share(self) -> None:
        gain, spread = self._sums + POOLING * self._sums.mean(2, keepdims=True)
        self.shares = (gain / (spread + 1e-12)).clip(0, 1)

    def mix(self, pair: int, first: Floats, second: Floats) -> Floats:
        """Written about the first forecast, so that a constant stays exactly constant."""
        return np.asarray(first + (second - first) * self.shares[pair])

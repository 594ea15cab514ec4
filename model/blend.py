"""Weights for several forecasters of one stream, from their recent errors."""

import numpy as np

from msgode.model.window import Floats

MEMORY_FRAMES = 200
# How far each channel's weights lean on the errors of the whole stream.
POOLING = 0.5


class Blend:
    """Per channel, the weighted average with the lowest recent squared error, among weights that are not negative.

    The first forecaster serves alone until there are errors to go by.
    """

    def __init__(self, forecasters: int, channels: int) -> None:
        self._products = np.zeros((channels, forecasters, forecasters))
        """The recent mean product of each pair's errors, with each update scaled to a comparable size."""
        self._level = np.zeros(channels)
        self._weights = np.zeros((forecasters, channels))
        self._weights[0] = 1
        self._frames = 0

    def observe(self, misses: Floats, frames: int) -> None:
        """Take each forecaster's errors [K, scored, C] over `frames` new frames, with 0 where nothing was seen."""
        rows = misses.transpose(2, 0, 1)
        products = rows @ rows.mT
        size = products.diagonal(0, 1, 2).min(1)
        self._frames += frames
        rate = min(frames / min(self._frames, MEMORY_FRAMES), 1)
        self._level += rate * (np.where(self._level > 0, np.minimum(size, 10 * self._level), size) - self._level)
        # Dividing by at least a tenth of the update's own size bounds what one spike can do.
        norm = np.maximum(self._level + size / 10, products.diagonal(0, 1, 2).max(1) / 1e3) + 1e-300
        self._products += rate * (products / norm[:, None, None] - self._products)
        self._solve()

    def mix(self, forecasts: Floats) -> Floats:
        """[K, H, C] to [H, C]. Written about the first forecast, so that a constant stays exactly constant."""
        return np.asarray(forecasts[0] + ((forecasts[1:] - forecasts[0]) * self._weights[1:, None]).sum(0))

    def _solve(self) -> None:
        products = self._products + POOLING * self._products.mean(0)
        count = products.shape[1]
        diagonal = products.diagonal(0, 1, 2)
        ridge = 0.01 * diagonal + 1e-9
        for _ in range(2):
            weights = np.linalg.solve(products + ridge[:, None] * np.eye(count), np.ones((count, 1)))[..., 0]
            # A huge ridge takes a forecaster with a negative weight out of the second solution.
            ridge = np.where(weights < 0, 1e6 * (diagonal + 1e-9), ridge)
        weights = weights.clip(min=0)
        self._weights = (weights / weights.sum(1, keepdims=True)).T

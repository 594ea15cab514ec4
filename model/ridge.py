"""An online ridge autoregression that forecasts every lead directly."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msgode.model.window import Floats

# Inputs further than this from those it was fitted on, in mean squared deviations, get less and less trust.
TRUSTED = 9.0


class Prior(NamedTuple):
    penalty: float
    half_life: float
    """Examples lose half their weight over this many frames, so that the first day does not outvote the present."""
    anchored: bool = False
    """Work on differences from the last value, and so shrink towards that value and not the mean."""
    tapered: bool = False
    """The penalty grows in proportion to the lag."""


class _Solution(NamedTuple):
    weights: Floats
    input_means: Floats
    output_means: Floats
    precision: Floats


class Ridge:
    """G independent regressions, each from the last `lags` frames of its C channels to their next `horizon`.

    It keeps only sums of products, so memory does not grow with the stream.
    """

    def __init__(self, groups: int, channels: int, lags: int, horizon: int, prior: Prior) -> None:
        self._groups, self._channels, self._lags, self._horizon = groups, channels, lags, horizon
        self._prior = prior
        self._products: Floats | None = None
        """[G, 1 + inputs, 1 + inputs + outputs]: the first row holds the count and the plain sums."""
        self._solution: _Solution | None = None
        self._solved = self._unsolved = 0

    @property
    def size_bytes(self) -> int:
        """Once it is solved."""
        inputs, outputs = self._lags * self._channels, self._horizon * self._channels
        return 8 * self._groups * inputs * (inputs + 2 * outputs)

    def add(self, frames: Floats, patience: int) -> None:
        """Add every example in `frames` [T, G * C], which has no gaps.

        Solving is the costly part. It waits for `patience` new examples, or for their number to double.
        """
        examples = self._examples(frames, self._lags + self._horizon)
        groups, count, _ = examples.shape
        examples = np.concatenate([np.ones((groups, count, 1)), examples], 2)
        added = examples[..., : 1 + self._lags * self._channels].mT @ examples
        if self._products is not None:
            self._products *= 0.5 ** (count / self._prior.half_life)
            added += self._products
        self._products = added
        self._unsolved += count
        # With far fewer examples than the penalty, the solution would be little more than the mean.
        if self._unsolved >= min(patience, max(self._solved, self._prior.penalty / 2)):
            self._solve(added)
            self._solved, self._unsolved = self._solved + self._unsolved, 0

    def _solve(self, products: Floats) -> None:
        inputs = self._lags * self._channels
        total = products[:, :1, :1]
        means = products[:, :1, 1:] / total
        centred = products[:, 1:, 1:] - products[:, 1:, :1] * means
        gram, diagonal = centred[..., :inputs], np.arange(inputs)
        # A penalty in proportion to each input's variance makes the result independent of the units.
        squares = products[:, 1 + diagonal, 1 + diagonal]
        variance = np.maximum(gram[:, diagonal, diagonal], 0) / total[:, 0]
        penalty = self._prior.penalty * (self._lags - diagonal // self._channels) ** self._prior.tapered
        gram[:, diagonal, diagonal] += penalty * variance + np.where(squares > 1e-200, 1e-11 * squares, 1)
        weights = np.linalg.solve(gram, centred[..., inputs:])
        precision = 1 / np.maximum(variance, 1e-11 * squares / total[:, 0] + 1e-200)[:, None]
        self._solution = _Solution(weights, means[..., :inputs], means[..., inputs:], precision)

    def forecast(self, frames: Floats) -> Floats:
        """[H, G * C] from the last `lags` of `frames`. Before the first fit, that is the last value."""
        if self._solution is None:
            return np.broadcast_to(frames[-1], (self._horizon, frames.shape[1]))
        solution = self._solution
        recent = frames[-self._lags :] - frames[-1] if self._prior.anchored else frames[-self._lags :]
        inputs = recent.reshape(self._lags, self._groups, -1).swapaxes(0, 1).reshape(self._groups, 1, -1)
        inputs = inputs - solution.input_means
        outputs = (inputs @ solution.weights + solution.output_means).reshape(self._groups, self._horizon, -1)
        if not self._prior.anchored:
            outputs -= frames[-1].reshape(self._groups, 1, -1)
        surprise = (np.minimum(inputs**2, 1e100) * solution.precision).mean(2, keepdims=True)
        outputs *= TRUSTED / np.maximum(surprise, TRUSTED)
        return np.asarray(frames[-1] + outputs.swapaxes(0, 1).reshape(self._horizon, -1))

    def _examples(self, frames: Floats, span: int) -> Floats:
        """[G, examples, span * C]"""
        spans = sliding_window_view(frames.reshape(len(frames), self._groups, -1), span, axis=0).transpose(1, 0, 3, 2)
        if self._prior.anchored:
            spans = spans - spans[:, :, self._lags - 1, None]
        return spans.reshape(self._groups, spans.shape[1], -1)

"""An online ridge autoregression that forecasts every lead directly."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msgode.model.window import Floats

# Examples lose half their weight over this many frames, so that a stream's first day does not outvote its present.
HALF_LIFE = 30_000


class Ridge:
    """G independent regressions, each from the last `lags` frames of its C channels to their next `horizon`.

    It keeps only sums of products, so memory does not grow with the stream. An `anchored` one works on differences
    from the last value and so shrinks towards that value; otherwise it shrinks towards the mean.
    """

    def __init__(self, groups: int, channels: int, lags: int, horizon: int, penalty: float, anchored: bool) -> None:
        self._groups, self._channels, self._lags, self._horizon = groups, channels, lags, horizon
        self._penalty, self._anchored = penalty, anchored
        self._products: Floats | None = None
        """[G, 1 + inputs, 1 + inputs + outputs]: the first row holds the count and the plain sums."""
        self._weights: Floats | None = None
        self._intercept: Floats = np.zeros(1)

    def fit(self, frames: Floats) -> None:
        """Add every example in `frames` [T, G * C], which has no gaps, and solve again."""
        examples = self._examples(frames, self._lags + self._horizon)
        groups, count, _ = examples.shape
        examples = np.concatenate([np.ones((groups, count, 1)), examples], 2)
        inputs = self._lags * self._channels
        added = examples[..., : 1 + inputs].mT @ examples
        if self._products is not None:
            added += self._products * 0.5 ** (count / HALF_LIFE)
        self._products = added

        total = added[:, :1, :1]
        means = added[:, :1, 1:] / total
        centred = added[:, 1:, 1:] - added[:, 1:, :1] * means
        gram, diagonal = centred[..., :inputs], np.arange(inputs)
        # A penalty in proportion to each input's variance makes the result independent of the units.
        squares = added[:, 1 + diagonal, 1 + diagonal]
        variance = np.maximum(gram[:, diagonal, diagonal], 0) / total[:, 0]
        gram[:, diagonal, diagonal] += self._penalty * variance + np.where(squares > 0, 1e-12 * squares, 1)
        self._weights = np.linalg.solve(gram, centred[..., inputs:])
        self._intercept = means[..., inputs:] - means[..., :inputs] @ self._weights

    def forecast(self, frames: Floats) -> Floats:
        """[H, G * C] from the last `lags` of `frames`. Before the first fit, that is the last value."""
        if self._weights is None:
            return np.broadcast_to(frames[-1], (self._horizon, frames.shape[1]))
        recent = frames[-self._lags :] - frames[-1] if self._anchored else frames[-self._lags :]
        inputs = recent.reshape(self._lags, self._groups, -1).swapaxes(0, 1).reshape(self._groups, 1, -1)
        outputs = (inputs @ self._weights + self._intercept).reshape(self._groups, self._horizon, -1)
        forecast = outputs.swapaxes(0, 1).reshape(self._horizon, -1)
        return np.asarray(forecast + frames[-1] if self._anchored else forecast)

    def _examples(self, frames: Floats, span: int) -> Floats:
        """[G, examples, span * C]"""
        spans = sliding_window_view(frames.reshape(len(frames), self._groups, -1), span, axis=0).transpose(1, 0, 3, 2)
        if self._anchored:
            spans = spans - spans[:, :, self._lags - 1, None]
        return spans.reshape(self._groups, spans.shape[1], -1)
